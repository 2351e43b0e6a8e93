"""GroupBy.reduce: its values, its derivatives, its determinism, and what it refuses."""

import inputs
import numpy as np
import oracle
import pytest
import torch
from support import DTYPES, FLOATS, INTEGERS, forced

import flaggems_cpp

native = pytest.mark.native
ARITHMETIC = ["sum", "mean", "amin", "amax"]
NAMES = [*ARITHMETIC, "first", "last"]
NAN = float("nan")

# Name -> the sizes of the groups. Sums go by runs of 32, then by 64 of those, and so on.
SIZES = {
    "singletons": [1] * 300,
    "one_group": [5000],
    "around_runs": [31, 32, 33, 1, 64, 65, 2079, 2080, 2081, 2, 4200],
    "skewed": [3000 // k for k in range(1, 200)],
}


def groups_of(sizes, device):
    keys = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return flaggems_cpp.group_by(keys[torch.randperm(len(keys))].to(device))


def assert_reduces(groups, values, name, dim=0):
    result = groups.reduce(values, name, dim)
    oracle.assert_well_formed(values, result)
    expected = oracle.reduced(values, groups.inverse_indices, name, dim)
    # Half types round once, at the end.
    slack = torch.finfo(torch.promote_types(values.dtype, torch.float32)).eps
    torch.testing.assert_close(
        result.cpu(),
        expected.to(values.dtype),
        rtol=torch.finfo(values.dtype).eps + 30 * slack if name in ("sum", "mean") else 0,
        atol=0,
        equal_nan=True,
    )


@native
@pytest.mark.parametrize("name", ARITHMETIC)
@pytest.mark.parametrize("sizes", SIZES)
def test_floats_match_scatter_reduce(device, sizes, name):
    groups = groups_of(SIZES[sizes], device)
    for dtype, width in zip(2 * FLOATS, (1, 3, 4, 8, 4, 12, 5, 2), strict=True):
        assert_reduces(groups, torch.rand(len(groups.order), width).add(1).to(device, dtype), name)


@native
@pytest.mark.parametrize("width", [255, 257, 2048, 3001])
def test_wide_features(device, width):
    groups = groups_of([1, 40, 3], device)
    for name in ("mean", "amax"):
        assert_reduces(groups, torch.rand(44, width, device=device), name)


@native
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_sum_that_is_nan_has_one_pattern_of_bits(device, dtype):
    groups = flaggems_cpp.group_by(torch.tensor([0, 0, 1, 1, 2], device=device))
    values = torch.tensor([torch.inf, -torch.inf, NAN, -NAN, -NAN], dtype=dtype, device=device)
    for name in ("sum", "mean"):
        bits = oracle.bits(groups.reduce(values, name))
        assert bits.tolist() == 3 * [torch.iinfo(bits.dtype).max]


def test_a_group_that_needs_many_levels(device):
    groups = groups_of([3, 140_000, 5], device)
    for name in ARITHMETIC:
        assert_reduces(groups, torch.rand(140_008, device=device), name)


@native
@pytest.mark.parametrize("layout", inputs.LAYOUTS)
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_any_rank_and_layout(device, layout, dim):
    groups = groups_of([70, 1, 9], device)
    shape = [2, 4]
    shape.insert(dim % 3, 80)
    values = inputs.laid_out(torch.rand(shape, device=device), layout, dim)
    for name in ("sum", "amin"):
        assert_reduces(groups, values, name, dim)
        own, other = values.detach().requires_grad_(), values.detach().requires_grad_()
        weights = torch.rand(groups.reduce(values, name, dim).shape)
        groups.reduce(own, name, dim).backward(weights.to(device))
        oracle.reduced(other, groups.inverse_indices, name, dim).backward(weights.double())
        torch.testing.assert_close(own.grad, other.grad)


@native
@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS], ids=str)
def test_integers_keep_their_order_and_wrap_in_their_own_dtype(device, dtype):
    groups = groups_of([100, 1, 7, 33], device)
    for width in (3, 4):
        values = inputs.tensor(np.random.default_rng(0), dtype, (141, width), 0, "random", 0.1)
        array = (oracle.bits(values).bool() if dtype == torch.bool else values).numpy()
        for name, ufunc in {"sum": np.add, "min": np.minimum, "max": np.maximum}.items():
            members, starts = array[groups.order.cpu()], groups.offsets[:-1].cpu()
            expected = torch.from_numpy(ufunc.reduceat(members, starts, dtype=array.dtype))
            result = groups.reduce(values.to(device), name, dtype=dtype)
            assert result.dtype == dtype
            assert torch.equal(oracle.bits(result), oracle.bits(expected))


