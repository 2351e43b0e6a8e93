"""Slices whose information a plan cannot pack, which get keys fitted to a sample."""

import itertools

import differential
import numpy as np
import oracle
import pytest
import support
import torch
from support import EMULATED, forced, past_the_small_sort, strategies_used, unique_dim

import flaggems_cpp

pytestmark = pytest.mark.native
COUNT = 4500 if EMULATED else 20_000


def small(high, length):
    return torch.randint(high, (COUNT, length))


def marked(x, marker, share=0.0):
    x[torch.rand(len(x)) < share] = marker
    x[len(x) // 3] = marker
    return x


def unseen(x):
    """No sample shows these values: below, between and above the others, in every column."""
    for k, value in enumerate((-1e300, -1e-300, 0.05, 0.05 + 1e-17, 0.15, 7.0, 1e300, torch.inf)):
        rows = torch.arange(x.size(1)) + 100 * k
        x[rows + 50] = x[rows] = x[0].clone().expand(len(rows), -1).clone().fill_diagonal_(value)
    return x


KINDS = {
    "one marker": lambda: marked(small(40, 4), 2**63 - 1),
    "many markers": lambda: marked(small(40, 4), -(2**63), 0.1),
    "hashed levels": lambda: torch.randint(2**62, (6,))[small(6, 8)],
    "powers of two": lambda: 1 << small(63, 100),
    "shared prompts": lambda: torch.cat([small(9999, 70)[small(4, 1)[:, 0]], small(9, 60)], 1),
    "decimal levels": lambda: small(6, 8).double() / 10,
    "float flags": lambda: small(2, 24).float(),
    "unseen values": lambda: unseen(small(3, 8).double() / 10),
    "nan markers": lambda: marked(small(3, 9).half() / 10, torch.nan, 0.01),
    "late nan": lambda: torch.cat([small(2, 90).float(), small(2, 1) / small(2, 1)], 1)[
        torch.randint(COUNT // 2, (COUNT,))
    ],
    "constant prefix": lambda: torch.cat([small(1, 64), small(2, 14)], 1).int(),
    "sparse": lambda: torch.zeros(COUNT, 70).scatter_(1, small(70, 2), 1.0),
    "left padded": lambda: small(50_000, 20) * (torch.arange(20) >= small(21, 1)),
    "odd bytes": lambda: (torch.rand(COUNT, 77) < 0.02).to(torch.uint8),
    "transposed": lambda: (small(4, 12) / 3).t().contiguous().t(),
}


@pytest.mark.parametrize(
    ("path", "scale"), [("auto", 0), ("auto", 3), ("fitted", 2), ("fitted_badly", 5)]
)
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_slices_match_the_oracle(device, kind, path, scale):
    x = KINDS[kind]().to(device)
    rng = np.random.default_rng(scale)
    options = {"sorted": scale != 2, "equal_nan": scale == 5}
    expected = oracle.grouping(x, 0, *options.values())
    other = differential.check_group_by if scale % 2 else differential.check_padded
    with forced(device, path, scale):
        differential.check_unique_all(x, 0, options, expected, rng)
        other(x, 0, options, expected, rng)


@pytest.mark.parametrize("kind", ["hashed levels", "decimal levels", "float flags"])
def test_few_levels_need_no_cascade(device, kind):
    x = KINDS[kind]().to(device)
    with past_the_small_sort(device):
        assert strategies_used(lambda: unique_dim(x, 0)) in (["bitmap"], ["packed"])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16])
@pytest.mark.parametrize("length", [49, 95, 97, 111, 777, 4097, 4113, 8197])
def test_rows_of_an_odd_length_are_copied_whole(device, dtype, length):
    x = torch.randint(256, (37 * length + 1,)).to(device, dtype)[1:].view(37, length)
    x[5] = x[30]
    options = {"sorted": True, "equal_nan": False}
    expected = oracle.grouping(x, 0)
    differential.check_unique_all(x, 0, options, expected, np.random.default_rng(0))
    padded = flaggems_cpp.unique_padded(x, 39, 0, fill_value=77).values
    assert torch.equal(padded[:36], unique_dim(x, 0)[0])
    assert (padded[36:] == 77).all()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.int32, torch.float64])
@pytest.mark.parametrize("count", [2, 5, 16, 19, 35])
def test_dense_slices_become_columns(device, dtype, count):
    x = torch.randint(256, (count, 1061)).to(device, dtype).t()
    options = {"sorted": True, "equal_nan": False}
    differential.check_unique_all(x, 1, options, oracle.grouping(x, 1), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("dtype", "inner"), [(torch.uint8, 3), (torch.uint8, 14), (torch.int16, 5)]
)
def test_slices_become_columns_a_few_elements_wide(device, dtype, inner):
    x = torch.randint(2, (37, 70, inner)).to(device, dtype).repeat(1, 2, 1)
    expected = oracle.grouping(x, 1)
    differential.check_unique_all(x, 1, {}, expected, None)
    for seed in range(4):
        differential.check_padded(x, 1, {}, expected, np.random.default_rng(seed))


@pytest.mark.parametrize("length", [5, 40, 1030])
def test_neighbours_that_differ_in_one_place(device, length):
    x = torch.zeros(2 * length, length, dtype=torch.int32)
    x[::2] = torch.eye(length, dtype=torch.int32)
    differential.check_consecutive(x.repeat_interleave(2, 0)[:900].to(device), 0, None, None, None)


def nearly_repeated_columns(dtype, rows, count):
    """Most columns repeat another. A few leave theirs in one row, which a sample misses."""
    x = torch.randint(100, (rows, count // 3)).to(dtype)[:, torch.randint(count // 3, (count,))]
    for row in (9, rows // 2, rows - 1):
        x[row, torch.randint(count, (20,))] = 0
    if dtype.is_floating_point:
        x[-2, x[0] == 7] = torch.nan
        x[:, ::2] = x[:, ::2].where(x[:, ::2] != 0, -0.0)
    return x


@pytest.mark.parametrize("scale", [3, 6])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64])
def test_columns_that_nearly_repeat_are_told_apart(device, dtype, scale):
    x = nearly_repeated_columns(dtype, 37, 8301).to(device)
    options = {"sorted": True, "equal_nan": False}
    with forced(device, "cascade", scale):
        differential.check_unique_all(x, 1, options, oracle.grouping(x, 1), None)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("count", [30, 1500])
def test_a_nan_ends_a_run_of_columns_and_a_zeros_sign_does_not(device, dtype, count):
    x = torch.randint(3, (70, count // 5), device=device).to(dtype).repeat_interleave(5, 1)
    x[:, ::2] = x[:, ::2].where(x[:, ::2] != 0, -0.0)
    x[-1, 10:15] = torch.nan
    assert len(oracle.runs(x, 1).counts) == count // 5 + 4
    differential.check_consecutive(x, 1, None, None, None)


@pytest.mark.native
@pytest.mark.parametrize("path", support.PATHS)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32], ids=str)
def test_the_members_of_groups_of_one(device, path, dtype):
    ids = torch.randperm(3000, device=device)
    for scale, sort in itertools.product(support.SCALES, (True, False)):
        with support.forced(device, path, scale):
            groups = flaggems_cpp.group_by(ids.to(dtype), sorted=sort)
        assert torch.equal(groups.order, ids.argsort() if sort else ids.sort().values)
