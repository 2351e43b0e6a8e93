"""Making groups, statistics, softmax, running sums and order within groups."""

import itertools
import pickle

import group_oracle as loop
import inputs
import numpy as np
import oracle
import pytest
import torch
from support import DTYPES, FLOATS, INTEGERS, SCALES, forced, on_gpu

import flaggems_cpp
from flaggems_cpp import GroupBy
from flaggems_cpp._tuning import tuned

native = pytest.mark.native
NAN, INF = torch.nan, torch.inf


def groups_of(sizes, device, outside=0):
    ids = torch.arange(-1, len(sizes)).repeat_interleave(torch.tensor([outside, *sizes]))
    return GroupBy.from_ids(ids[torch.randperm(len(ids))].to(device), len(sizes))


def call(groups, name, values, dim=0):
    if name in loop.WITHIN:
        return getattr(groups, name)(values, dim)
    return groups.reduce(values, name, dim)


def expect(groups, name, values, dim=0):
    return (loop.within if name in loop.WITHIN else loop.reduced)(groups, values, name, dim)


@native
@pytest.mark.parametrize("seed", range(60))
def test_random_cases_agree_with_a_loop(device, seed):
    rng = np.random.default_rng(seed)
    with forced(device, "auto", SCALES[seed % len(SCALES)]):
        loop.check_groups(rng, int(9000 ** rng.random() ** 0.4), device)


@native
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_groups_around_every_size_at_which_sorting_changes(device, dtype):
    sizes = [1, 0, 7, 255, 256, 257, 128, 129, 2047, 2048, 2049, 256, 4096, 4097, 0, 6200, 3]
    groups = groups_of(sizes, device, outside=9)
    for pattern, k in (("random", 5), ("small", 2100)):
        scores = inputs.tensor(np.random.default_rng(k), dtype, groups.order.shape, 0, pattern)
        loop.assert_sorts(groups, scores.to(device), k == 5, k)
        loop.assert_selects(groups, scores.to(device))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_huge_groups(device, dtype):
    groups = groups_of([3, 140_000, 0, 33_000], device, outside=2)
    values = (torch.rand(len(groups.order), 2, dtype=dtype) + 1).to(device)
    loop.assert_sorts(groups, values[:, 0], True, 10)
    for name in (*loop.WITHIN, "var", "logsumexp", "median", "argmin"):
        wanted = torch.int64 if name == "argmin" else dtype
        expected = expect(groups, name, values.double())
        loop.assert_close(call(groups, name, values), expected, wanted, 200)


