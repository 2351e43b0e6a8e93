"""Seeded random inputs against the oracles, with each strategy forced in turn."""

import differential
import inputs
import numpy as np
import oracle
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    EMULATED,
    OPERATOR_DTYPES,
    PATHS,
    SCALES,
    forced,
    on_gpu,
    past_the_small_sort,
    strategies_used,
    unique_dim,
)

import flaggems_cpp

pytestmark = pytest.mark.native
EXAMPLES = 8 if EMULATED else 30


@pytest.mark.parametrize("path", PATHS)
@settings(max_examples=EXAMPLES)
@given(
    seed=st.integers(0, 2**32),
    dtype=st.sampled_from(OPERATOR_DTYPES),
    pattern=st.sampled_from(inputs.PATTERNS),
    layout=st.sampled_from(inputs.LAYOUTS),
    specials=st.sampled_from([0, 0.01, 0.3]),
    scale=st.sampled_from(SCALES),
)
def test_operator_matches_numpy(device, path, seed, dtype, pattern, layout, specials, scale):
    rng = np.random.default_rng(seed)
    shape, dim = inputs.random_shape(rng, 8000, 30_000)
    x = inputs.tensor(rng, dtype, shape, dim, pattern, specials).to(device)
    x = inputs.laid_out(x, layout, dim)
    with forced(device, path, scale):
        values, inverse, counts = unique_dim(x, dim, True, True, True)
    oracle.assert_groups(x, dim, oracle.numpy_grouping(x, dim), values, None, inverse, counts)


@pytest.mark.parametrize("path", PATHS)
def test_every_function_matches_the_oracle(device, path):
    for case in range(EXAMPLES):
        differential.check_case(1000 * PATHS.index(path) + case, [device], 8000, path)


@pytest.mark.parametrize("edge", [128, 512, 1024, 2048, 4096, 11264, 1 << 17, 1 << 18])
@pytest.mark.parametrize(
    ("dtype", "pattern"), [(torch.int32, "small"), (torch.float32, "repeated")]
)
def test_sizes_around_the_thresholds(device, edge, dtype, pattern):
    if EMULATED and edge > 11264:
        pytest.skip("too slow on the emulator")
    whole = inputs.tensor(np.random.default_rng(edge), dtype, (edge + 1, 3), 0, pattern).to(device)
    for x in (whole[:-2], whole[:-1], whole):
        oracle.assert_groups(x, 0, oracle.numpy_grouping(x, 0), *flaggems_cpp.unique_all(x, 0))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64])
