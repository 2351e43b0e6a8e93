"""The shortcuts for slices of one element, at the edges of what each can take."""

import itertools

import inputs
import numpy as np
import oracle
import pytest
import torch
from differential import assert_elements, assert_members
from support import DTYPES, EMULATED, FLOATS, ISIN_DTYPES, SCALES, forced, on_gpu, strategies_used

import flaggems_cpp

pytestmark = pytest.mark.native
OUTPUTS = list(itertools.product([False, True], repeat=2))


def assert_every_output(x, scales=(0, 3), outputs=OUTPUTS):
    expected = oracle.grouping(x, 0)
    for scale, wanted in itertools.product(scales, outputs):
        with forced(x.device.type, "auto", scale):
            assert_elements(x, *wanted, expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_pattern_and_layout(device, dtype):
    rng = np.random.default_rng(0)
    for pattern, layout in zip(inputs.PATTERNS, itertools.cycle(inputs.LAYOUTS)):
        count, specials = rng.choice([1, 37, 2100]), rng.choice([0, 0, 0.01])
        x = inputs.tensor(rng, dtype, (count,), 0, pattern, specials)
        x = inputs.laid_out(x.to(device), layout, 0)
        assert_every_output(x, [rng.choice(SCALES)], [OUTPUTS[0], OUTPUTS[rng.integers(1, 4)]])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("first", [0.0, -0.0])
@pytest.mark.parametrize("last", [1.0, torch.nan])
def test_the_first_zero_stands_for_both(device, dtype, first, last):
    x = torch.tensor([3.0] * 1500 + [first, -torch.inf] + [-first] * 1500 + [last], dtype=dtype)
    assert_every_output(x.to(device), outputs=OUTPUTS[::3])


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float8_e4m3fn])
@pytest.mark.parametrize(("positive", "negative"), [(0, 1), (0, 700), (3000, 0), (9, 1)])
def test_nans_keep_their_bits(device, dtype, positive, negative):
    x = torch.randn(3000).to(dtype)
    bits = x.view(getattr(torch, f"int{8 * dtype.itemsize}"))
    bits[:positive] = torch.iinfo(bits.dtype).max
    bits[positive : positive + negative] = -1
    x = bits[torch.randperm(len(x))].view(dtype).to(device)
    assert_every_output(x, scales=[4])
    assert_every_output(x, scales=[0], outputs=OUTPUTS[3:])
    with forced(device, "auto", 4):
        for outputs in OUTPUTS[1:3]:
            assert_elements(x, *outputs, equal_nan=True)


@pytest.mark.skipif(EMULATED, reason="it would take minutes")
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_more_nans_than_were_allocated_for(device, dtype):
    x = torch.randint(9, (300_000,)).to(dtype)
    assert_every_output(x.where(x < 3, torch.nan).to(device), scales=[0])


@pytest.mark.parametrize(("high", "skewed"), [(100, True), (2**30, False), (2**30, True)])
@pytest.mark.parametrize("inverse", [False, True])
def test_very_many_skewed_bare_keys_are_left_to_stock_on_cuda(device, high, skewed, inverse):
    x = torch.randint(high, (20_000,), dtype=torch.int32, device=device)
    x[:: 2 if skewed else len(x)] = 7
    expected = x.unique(return_inverse=inverse, return_counts=True)
    before = flaggems_cpp.info()["calls"]["unique"]["passed_on"]
    with forced(device, "auto", 6), flaggems_cpp.enabled():
        assert all(map(torch.equal, x.unique(return_inverse=inverse, return_counts=True), expected))
    passed_on = flaggems_cpp.info()["calls"]["unique"]["passed_on"] - before
    assert passed_on == (on_gpu(device) and high > 100 and skewed and not inverse)


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize(
    "specials",
    [[], [-1], [0x7FC00001], [0x7FC00002, -1, 0x7FC00001, -2], [-(2**31), 0], [0, -(2**31)]],
)
def test_floats_that_are_left_to_stock_come_back_in_our_order(device, specials, counts):
    x = torch.randn(20_000, device=device)
    x[::2] = 7
    x.view(torch.int32)[5 : 5 + len(specials)] = torch.tensor(specials, dtype=torch.int32)
    with forced(device, "auto", 6), flaggems_cpp.enabled():
        values, _, sizes = torch.ops.aten._unique2(x, True, False, counts)
    expected = oracle.grouping(x, 0)
    oracle.assert_picked(values, x, 0, expected.indices)
    assert sizes.tolist() == (expected.counts if counts else [])


def ascending(dtype):
    steps = torch.randint(3, (5000,)).cumsum(0) - 2000
    return steps.to(dtype) * 1001


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32, torch.float64])
def test_sorted_elements_are_grouped_as_runs(device, dtype):
    x = ascending(dtype)
    if dtype.is_floating_point:
        x[(x >= 0).nonzero()[:3, 0]] = torch.tensor([-0.0, 0.0, 0.0], dtype=dtype)
    x = x.to(device)
    assert_every_output(x, scales=[4])
    with forced(device, "auto", 4):
        used = strategies_used(lambda: flaggems_cpp.unique(x))
    assert (used == ["adjacent"]) == on_gpu(device)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