@pytest.mark.parametrize("dim", [0, 1])
def test_wide_values_are_taken_in_parts(device, dim):
    """Their partial results would need more than 16 MiB, and a median has many lanes."""
    groups = groups_of([4000, 40, 60], device)
    values = torch.rand(4100, 64).repeat(1, 130).movedim(0, dim).contiguous().to(device)
    for name, width in (("var", 8320), ("median", 640)):
        own = values.narrow(1 - dim, 0, width)
        expected = loop.reduced(groups, own.narrow(1 - dim, 0, 64).double(), name, dim)
        expected = torch.cat([expected] * (width // 64), 1 - dim)
        loop.assert_close(groups.reduce(own, name, dim), expected, torch.float32)


@native
@pytest.mark.parametrize("width", [1, 11, 12])
def test_the_bits_are_the_same_when_the_work_takes_many_launches(device, width):
    if not on_gpu(device):
        pytest.skip("only a GPU has launches")
    groups = groups_of([100, 0, 3], device, outside=2)
    values = torch.rand(3, 105, width, device=device, requires_grad=True)

    def results():
        for name in ("sum", "mean", "amax", "last", "var", "softmax", "cumsum"):
            result = call(groups, name, values, 1)
            yield result, *torch.autograd.grad(result, values, result)

    expected = list(results())
    for packs in (1, 7, 250):
        with tuned(device, launch_packs=packs):
            torch.testing.assert_close(list(results()), expected, rtol=0, atol=0)


@native
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_ids_and_offsets_of_any_integers(device, dtype):
    ids = torch.tensor([[2, 0], [2, 4]]).to(device, dtype)
    groups = GroupBy.from_ids(ids.t(), 5)
    expected = [[0, 1, 2, 3, 4], [[2, 2], [0, 4]], [2, 0, 1, 3], [0, 1, 1, 3, 3, 4]]
    assert [field.tolist() for field in groups] == expected
    assert (groups.num_groups, groups.indices.tolist()) == (5, [2, -1, 0, -1, 3])
    assert groups.ranks.tolist() == [[0, 1], [0, 0]]
    largest = torch.tensor([0, torch.iinfo(dtype).max], dtype=dtype, device=device)
    with pytest.raises(IndexError, match=f"ids holds {torch.iinfo(dtype).max}, .*num_groups=4"):
        GroupBy.from_ids(largest, 4)
    assert GroupBy.from_ids(largest, 4, check=False).inverse_indices.tolist() == [0, -1]
    offsets = torch.tensor([1, 3, 3, 4]).to(device, dtype)
    assert GroupBy.from_offsets(offsets, 5).inverse_indices.tolist() == [-1, 0, 0, 2, -1]


def test_the_inverses_of_other_functions_pool_as_they_are(device):
    keys = torch.tensor([9, 4, 9, 7], device=device)
    for ids in (
        flaggems_cpp.unique_padded(keys, 2).inverse_indices,
        flaggems_cpp.Index(keys[[1, 3]]).find(keys),
    ):
        assert GroupBy.from_ids(ids, 2).reduce(keys, "add").tolist() == [4, 7]


@native
@pytest.mark.parametrize("name", loop.REDUCTIONS)
@pytest.mark.parametrize("sizes", [[0, 0], [0, 40, 0], []], ids=str)
def test_empty_groups(device, name, sizes):
    for outside in (0, 3):
        groups = groups_of(sizes, device, outside)
        values = -torch.rand(2, len(groups.order), 4, device=device)
        result, empty = groups.reduce(values, name, 1), groups.counts == 0
        assert result.shape == (2, len(sizes), 4)
        expected = torch.full_like(result[:, empty], loop.OF_NONE.get(name, 0))
        assert torch.equal(oracle.bits(result[:, empty]), oracle.bits(expected))
        result[:, empty] = 7
        assert torch.equal(groups.reduce(values, name, -2, fill_value=7), result)


@native
@pytest.mark.parametrize("sizes", [[0, 0], []], ids=str)
@pytest.mark.parametrize("outside", [0, 3])
def test_no_slice_is_in_a_group(device, sizes, outside):
    groups = groups_of(sizes, device, outside)
    values = torch.ones(outside, device=device, requires_grad=True)
    for name in loop.WITHIN:
        result = call(groups, name, values)
        assert result.tolist() == [-INF if name == "log_softmax" else 0] * outside
        assert torch.autograd.grad(result.sum(), values)[0].tolist() == [0] * outside
    assert groups.broadcast(groups.values + 1).tolist() == [0] * outside
    loop.assert_sorts(groups, values.detach(), False, 2)
    assert groups.topk(values, 0).indices.shape == (len(sizes), 0)


@native
@pytest.mark.parametrize("name", [*loop.REDUCTIONS, *loop.WITHIN])
def test_every_triple_of_special_floats(device, name):
    triples = list(itertools.product([NAN, INF, -INF, 0.0, 2.0, -90.0], repeat=3))
    values = torch.tensor(triples, device=device).flatten()
    groups = GroupBy.from_offsets(torch.arange(0, len(values) + 1, 3, device=device), len(values))
    for dtype in (torch.float32, torch.float64):
        result, expected = (f(groups, name, values.to(dtype)) for f in (call, expect))
        torch.testing.assert_close(result.cpu(), expected, equal_nan=True)


@native
def test_the_exponential_is_right_down_to_subnormals(device):
    values = torch.stack([torch.zeros(20_000), torch.linspace(-110, 0, 20_000)]).to(device)
    result = groups_of([2], device).softmax(values).cpu()
    expected = values.cpu().double().softmax(0).float()
    torch.testing.assert_close(result, expected, rtol=5e-7, atol=3e-45)


@native
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_variance_keeps_its_digits_beside_a_large_mean_or_an_outlier(device, dtype):
    groups = GroupBy.from_offsets(torch.tensor([0, 3000], device=device), 3000)
    noise = torch.randint(4, (3000, 2)).double()
    noise[0, 1] = 200
    values = (noise + torch.tensor([0.5 / torch.finfo(dtype).eps, 0])).to(device, dtype)
    loop.assert_close(groups.reduce(values, "var"), noise.var(0, keepdim=True), dtype)
    largest = torch.tensor([1, -1], dtype=dtype, device=device) * torch.finfo(dtype).max
    assert groups_of([2], device).reduce(largest, "var").item() == INF


@native
@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS], ids=str)
def test_products_and_running_sums_of_integers_wrap_at_64_bits(device, dtype):
    groups = groups_of([2200, 0, 1, 33], device, outside=2)
    values = inputs.tensor(np.random.default_rng(0), dtype, (2236, 2), 0, "random")
    longs = (oracle.bits(values) if dtype == torch.bool else values).long()
    if dtype != torch.bool:  # Even factors would soon give 0.
        values, longs = (oracle.bits(values) | 1).view(dtype), longs | 1
    for name in ("prod", "cumsum"):
        result = call(groups, name, values.to(device))
        assert result.dtype == (dtype if dtype == torch.uint64 else torch.int64)
        assert torch.equal(oracle.bits(result), expect(groups, name, longs))


