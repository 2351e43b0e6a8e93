"""Slices that only many rounds tell apart, for calls that wait and calls that do not."""

import differential
import numpy as np
import oracle
import pytest
import torch
from support import forced

pytestmark = pytest.mark.native
CHECKS = [differential.check_unique_all, differential.check_padded, differential.check_group_by]


def staircase(count, length):
    return (torch.arange(length) < torch.arange(count)[:, None] * length // count).float()


def tree(count, length):
    """Ties that split a few ways at every stretch, into more nodes than one block sorts."""
    return torch.randint(3, (count, length // 8)).repeat_interleave(8, 1).float()


KINDS = {
    "ascending": lambda: staircase(600, 200),
    "descending": lambda: staircase(600, 200).flip(0),
    "one hot": lambda: torch.eye(90)[torch.randint(90, (700,))],
    "tree": lambda: torch.cat([torch.zeros(5000, 70), tree(5000, 80)], 1),
    "few and long": lambda: torch.cat([torch.zeros(9, 40_000), staircase(9, 40_000)], 1),
}


@pytest.mark.parametrize("scale", [0, 5])
@pytest.mark.parametrize("nans", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_deep_ties(device, kind, nans, scale):
    x = KINDS[kind]()
    if nans:
        x[torch.rand(len(x)) < 0.5, -2] = torch.nan
    x, rng = x.to(device), np.random.default_rng(0)
    for check, sort in zip(CHECKS, (True, nans, not nans), strict=True):
        with forced(device, "cascade", scale):
            check(x, 0, {"sorted": sort}, oracle.grouping(x, 0, sort), rng)


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("high", [1, 9, 2**40])
def test_a_sort_that_overflows_where_it_cannot_start_again(device, high, sort):
    x = torch.randint(high, (3000, 2), device=device)
    with forced(device, "packed", 4):
        differential.check_padded(
            x, 0, {"sorted": sort}, oracle.grouping(x, 0, sort), np.random.default_rng(1)
        )