@pytest.mark.parametrize("at", [1, 31, 32, 2048, 2501, 4999])
def test_one_element_out_of_order(device, dtype, at):
    x = ascending(dtype)
    x[at] = x[0] - 1
    assert_every_output(x.to(device), scales=[4], outputs=OUTPUTS[3:])


@pytest.mark.parametrize("equal_nan", [False, True])
def test_sorted_floats_that_end_in_nans(device, equal_nan):
    x = ascending(torch.float32)
    x[-3:] = torch.nan
    with forced(device, "auto", 4):
        assert_elements(x.to(device), True, True, equal_nan=equal_nan)


@pytest.mark.parametrize("count", [1000, 300_000])
@pytest.mark.parametrize("outputs", OUTPUTS)
def test_the_first_zero_of_a_run_stands_for_it_at_any_size(device, count, outputs):
    x = torch.tensor([-0.0, 0.0, 1.0, 0.0, -0.0, 1.0], device=device).repeat(count)
    with flaggems_cpp.enabled():
        values = torch.ops.aten.unique_consecutive(x, *outputs)[0]
    assert torch.equal(values.signbit(), torch.arange(4 * count, device=device) % 4 == 0)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("distance", [2**17 - 1, 2**17 + 9, 2**18 - 1, 2**18, 2**32 - 1, 2**32])
def test_a_value_that_the_sample_misses(device, dtype, distance):
    limits = torch.iinfo(dtype)
    for base, step in ((limits.min, 1), (limits.max, -1), (0, -1)):
        x = base + step * (torch.arange(3000) % 7)
        x[1717] = base + step * distance
        assert_every_output(x.to(device, dtype), outputs=OUTPUTS[::3])


@pytest.mark.skipif(EMULATED, reason="it would take minutes")
@pytest.mark.parametrize("groups", [2, 40_000, 131_072, 131_073, 250_000])
def test_more_groups_than_a_block_counts_or_than_were_allocated_for(device, groups):
    assert_every_output((torch.randperm(300_000) % groups - 5).to(device), scales=[0])


@pytest.mark.parametrize("dtype", ISIN_DTYPES)
def test_members(device, dtype):
    rng = np.random.default_rng(0)
    for tests, layout in zip([1, 2, 3, 64, 65, 700], inputs.LAYOUTS, strict=True):
        pattern = rng.choice(["small", "repeated", "outlier"])
        x = inputs.laid_out(
            inputs.tensor(rng, dtype, (2100,), 0, pattern, 0.1).to(device), layout, 0
        )
        for scale in (0, 3):
            with forced(device, "auto", scale):
                assert_members(x, x[:tests], invert=tests % 2 == 0)


@pytest.mark.parametrize("dtype", ISIN_DTYPES)
@pytest.mark.parametrize("elements", [1, 200])
def test_few_elements_among_many_tests(device, dtype, elements):
    x = inputs.tensor(np.random.default_rng(1), dtype, (4000,), 0, "repeated", 0.1).to(device)
    with forced(device, "auto", 3):
        assert_members(x[:elements], x[elements // 2 :], invert=False)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("place", ["lowest", "around zero", "highest"])
@pytest.mark.parametrize("step", [1, 60, 70, 10**5])
def test_members_among_tests_that_lie_close_together(device, dtype, place, step):
    """A GPU has 64 bits for each test."""
    limits, span = torch.iinfo(dtype), 1000 * step
    low = {"lowest": limits.min, "around zero": -span // 2, "highest": limits.max - span}[place]
    tests = torch.arange(0, span + 1, step) + low
    others = torch.tensor([limits.min, 0, limits.max])
    x = torch.cat([tests[::3] - 1, tests[1::3], tests[::2] + 1, tests[[0, -1]], others])
    with forced(device, "auto", 3):
        assert_members(x.to(device, dtype), tests.to(device, dtype), invert=step == 60)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("tests", [[-0.0], [torch.nan], [torch.nan, torch.inf], [0.0, torch.nan]])
def test_members_among_floats_with_few_codes(device, dtype, tests):
    x = torch.tensor([0.0, -0.0, torch.nan, torch.inf, 1.0] * 9, dtype=dtype, device=device)
    with forced(device, "auto", 3):
        assert_members(x, x.new_tensor(tests * 5), invert=False)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32, torch.float64])
@pytest.mark.parametrize("first", ["ordinary", "special"])
def test_members_among_tests_that_are_taken_in_bins(device, dtype, first):
    """Both fill several tiles. The first test, or NaN, has the hash of an empty slot."""
    x = inputs.tensor(np.random.default_rng(2), dtype, (30_000,), 0, "random", 0.05)
    if first == "special":
        x[0] = torch.nan if dtype.is_floating_point else torch.iinfo(dtype).max
    with forced(device, "auto", 6):
        assert_members(x.to(device)[::2], x[:9000].to(device), invert=first == "special")
