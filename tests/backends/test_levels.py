"""Columns of few values far apart, which the CPU replaces by their ranks."""

import oracle
import pytest
import torch
from support import EMULATED, past_the_small_sort, strategies_used, unique_dim

import flaggems_cpp

pytestmark = pytest.mark.native
NAN = float("nan")


def of_levels(levels, count=6000, length=3):
    return levels[torch.randint(len(levels), (count, length))]


def assert_unique(x):
    with past_the_small_sort(x.device.type):
        oracle.assert_groups(x, 0, oracle.numpy_grouping(x, 0), *flaggems_cpp.unique_all(x, 0))


@pytest.mark.parametrize("rare", [0, 1, 250, 251, 252, 900])
def test_levels_that_a_sample_misses(device, rare):
    """With five common ones, 251 rare ones just fill a dictionary."""
    x = of_levels(torch.randint(-(2**63), 2**63 - 1, (5,)), 12_000)
    x[torch.randperm(len(x))[:rare], 1] = torch.randint(-(2**63), 2**63 - 1, (rare,))
    assert_unique(x.to(device))


def test_levels_with_several_bit_patterns(device):
    levels = torch.tensor([0.0, -0.0, NAN, -NAN, 0.1, -1e300, 7.3], dtype=torch.float64)
    assert_unique(of_levels(levels).to(device))
    x = of_levels(levels[4:])
    x[[17, 4000]] = torch.tensor([0.1, NAN, 7.3], dtype=torch.float64)
    assert_unique(x.to(device))


def test_a_nan_in_columns_that_all_slices_share(device):
    x = torch.zeros(200, 81)
    x[:, 3], x[:, -1] = NAN, torch.arange(200) % 3
    assert_unique(x.to(device))


@pytest.mark.skipif(EMULATED, reason="it tests the CPU back end")
def test_an_outlier_leaves_the_keys_complete():
    x = torch.randint(10, (6000, 4))
    x[2000] = 2**63 - 1
    assert strategies_used(lambda: unique_dim(x, 0)) == ["bitmap"]
