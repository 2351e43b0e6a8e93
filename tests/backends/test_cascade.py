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


@pytest.mark.parametrize("layout", ["rows", "columns", "misaligned"])
@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int8, torch.float16, torch.int32, torch.float64]
)
def test_slices_that_leave_a_run_at_every_place_and_in_both_directions(device, dtype, layout):
    count, length = 500, 300 // dtype.itemsize + 1
    x = torch.full((count, length), 0 if dtype.is_floating_point else 1)
    ends = torch.randint(30 // dtype.itemsize, length + 1, (count, 1))
    x = x.where(torch.arange(length) < ends, torch.randint(-2, 3, (count, 1))).to(dtype)
    x[::7, -1] = 1
    if dtype.is_floating_point:
        x[::2] = x[::2].where(x[::2] != 0, -0.0)
    x = x.to(device)
    if layout == "misaligned":
        x = torch.cat([x[0, :1], x.flatten()])[1:].view(count, length)
    x, dim = (x.t().contiguous(), 1) if layout == "columns" else (x, 0)
    with forced(device, "cascade"):
        differential.check_unique_all(x, dim, {}, oracle.grouping(x, dim), None)


def test_runs_that_are_longer_than_a_warp_follows(device):
    x = torch.zeros(6, 17_000, dtype=torch.int64)
    x[torch.arange(6), torch.tensor([40, 16_999, 16_424, 16_426, 16_500, 16_500])] = torch.tensor(
        [1, 1, -1, 1, -1, -1]
    )
    with forced(device, "cascade"):
        differential.check_unique_all(x.to(device), 0, {}, oracle.grouping(x, 0), None)


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("high", [1, 9, 2**40])
def test_a_sort_that_overflows_where_it_cannot_start_again(device, high, sort):
    x = torch.randint(high, (3000, 2), device=device)
    with forced(device, "packed", 4):
        differential.check_padded(
            x, 0, {"sorted": sort}, oracle.grouping(x, 0, sort), np.random.default_rng(1)
        )