@native
@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS], ids=str)
def test_sums_and_means_of_integers_are_exact(device, dtype):
    groups = groups_of([2200, 1, 7, 33], device)
    for width in (1, 4):
        values = inputs.tensor(np.random.default_rng(0), dtype, (2241, width), 0, "random", 0.1)
        array = (oracle.bits(values) if dtype == torch.bool else values).numpy().astype(object)
        sums = np.add.reduceat(array[groups.order.cpu()], groups.offsets[:-1].cpu())
        values = values.to(device)
        result = groups.reduce(values, "sum")
        assert result.dtype == (dtype if dtype == torch.uint64 else torch.int64)
        assert not np.any((np.array(result.tolist(), object) - sums) % 2**64)
        means = torch.tensor(
            (sums / np.array(groups.counts.tolist(), object)[:, None]).astype(float)
        )
        for wanted in (None, torch.float64):
            result = groups.reduce(values, "mean", dtype=wanted).cpu()
            expected = means.to(wanted or torch.float32)
            torch.testing.assert_close(result, expected, rtol=torch.finfo(result.dtype).eps, atol=0)


@pytest.mark.parametrize(
    ("values", "dtype", "name", "wanted", "expected"),
    [
        ([1, 1, 1], torch.bool, "sum", None, 3),
        ([110, 110, 110], torch.uint8, "sum", None, 330),
        ([110, 110, 110], torch.uint8, "sum", torch.int16, 330),
        ([1, -1], torch.int8, "sum", torch.bool, True),
        ([2**62, 2**62], torch.int64, "sum", torch.float64, 2.0**63),
        ([6e4, 6e4], torch.float16, "sum", torch.float32, 12e4),
        ([120, 125], torch.int8, "mean", None, 122.5),
        ([2**63 - 1, -(2**63), 4], torch.int64, "mean", None, 1.0),
    ],
)
def test_the_dtype_acts_as_in_torch_sum(device, values, dtype, name, wanted, expected):
    values = torch.tensor(values, dtype=dtype, device=device)
    result = groups_of([len(values)], device).reduce(values, name, dtype=wanted)
    assert result.dtype == (wanted or torch.tensor(expected).dtype)
    assert result.item() == expected


@native
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_no_mean_overflows_or_loses_the_smallest_numbers(device, dtype):
    groups, limits = groups_of([2, 3, 4096, 5000], device), torch.finfo(dtype)
    row = [limits.max, -limits.max, limits.max / 3, limits.tiny, torch.inf, -torch.inf, NAN, -0.0]
    row = torch.tensor(row, dtype=dtype, device=device)
    means = groups.reduce(row.expand(len(groups.order), -1), "mean")
    torch.testing.assert_close(
        means, row.expand(4, -1), rtol=9 * limits.eps, atol=0, equal_nan=True
    )
    assert means[:, -1].signbit().all()
    cancelling = row[[0, 0, 1, 1]]
    assert groups_of([4], device).reduce(cancelling, "mean").tolist() == [0]


@native
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_first_and_last_keep_every_bit(device, dtype):
    groups = groups_of([100, 1, 7, 33], device)
    values = inputs.tensor(np.random.default_rng(0), dtype, (141, 4), 0, "random", 0.3).to(device)
    labels = groups.inverse_indices.tolist()
    first = [labels.index(group) for group in range(4)]
    last = [140 - labels[::-1].index(group) for group in range(4)]
    oracle.assert_picked(groups.reduce(values, "first"), values, 0, first)
    oracle.assert_picked(groups.reduce(values, "last"), values, 0, last)
    oracle.assert_longs(groups.indices, first)
    oracle.assert_longs(groups.counts, [100, 1, 7, 33])


def test_complex_and_8_bit_floats(device):
    groups = flaggems_cpp.group_by(torch.tensor([1, 0, 1], device=device))
    waves = torch.tensor([1 + 2j, 5j, 3 - 4j], device=device)
    assert groups.reduce(waves.conj(), "mean").tolist() == [-5j, 2 + 1j]
    small = torch.tensor([1.0, -2, 3], device=device).to(torch.float8_e4m3fn)
    assert groups.reduce(small, "sum").dtype == small.dtype
    assert groups.reduce(small, "sum").tolist() == [-2, 4]


@native
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_types_round_as_torch_does(device, dtype):
    every = torch.arange(1 << 16).short().view(dtype)
    pairs = torch.stack(
        [every.repeat(2), torch.cat([every.roll(3), every[torch.randperm(1 << 16)]])]
    )
    groups = groups_of([2], device)
    for name, divisor in (("sum", 1), ("mean", 2)):
        expected = (pairs.double().sum(0, True) / divisor).float().to(dtype)
        result = groups.reduce(pairs.to(device), name).cpu()
        torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


@native
@pytest.mark.parametrize("name", ["amin", "amax"])
def test_extremes_propagate_nan_and_reach_infinity(device, name):
    groups = groups_of(SIZES["around_runs"], device)
    values = torch.rand(len(groups.order), 4)
    values[torch.rand(values.shape) < 0.001] = NAN
    values[:, 2:] = torch.tensor([torch.inf, -torch.inf])
    assert_reduces(groups, values.to(device), name)