@native
@pytest.mark.parametrize("name", ["prod", "var", "std", "logsumexp", "cumsum"])
def test_complex_numbers(device, name):
    groups = groups_of([70, 0, 2], device, outside=1)
    for dtype in (torch.complex64, torch.complex128):
        values = torch.randn(3, 73, 2, dtype=dtype, device=device).conj()[::2]
        result = call(groups, name, values, 1)
        torch.testing.assert_close(result.cpu(), expect(groups, name, values, 1))


@native
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_broadcast_keeps_every_bit(device, dtype):
    groups = groups_of([30, 0, 7], device, outside=3)
    for width, layout in ((1, "contiguous"), (3, "strided"), (16, "offset"), (16, "contiguous")):
        rows = inputs.tensor(np.random.default_rng(0), dtype, (3, width), 0, "random", 0.3)
        result = groups.broadcast(inputs.laid_out(rows.to(device), layout, 0))
        padded = torch.cat([oracle.bits(rows), 0 * oracle.bits(rows)[:1]])
        assert result.dtype == dtype
        assert torch.equal(oracle.bits(result), padded[groups.inverse_indices.cpu()])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_fill_value_of_any_dtype(device, dtype):
    fill = torch.iinfo(dtype).max if dtype in INTEGERS else 1
    values = torch.zeros(1, dtype=dtype, device=device)
    assert groups_of([0, 1], device).reduce(values, "last", fill_value=fill).tolist() == [fill, 0]


def test_result_dtypes_are_those_of_torch(device):
    groups, values = groups_of([3], device), torch.tensor([3, 1, 2], dtype=torch.int8)
    for name in ("prod", "median", "logsumexp"):
        expected = expect(groups, name, values)
        torch.testing.assert_close(groups.reduce(values.to(device), name).cpu(), expected)
    assert groups.reduce(values.to(device), "var", dtype=torch.float64).tolist() == [1]
    small = values.to(device, torch.float8_e4m3fn)
    for name in ("prod", "std", "median", *loop.WITHIN):
        expected = expect(groups, name, values.float()).to(small.dtype)
        assert torch.equal(oracle.bits(call(groups, name, small)), oracle.bits(expected))


@pytest.mark.parametrize("shape", [(2, 3), (2, 1, 3), ()], ids=str)
def test_values_may_have_the_shape_of_the_slices(device, shape):
    ids = torch.randint(2, shape, device=device)
    values = torch.rand(4, *shape, 5, device=device)
    flat = values.reshape(4, -1, 5)
    for groups in (GroupBy.from_ids(ids, 2), flaggems_cpp.group_by(ids, None)):
        pooled = groups.reduce(values, "sum", 1)
        assert torch.equal(pooled, groups.reduce(flat, "sum", 1))
        assert torch.equal(groups.broadcast(pooled, -2), pooled[:, groups.inverse_indices])
        for name in loop.WITHIN:
            expected = call(groups, name, flat, 1).view(values.shape)
            assert torch.equal(call(groups, name, values, 1 - values.dim()), expected)
        scores = values[0, ..., 0]
        assert torch.equal(groups.sort_by(scores).order, groups.sort_by(scores.flatten()).order)
        assert torch.equal(groups.topk(scores, 1).values[:, 0], groups.reduce(scores, "amax"))


def test_first_last_and_cumsum_follow_the_order(device):
    groups = GroupBy.from_ids(torch.tensor([0, 0, 0], device=device), 1)
    values = torch.tensor([1, 10, 100], device=device)
    groups = groups.sort_by(torch.tensor([2, 3, 1], device=device))
    assert [groups.reduce(values, name).item() for name in ("first", "last")] == [100, 10]
    assert (groups.indices.tolist(), groups.cumsum(values).tolist()) == ([2], [101, 111, 100])


