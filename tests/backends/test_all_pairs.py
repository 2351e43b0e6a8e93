"""A few slices that a GPU sorts by comparing each with all the others."""

import differential
import inputs
import numpy as np
import oracle
import pytest
import torch
from support import on_gpu, strategies_used

import flaggems_cpp

pytestmark = pytest.mark.native
CHECKS = [differential.check_unique_all, differential.check_padded, differential.check_group_by]


@pytest.mark.parametrize(
    ("dtype", "count", "length"),
    [
        (torch.float64, 2048, 4),
        (torch.float32, 1025, 9),
        (torch.bfloat16, 513, 15),
        (torch.bool, 9, 32),
        (torch.int64, 100, 64),
        (torch.complex128, 1, 3),
    ],
)
def test_every_dtype_and_order(device, dtype, count, length):
    rng = np.random.default_rng(0)
    for check, dim, sort, equal_nan in zip(
        CHECKS, (0, 1, 0), (False, True, True), (False, False, True), strict=True
    ):
        shape = (length, count) if dim else (count, length)
        x = inputs.tensor(rng, dtype, shape, dim, "repeated", 0.05).to(device)
        options = {"sorted": sort, "equal_nan": equal_nan}
        check(x, dim, options, oracle.grouping(x, dim, sort, equal_nan), rng)
    used = strategies_used(lambda: flaggems_cpp.unique_all(x, 0))
    assert (used == ["all_pairs"]) == on_gpu(device)


def test_slices_that_differ_only_at_their_ends(device):
    x = torch.zeros(1000, 8, dtype=torch.int64)
    x[:, -1] = torch.randint(-99, 99, (1000,))
    x = x.to(device)
    oracle.assert_groups(x, 0, oracle.grouping(x, 0), *flaggems_cpp.unique_all(x, 0))