def test_tied_extremes_share_the_gradient(device):
    values = torch.tensor([3.0, 1, 3, NAN, 2, -0.0, 0.0], device=device, requires_grad=True)
    groups = flaggems_cpp.group_by(torch.tensor([0, 0, 0, 1, 1, 2, 2], device=device))
    groups.reduce(values, "amax").backward(torch.tensor([4.0, 5, 6], device=device))
    assert values.grad.tolist() == [2, 0, 2, 5, 0, 3, 3]


@pytest.mark.parametrize("name", NAMES)
def test_derivatives(device, name):
    groups = groups_of([3, 1, 35], device)
    dtypes = [torch.float64] if name in ("amin", "amax") else [torch.float64, torch.complex128]
    for dtype in dtypes:
        values = torch.randn(2, 39, dtype=dtype, device=device, requires_grad=True)

        def function(x):
            return groups.reduce(x, name, 1).square()

        assert torch.autograd.gradcheck(function, values, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, values, check_fwd_over_rev=True)


def test_it_works_under_torch_func_and_autocast(device):
    groups = flaggems_cpp.group_by(torch.tensor([1, 0, 1], device=device))
    values = torch.tensor([1.0, 2, 4], device=device)
    assert torch.func.grad(lambda x: groups.reduce(x, "mean").sum())(values).tolist() == [
        0.5,
        1,
        0.5,
    ]
    with torch.autocast(device, torch.bfloat16):
        product = values[:, None] @ values[None]
        assert groups.reduce(product, "sum").dtype == torch.bfloat16
        assert groups.reduce(values, "sum").dtype == torch.float32


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_bits_are_the_same_on_every_run_thread_count_and_device(device, dtype):
    groups = groups_of([20_000 // k for k in range(1, 500)], "cpu")
    values = torch.randn(len(groups.order), 4).to(dtype)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        expected = oracle.bits(groups.reduce(values, "mean"))
        moved = groups._make(part.to(device) for part in groups)
        for scale, count in enumerate((2, 3, 7)):
            torch.set_num_threads(count)
            with forced("cpu", "auto", scale):
                assert torch.equal(oracle.bits(moved.reduce(values.to(device), "mean")), expected)
    finally:
        torch.set_num_threads(threads)


def test_nothing_to_reduce(device):
    none = flaggems_cpp.group_by(torch.empty(0, 2, device=device))
    values = torch.empty(0, 3, device=device, requires_grad=True)
    none.reduce(values, "amax").sum().backward()
    assert none.reduce(values, "mean").shape == values.grad.shape == (0, 3)
    assert none.indices.shape == none.counts.shape == (0,)
    assert groups_of([2, 1], device).reduce(values.t(), "sum").shape == (2, 0)


@native
@pytest.mark.parametrize("field", ["inverse_indices", "order", "offsets"])
def test_an_altered_tuple_stays_in_bounds(device, field):
    """The sanitizers see what these calls touch."""
    groups = groups_of([2500, 40, 1, 70], device)
    values = torch.ones(2611, 4, device=device, requires_grad=True)
    for limit in (3, 4000, 2**62):
        altered = groups._replace(**{field: getattr(groups, field).clone().random_(-limit, limit)})
        for name in NAMES:
            result = altered.reduce(values, name)
            assert result.shape == (4, 4)
            assert torch.autograd.grad(result.sum(), values)[0].shape == values.shape
        assert altered.indices.shape == (4,)
    assert groups.reduce(values, "sum")[:, 0].tolist() == [2500, 40, 1, 70]


def test_errors_name_their_cause(device):
    groups = groups_of([2, 1], device)
    values = torch.ones(3, device=device)
    for error, message, arguments in [
        (ValueError, r"each of 3 slices along dim 0.*\[2\]", (values[:2], "sum")),
        (ValueError, "one of 'sum', .* but got 'mode'", (values, "mode")),
        (TypeError, "reduce must be a str", (values, sum)),
        (TypeError, "values must be a Tensor", ([1, 2, 3], "sum")),
        (TypeError, "'max' needs values that have an order", (values.cfloat(), "max")),
        (IndexError, "Dimension out of range", (values, "sum", 1)),
    ]:
        with pytest.raises(error, match=message):
            groups.reduce(*arguments)
    with pytest.raises(TypeError, match="dtype of a mean must be floating-point"):
        groups.reduce(values.long(), "mean", dtype=torch.int64)
    with pytest.raises(ValueError, match="order must be a vector with an entry for each"):
        groups._replace(order=groups.order[:2]).reduce(values, "sum")
    with pytest.raises(TypeError, match="offsets must hold int64"):
        groups._replace(offsets=groups.offsets.int()).reduce(values, "sum")


@pytest.mark.cuda
def test_the_devices_must_agree():
    with pytest.raises(ValueError, match="on cpu while inverse_indices is on cuda"):
        groups_of([2, 1], "cuda").reduce(torch.ones(3), "sum")


@pytest.mark.cuda
def test_a_graph_captures_it():
    groups = groups_of([100, 1, 7], "cuda")
    values = torch.zeros(108, device="cuda")
    groups.reduce(values, "sum")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = groups.reduce(values, "sum")
    values.fill_(2)
    graph.replay()
    assert result.tolist() == [200, 2, 14]