@pytest.mark.parametrize("name", [*loop.REDUCTIONS, *loop.WITHIN])
def test_the_bits_are_the_same_for_every_thread_count(device, name):
    groups = groups_of([6000 // k for k in range(1, 300)], device)
    values = (1 + torch.randn(len(groups.order), 5) / 100).to(device)
    expected = oracle.bits(call(groups, name, values))
    threads = torch.get_num_threads()
    try:
        for scale, count in enumerate((1, 3, 7)):
            torch.set_num_threads(count)
            with forced("cpu", "auto", scale):
                assert torch.equal(oracle.bits(call(groups, name, values)), expected)
    finally:
        torch.set_num_threads(threads)


def test_it_is_a_tuple_that_moves_and_pickles(device):
    groups = groups_of([2, 1], "cpu")
    moved = pickle.loads(pickle.dumps(groups)).to(device)
    assert type(moved) is GroupBy
    assert [field.device.type for field in moved] == [device] * 4
    torch.testing.assert_close(moved.to("cpu"), groups)
    # Where earlier pickles look for the class.
    assert pickle.loads(b"cflaggems_cpp._unique\nGroupBy\n.") is GroupBy


@native
@pytest.mark.parametrize("field", ["inverse_indices", "order", "offsets"])
def test_an_altered_tuple_stays_in_bounds(device, field):
    """The sanitizers see what these calls touch."""
    groups = groups_of([4500, 40, 1, 300, 9, 0, 50], device)
    values = torch.rand(4900, device=device)
    for limit in (3, 6000, 2**62):
        altered = groups._replace(**{field: getattr(groups, field).clone().random_(-9, limit)})
        for name in ("prod", "var", "argmax", "median", *loop.WITHIN):
            assert len(call(altered, name, values)) == (4900 if name in loop.WITHIN else 7)
        assert altered.sort_by(values.double()).ranks.shape == (4900,)
        assert altered.topk(values, 3).indices.max() < 4900
    falling = GroupBy.from_offsets(torch.tensor([9, -4, 2, 1], device=device), 5, check=False)
    assert falling.reduce(values[:5], "sum").shape == (3,)


def test_errors_name_their_cause(device):
    groups = groups_of([2, 1], device)
    values, ids = torch.ones(3, device=device), torch.tensor([0, 2, 1], device=device)
    for error, message, function in [
        (TypeError, "ids must hold integers", lambda: GroupBy.from_ids(values, 2)),
        (TypeError, "ids must be a Tensor", lambda: GroupBy.from_ids([0], 2)),
        (ValueError, "num_groups must not be negative", lambda: GroupBy.from_ids(ids, -1)),
        (ValueError, r"num_groups must .* below 2\^31", lambda: GroupBy.from_ids(ids, 2**31)),
        (IndexError, "ids holds 2", lambda: GroupBy.from_ids(ids, 0)),
        (ValueError, r"not fall.*offsets\[2\] is 1", lambda: GroupBy.from_offsets(ids, 3)),
        (ValueError, r"num_members=1.*\[1\] is 2", lambda: GroupBy.from_offsets(ids[:2], 1)),
        (ValueError, r"offsets\[0\] is -1", lambda: GroupBy.from_offsets(ids[:2] - 1, 1)),
        (ValueError, "offsets must be a vector", lambda: GroupBy.from_offsets(ids[:0], 1)),
        (TypeError, "offsets must hold integers", lambda: GroupBy.from_offsets(values, 1)),
        (TypeError, "'var' needs floating-point", lambda: groups.reduce(ids, "var")),
        (TypeError, "'softmax' needs floating-point", lambda: groups.softmax(ids)),
        (TypeError, "'median' needs values that", lambda: groups.reduce(1j * values, "median")),
        (TypeError, "'topk' needs values that", lambda: groups.topk(1j * values, 1)),
        (TypeError, "correction must be", lambda: groups.reduce(values, "var", correction="1")),
        (ValueError, "fill_value 0.5 does not", lambda: groups.reduce(ids, "max", fill_value=0.5)),
        (ValueError, "per_group must have .* 2 groups", lambda: groups.broadcast(values)),
        (ValueError, "each of 3 slices along dim 0", lambda: groups.cumsum(values[:2])),
        (IndexError, "Dimension out of range", lambda: groups.log_softmax(values, 1)),
        (ValueError, r"scores must be one .*\[3, 1\]", lambda: groups.sort_by(values[:, None])),
        (ValueError, "k must not be negative", lambda: groups.topk(values, -1)),
        (TypeError, "device must be a device", lambda: groups.to(torch.int32)),
    ]:
        with pytest.raises(error, match=message):
            function()


@pytest.mark.cuda
def test_a_graph_captures_them_all():
    ids = torch.zeros(5000, dtype=torch.int64, device="cuda")
    values = torch.zeros(5000, device="cuda")

    def everything():
        groups = GroupBy.from_ids(ids, 9, check=False).sort_by(values)
        results = [call(groups, name, values) for name in (*loop.REDUCTIONS, *loop.WITHIN)]
        results += [groups.reduce(values, "max", fill_value=2), groups.ranks, groups.indices]
        consecutive = GroupBy.from_offsets(groups.offsets, 5000, check=False)
        return [*results, *groups.topk(values, 3), consecutive.broadcast(results[0])]

    everything()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = everything()
    for groups in (2, 12):
        ids.random_(-1, groups)
        values.uniform_()
        graph.replay()
        torch.testing.assert_close(captured, everything(), rtol=0, atol=0)
