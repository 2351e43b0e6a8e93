"""The sort of many slices: its one or two passes, slices that move whole, and listing members."""

import differential
import numpy as np
import oracle
import pytest
import torch
from support import EMULATED, forced, on_gpu, strategies_used, unique_dim

import flaggems_cpp
from flaggems_cpp._tuning import tuned

pytestmark = pytest.mark.native
COUNT = 4000 if EMULATED else 40_000
ONE_PASS, TWO_PASSES = 5, 6
CHECKS = [
    differential.check_unique,
    differential.check_unique_all,
    differential.check_group_by,
    differential.check_padded,
]


def assert_grouped(x, scale, checks=CHECKS, dim=0, **options):
    options = {"sorted": True, "equal_nan": False} | options
    expected = oracle.grouping(x, dim, *options.values())
    with forced(x.device.type, "packed", scale):
        if options == {"sorted": True, "equal_nan": False}:
            values, inverse, counts = unique_dim(x, dim, True, True, True)
            oracle.assert_groups(x, dim, expected, values, None, inverse, counts)
        for check in checks:
            check(x, dim, options, expected, np.random.default_rng(0))


def random_rows(dtype, length):
    """Rows that repeat, and others that share all but their last element."""
    if dtype.is_floating_point:
        rows = torch.randn(COUNT // 4, length).to(dtype).abs().add(1) * (-1) ** torch.arange(length)
    else:
        limits = torch.iinfo(dtype)
        rows = torch.randint(limits.min, limits.max, (COUNT // 4, length), dtype=dtype)
    x = rows[torch.randint(len(rows), (COUNT,))]
    x[::3, -1] = rows[torch.randint(3, (len(x[::3]),)), 0]
    return x


@pytest.mark.parametrize("scale", [ONE_PASS, TWO_PASSES])
@pytest.mark.parametrize(
    ("dtype", "length"),
    [(torch.int16, 5), (torch.float16, 8), (torch.float32, 3), (torch.int32, 4), (torch.int64, 2)],
)
def test_short_slices_move_whole(device, dtype, length, scale):
    x = random_rows(dtype, length).to(device)
    assert_grouped(x, scale, CHECKS[1:3])
    assert_grouped(x.t().contiguous(), scale, [], dim=1)


@pytest.mark.parametrize("scale", [ONE_PASS, TWO_PASSES])
@pytest.mark.parametrize("column", [0, 2])
@pytest.mark.parametrize("special", [-0.0, torch.nan])
def test_one_value_that_whole_slices_do_not_decode_to(device, special, column, scale):
    x = random_rows(torch.float32, 3)
    x[[77, 1234, 3001]] = x[77].index_fill(0, torch.tensor(column), 0.0)
    x[[77, 3001], column] = special
    assert_grouped(x.to(device), scale, CHECKS[2:3])
    assert_grouped(x.to(device), scale, CHECKS[:1], equal_nan=True)


def clustered_rows():
    """Interpolation puts most in a few cells: their first columns are close, but for some."""
    x = random_rows(torch.int64, 2)
    x[:, 0] = x[:, 0] % 1000 + (x[:, 0] % 5 << 59) + (x[:, 0] % 7 << 30)
    return x


@pytest.mark.parametrize("shared_bytes", [99 << 10, 1 << 20])
@pytest.mark.parametrize("make", [clustered_rows, lambda: random_rows(torch.float32, 3)])
def test_whole_slices_are_ranked_however_they_are_spread(device, make, shared_bytes):
    if not on_gpu(device):
        pytest.skip("only the GPU moves them")
    x = make().to(device)
    with tuned(device, shared_bytes=shared_bytes, fit_length=0):
        assert_grouped(x, ONE_PASS, CHECKS[2:3])


KEYS = {
    "zipf": lambda: (COUNT ** torch.rand(COUNT, 1)).long() * 1009,
    "mostly zero": lambda: torch.randint(2**62, (COUNT, 1)) * (torch.rand(COUNT, 1) < 0.1),
    "mostly the largest": lambda: torch.randint(2**40, (COUNT, 1)).clamp_(max=2**37),
    "two far clusters": lambda: (
        torch.randint(900, (COUNT, 1)) + (torch.randint(2, (COUNT, 1)) << 60)
    ),
    "across a word": lambda: torch.randint(2**32 - 999, 2**32 + 999, (COUNT, 1)).index_fill_(
        0, torch.tensor(5), 0
    ),
    "ascending": lambda: torch.arange(COUNT)[:, None] ** 3,
    "whole with a crowd": lambda: random_rows(torch.int64, 2).index_fill_(
        0, torch.arange(0, COUNT, 2), 2**60
    ),
}


@pytest.mark.parametrize("scale", [ONE_PASS, TWO_PASSES])
@pytest.mark.parametrize("kind", KEYS)
def test_uneven_keys(device, kind, scale):
    x = KEYS[kind]().to(device)
    assert_grouped(x, scale, CHECKS[1:])
    assert_grouped(x, scale, CHECKS[1:2], sorted=False)


@pytest.mark.parametrize("groups", [1, 2, 64, 65, 256, 257, 3000] + [70_000] * (not EMULATED))
def test_members_are_listed_in_input_order(device, groups):
    count = 2 * groups + 4097
    x = (torch.randperm(count) % groups).to(device)
    with forced(device, "bitmap", ONE_PASS):
        found = flaggems_cpp.group_by(x)
    assert torch.equal(found.order, x.argsort(stable=True))
    assert torch.equal(found.offsets.diff(), x.bincount())


@pytest.mark.parametrize("groups", [512, 5000, 2**20 - 1, 2**20])
@pytest.mark.parametrize("kind", ["even", "skewed", "ascending", "last"])
def test_ids_of_two_digits(device, groups, kind):
    """Skewed ids crowd a bin of the GPU's sort, which is cut into a few parts, or into many."""
    count = 150_000 if (kind, groups) == ("last", 5000) or not EMULATED else 20_000
    ids = {
        "even": torch.randint(-1, groups, (count,)),
        "skewed": (groups ** torch.rand(count, dtype=torch.float64)).long() - 1,
        "ascending": torch.arange(count) * groups // count,
        "last": groups - 1 - torch.randint(3, (count,)),
    }[kind]
    found = flaggems_cpp.GroupBy.from_ids(ids.to(device), groups)
    labels = ids.where(ids >= 0, groups)
    assert torch.equal(found.order.cpu(), labels.argsort(stable=True))
    assert torch.equal(found.counts.cpu(), labels.bincount(minlength=groups)[:groups])


@pytest.mark.parametrize("clustered", [False, True])
def test_a_bitmap_is_for_keys_that_stay_close(device, clustered):
    if not on_gpu(device):
        pytest.skip("only the GPU looks at that")
    x = torch.randint(1024, (10_000, 2), device=device)
    x = x[x[:, 0].argsort()] // torch.tensor([4, 1], device=device) if clustered else x
    with tuned(device, small_slices=0, scattered_min_slices=0):
        assert strategies_used(lambda: unique_dim(x, 0, True, True, True)) == [
            "bitmap" if clustered else "packed"
        ]
        oracle.assert_groups(x, 0, oracle.grouping(x, 0), *flaggems_cpp.unique_all(x, 0))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.uint8, torch.int16])
@pytest.mark.parametrize("length", [12, 60, 100])
def test_a_survey_finds_the_one_unusual_narrow_element(device, dtype, length):
    x = torch.zeros(COUNT, length, dtype=dtype)
    x[:, ::7] = torch.randint(2, x[:, ::7].shape).to(dtype)
    x[-2, 9], x[1234, 10] = torch.tensor([-1, 100]).to(dtype)
    assert_grouped(x.to(device), ONE_PASS, [])