@pytest.mark.parametrize("path", ["auto", "packed"])
def test_one_slice_outside_the_range_of_all_others(device, dtype, path):
    """A plan made from a sample misses it, in a varying column or a constant one."""
    limits = torch.iinfo(dtype)
    for low, column, outlier in [
        (0, 0, limits.max),
        (0, 1, 1),  # Between the others, in a bit that they share.
        (0, 2, 6),
        (40, 1, limits.min),
        (limits.min, 0, limits.max),  # Just below the others, if arithmetic wraps.
        (limits.max - 20, 1, limits.min),
    ]:
        x = (2 * torch.randint(11, (5000, 3)) + low).to(dtype)
        x[:, 2] = 7
        x[3333, column] = outlier
        x = x.to(device)
        with forced(device, path):
            results = flaggems_cpp.unique_all(x, 0)
        oracle.assert_groups(x, 0, oracle.numpy_grouping(x, 0), *results)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.float64, torch.float16, torch.float32][: 2 if EMULATED else 4]
)
@pytest.mark.parametrize("crowd", [0, 300 if EMULATED else 100, 2000])
def test_short_slices_that_differ_only_after_their_keys(device, scale, dtype, crowd):
    """Most ties are small, and `crowd` slices form a large one."""
    rng = np.random.default_rng(crowd)
    head = inputs.tensor(rng, dtype, (1500, 16 // dtype.itemsize), 0, "random")
    picks = torch.randint(len(head), (5000,))
    picks[torch.randperm(5000)[:crowd]] = 0
    tail = inputs.tensor(rng, dtype, (3, 3 if dtype.itemsize < 8 else 1), 0, "random", 0.3)
    x = torch.cat([head[picks], tail[torch.randint(3, (5000,))]], 1).to(device)
    with forced(device, "packed", scale):
        results = flaggems_cpp.unique_all(x, 0)
    oracle.assert_groups(x, 0, oracle.grouping(x, 0), *results)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(
    ("path", "last"),
    [
        *[(name, name) for name in ("bitmap", "packed", "cascade", "hash", "lean")],
        ("hash_collides", "hash"),
        ("hash_overflows", "packed"),
    ],
)
def test_a_forced_strategy_is_the_one_that_runs(device, path, last, scale):
    x = torch.randint(-2, 2, (3000, 4), device=device)
    results = []
    with forced(device, path, scale):
        used = strategies_used(lambda: results.extend(flaggems_cpp.unique_all(x, 0)))
    small = on_gpu(device) and scale < 2 and last in ("packed", "cascade")
    assert used[-1] == ("small_sort" if small else last)
    oracle.assert_groups(x, 0, oracle.grouping(x, 0), *results)


@pytest.mark.parametrize(
    ("make", "strategy"),
    [
        (lambda: torch.randint(30, (140_000, 3)), "bitmap"),
        (lambda: torch.randint(30, (140_000, 2)) | torch.randint(4, (140_000, 2)) << 48, "bitmap"),
        (lambda: torch.randint(1 << 20, (140_000, 2)), "packed"),
        (lambda: torch.randn(140_000, 3), "cascade"),
        (lambda: torch.randn(5000, 56)[torch.randint(5000, (140_000,))], "hash"),
    ],
)
def test_the_strategy_follows_the_data(device, make, strategy):
    x = make().to(device)
    with past_the_small_sort(device):
        assert strategies_used(lambda: unique_dim(x, 0)) == [strategy]


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("bits", [51, 52, 53, 54, 62, 63, 64, 65])
def test_keys_that_leave_little_or_no_room_for_a_slice_number(device, bits, scale):
    # Slices that differ only in their top bits, or only in their bottom ones.
    high = torch.randint(1 << 33, (40,))[torch.randint(40, (3000,))]
    high ^= torch.randint(4, (3000,)) << 31
    low = torch.randint(1 << (bits - 33), (9,))[torch.randint(9, (3000,))]
    x = torch.stack([high, low ^ torch.randint(2, (3000,))], 1).to(device)
    with forced(device, "packed", scale):
        oracle.assert_groups(x, 0, oracle.grouping(x, 0), *flaggems_cpp.unique_all(x, 0))


def test_wide_keys_that_are_neighbours_and_differ_only_in_their_top_bit(device):
    low = (1 << 28) - 1
    rows = torch.tensor([[0, 0], [0, low], [1 << 32, low], [(1 << 33) - 1, low]])
    x = rows[torch.randint(4, (3000,))].to(device)
    with forced(device, "packed"):
        oracle.assert_groups(x, 0, oracle.grouping(x, 0), *flaggems_cpp.unique_all(x, 0))


@pytest.mark.parametrize("length", [1, 3, 300])
def test_a_hash_never_decides_equality(device, length):
    x = torch.randint(3, (200, length), device=device).float()
    x[100:] = x[:100]
    with forced(device, "hash"), flaggems_cpp._tuning.tuned(device, hash_mask=0):
        for sort in (True, False):
            result = flaggems_cpp.unique_all(x, 0, sorted=sort)
            oracle.assert_groups(x, 0, oracle.grouping(x, 0, sort), *result)
        assert torch.equal(flaggems_cpp.index_of(x, x), result.indices[result.inverse_indices])


@pytest.mark.parametrize("mask", [-1, 0])
@pytest.mark.parametrize(("dtype", "length"), [(torch.float32, 9000), (torch.uint8, 20_001)])
def test_few_long_slices_are_looked_up(device, dtype, length, mask):
    table = torch.zeros(5, length, dtype=dtype)
    table[1, -1] = table[2, 0] = table[3, -1] = table[4, length // 2] = 1
    queries = torch.cat([table.flip(0), table[:1] + 1])
    expected = [4, 1, 2, 1, 0, -1]
    if dtype.is_floating_point:
        table[2, 7] = queries[2, 7] = float("nan")
        queries[4, 5] = -0.0
    with flaggems_cpp._tuning.tuned(device, hash_mask=mask):
        tensors = queries.to(device), table.to(device)
        assert flaggems_cpp.index_of(*tensors, equal_nan=True).tolist() == expected
        expected[2] = -1 if dtype.is_floating_point else 2
        assert flaggems_cpp.index_of(*tensors).tolist() == expected


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("scale", SCALES)
def test_every_element_of_a_ragged_matrix_of_columns_is_gathered(device, dtype, scale):
    for shape in ((67, 513), (131, 1024)):
        x = inputs.tensor(np.random.default_rng(2), dtype, shape, 1, "late_copies").to(device)
        expected = oracle.grouping(x, 1)
        with forced(device, "auto", scale):
            differential.check_unique_all(x, 1, {}, expected, None)
            differential.check_padded(x, 1, {}, expected, np.random.default_rng(scale))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("columns", [2, 3, 5, 17, 40, 700])
def test_long_columns_of_either_layout(device, dtype, columns):
    """Neighbours differ in one element, early or late, or not at all."""
    x = torch.zeros(1100, columns, dtype=dtype)
    x[torch.randint(1100, (columns,)), torch.arange(columns)] = torch.randint(3, (columns,)).to(
        dtype
    )
    x[-1, -1] = float("nan") if dtype.is_floating_point else 9
    for laid_out in (x.to(device), x.t().contiguous().to(device).t()):
        differential.check_unique_all(laid_out, 1, {}, oracle.grouping(x, 1), None)
        differential.check_consecutive(laid_out, 1, None, None, None)


@pytest.mark.skipif(EMULATED, reason="the emulator has no threads")
@pytest.mark.parametrize("pattern", inputs.PATTERNS)
def test_results_do_not_depend_on_the_thread_count(pattern):
    x = inputs.tensor(np.random.default_rng(3), torch.float32, (40_000, 3), 0, pattern, 0.001)
    expected = oracle.grouping(x, 0)
    before = torch.get_num_threads()
    try:
        for threads in (1, 2, 7):
            torch.set_num_threads(threads)
            with forced("cpu", "auto", 2):
                oracle.assert_groups(x, 0, expected, *flaggems_cpp.unique_all(x, 0))
    finally:
        torch.set_num_threads(before)
