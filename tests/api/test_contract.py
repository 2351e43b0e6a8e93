"""The cases that peers get wrong, each as it stands and grown until it reaches every strategy."""

import itertools

import inputs
import numpy as np
import oracle
import pytest
import torch
from support import DTYPES, FLOATS, OPERATOR_DTYPES, PATHS, SCALES, forced, unique_dim

import flaggems_cpp

pytestmark = pytest.mark.native
NAN = float("nan")
INF = float("inf")

# Name -> (rows, dtype, first indices in sorted order, inverse)
CASES = {
    "nan_between_equals": ([[4], [NAN], [4]], torch.float32, [0, 1], [0, 1, 0]),
    "nan_rows_differ": ([[NAN, 2], [NAN, 2]], torch.float32, [0, 1], [0, 1]),
    "signed_zero": ([[-0.0, 1], [0.0, 1], [0.0, 0]], torch.float32, [2, 0], [1, 1, 0]),
    "not_bytewise": ([[256], [-1], [255]], torch.int64, [1, 2, 0], [2, 0, 1]),
    "full_range": ([[-(2**63), 1], [2**63 - 1, 0]], torch.int64, [0, 1], [0, 1]),
    "beyond_float32": ([[2**24], [2**24 + 1]], torch.int32, [0, 1], [0, 1]),
    "first_not_last": ([[5, 1], [2, 9], [5, 1], [0, 3]], torch.int64, [3, 1, 0], [2, 1, 2, 0]),
    "nan_after_inf": (
        [[-NAN, 2], [INF, 9], [NAN, 1], [-INF, 0], [NAN, 2]],
        torch.float64,
        [3, 1, 2, 0, 4],
        [3, 1, 2, 0, 4],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_case(device, name):
    rows, dtype, indices, inverse = CASES[name]
    x = torch.tensor(rows, dtype=dtype, device=device)
    expected = oracle.Grouping(indices, inverse, np.bincount(inverse).tolist(), None)
    oracle.assert_groups(x, 0, expected, *flaggems_cpp.unique_all(x, 0))
    with flaggems_cpp.enabled():
        values, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True, dim=0)
    oracle.assert_groups(x, 0, expected, values, None, inverse, counts)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", CASES)
def test_case_grown(device, name, path):
    rows, dtype, _, _ = CASES[name]
    tall = torch.tensor(rows, dtype=dtype)[torch.randint(len(rows), (600,))]
    wide = torch.cat([torch.ones(600, 70, dtype=dtype), tall], 1)
    for x, scale in zip(itertools.cycle((tall, wide)), SCALES):
        x = x.to(device)
        with forced(device, path, scale):
            oracle.assert_groups(x, 0, oracle.numpy_grouping(x, 0), *flaggems_cpp.unique_all(x, 0))


def test_equal_nan_makes_all_nans_one_value(device):
    x = torch.tensor([[NAN, 2], [-NAN, 2]], device=device)
    assert flaggems_cpp.unique_all(x, 0, equal_nan=True).counts.tolist() == [2]


def test_first_appearance_order(device):
    x = torch.tensor([[5, 1], [2, 9], [5, 1], [0, 3]], device=device)
    assert flaggems_cpp.unique_all(x, 0, sorted=False).indices.tolist() == [0, 1, 3]


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint64], ids=str)
def test_many_unsigned_rows(device, dtype):
    x = inputs.tensor(np.random.default_rng(0), dtype, (100_000, 2), 0).to(device)
    values, inverse, counts = unique_dim(x, 0, True, True, True)
    oracle.assert_groups(x, 0, oracle.numpy_grouping(x, 0), values, None, inverse, counts)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_few_very_long_slices(device, dtype):
    x = torch.randn(3, 100_000).to(dtype)[[0, 1, 0, 2, 0, 1, 0, 0, 2, 2]]
    x[4, -1] += 1
    x[6, 50_001] = x[7, 50_001] = NAN
    x = x.to(device)
    oracle.assert_groups(x, 0, oracle.grouping(x, 0), *flaggems_cpp.unique_all(x, 0))


@pytest.mark.parametrize("length", [1, 3, 200])
def test_any_nonzero_byte_is_true(device, length):
    x = torch.tensor([2, 0, 255, 1, 128], dtype=torch.uint8, device=device)[:, None].repeat(
        1, length
    )
    assert unique_dim(x.view(torch.bool), 0, True, True)[1].tolist() == [1, 0, 1, 1, 1]


@pytest.mark.parametrize("equal_nan", [False, True])
@pytest.mark.parametrize("dtype", [d for d in DTYPES if d.itemsize <= 2], ids=str)
def test_every_value_of_the_short_dtypes(device, dtype, equal_nan):
    patterns = torch.randperm(2 << (8 * dtype.itemsize)).to(oracle.SIGNED[dtype.itemsize])
    x = patterns.to(device).view(dtype)[:, None]
    expected = oracle.grouping(x, 0, True, equal_nan)
    for path in ("auto", "packed", "hash"):
        with forced(device, path):
            oracle.assert_groups(
                x, 0, expected, *flaggems_cpp.unique_all(x, 0, equal_nan=equal_nan)
            )


@pytest.mark.parametrize("dtype", OPERATOR_DTYPES, ids=str)
def test_channels_last(device, dtype):
    x = inputs.tensor(np.random.default_rng(1), dtype, (40, 3, 5, 4), 0, "small").to(device)
    x = (
        x.view(oracle.SIGNED[dtype.itemsize])
        .contiguous(memory_format=torch.channels_last)
        .view(dtype)
    )
    for dim in range(-4, 4):
        values, inverse, counts = unique_dim(x, dim, True, True, True)
        oracle.assert_groups(x, dim, oracle.numpy_grouping(x, dim), values, None, inverse, counts)
