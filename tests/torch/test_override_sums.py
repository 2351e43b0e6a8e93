"""The override's sums over repeated indices: index_put_, embeddings and coalesce."""

import contextlib
import copy
from functools import partial

import inputs
import pytest
import torch
from support import EMULATED, FLOATS, PATHS, SCALES, forced, past_the_small_sort, run_script

import flaggems_cpp

native = pytest.mark.native
embedding_backward = torch.ops.aten.embedding_dense_backward


@pytest.fixture(autouse=True)
def _few_threads():
    """With many, the CPU passes narrow rows on."""
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(threads)


def floats_on(device):
    return FLOATS if device == "cuda" else [torch.bfloat16, *FLOATS[1:]]


@contextlib.contextmanager
def expecting(operator, verdict="served"):
    before = flaggems_cpp.info()["calls"][operator][verdict]
    with flaggems_cpp.enabled():
        yield
    assert flaggems_cpp.info()["calls"][operator][verdict] > before


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error), str(error)


def whole_numbers(device, dtype, *shape):
    """Their sums are exact in any order."""
    return torch.randint(-1, 2, shape, device=device).to(dtype)


def skewed(device, size, *shape):
    return (size ** torch.rand(shape, device=device)).long() - 1


# The table's shape, and for each dim the shape of its indices or None.
SUBSCRIPTS = {
    "scalars": ((70,), [(4500,)]),
    "rows": ((300, 8), [(50, 20)]),
    "odd_rows": ((5, 37), [(2500,)]),
    "long_rows": ((3, 2, 1030), [(70,)]),
    "huge_table": ((70_000, 8), [(90,)]),
    "one_row": ((1, 8), [(100,)]),
    "one_index": ((9, 8), [()]),
    "later_dim": ((3, 40, 4), [None, (500,)]),
    "last_dim": ((9, 40), [None, (500,)]),
    "two_dims": ((3, 7, 9, 3), [None, (30, 1), (20,)]),
    "four_dims": ((2, 3, 4, 5, 8), [(600,), (600,), (), (600,)]),
}


@native
@pytest.mark.parametrize("name", SUBSCRIPTS)
def test_index_put_gives_stocks_result(device, name):
    shape, index_shapes = SUBSCRIPTS[name]
    for k, (dtype, layout) in enumerate(zip(floats_on(device) * 2, inputs.LAYOUTS, strict=False)):
        indices = [
            None if own is None else torch.randint(-size, size, own, device=device)
            for size, own in zip(shape, index_shapes, strict=False)
        ]
        indices[-1] = indices[-1].int() if k % 2 else indices[-1]
        table = whole_numbers(device, dtype, 1 + torch.Size(shape).numel())[k % 2 :]
        table = table[: torch.Size(shape).numel()].view(shape)
        values = whole_numbers(device, dtype, *torch.ops.aten.index(table, indices).shape)
        values = inputs.laid_out(values, layout, 0)
        expected = torch.ops.aten.index_put(table, indices, values, True)
        short = device == "cpu" and name == "scalars"
        with (
            expecting("index_put", "passed_on" if short else "served"),
            forced(device, "auto", SCALES[k]),
        ):
            assert torch.ops.aten.index_put_(table, indices, values, True) is table
        assert torch.equal(table, expected)


@native
def test_values_broadcast_and_rows_without_an_index_keep_their_bits(device):
    ids = torch.tensor([2, 2, -4], device=device)
    for values in (torch.tensor(2.0), torch.full((3, 1), 2.0), torch.full((8,), 2.0)):
        table = torch.full((4, 8), -0.0, device=device)
        version = table._version
        with expecting("index_put"):
            table.index_put_((ids,), values.to(device), True)
        assert table.t().tolist() == [[2, 0, 4, 0]] * 8
        assert table[1::2].signbit().all()
        assert table._version == version + 1


@native
@pytest.mark.parametrize("padding", [-1, 0, 7])
@pytest.mark.parametrize("averages", [False, True])
def test_the_backward_of_an_embedding(device, padding, averages):
    for dtype, rows, width in zip(
        floats_on(device), (256, 9, 50_000, 40), (8, 3, 4, 1), strict=True
    ):
        ids = skewed(device, rows, 60, 70).t().to(torch.int32 if width == 3 else torch.int64)
        gradient = whole_numbers(device, dtype, width, 70, 60).permute(1, 2, 0)
        expected = embedding_backward(gradient.double(), ids, rows, padding, averages)
        with expecting("embedding_backward"):
            result = embedding_backward(gradient, ids, rows, padding, averages)
        assert result.is_contiguous()
        error = 30 * torch.finfo(dtype).eps * averages
        torch.testing.assert_close(result, expected.to(dtype), rtol=0, atol=error)


@pytest.mark.parametrize(
    ("rows", "width", "verdict"),
    [(100, 256, "served"), (100, 1024, "passed_on"), (10_000, 64, "passed_on")],
)
def test_the_cpu_leaves_an_embedding_to_stock_where_bytes_take_the_time(rows, width, verdict):
    ids, gradient = skewed("cpu", rows, 100), whole_numbers("cpu", torch.float32, 100, width)
    with expecting("embedding_backward", verdict):
        result = embedding_backward(gradient, ids, rows, -1, False)
    assert torch.equal(result, torch.zeros(rows, width).index_add_(0, ids, gradient))


@native
@pytest.mark.parametrize(
    ("sparse", "dense"),
    [
        ((50,), (8,)),
        ((9, 2**40), ()),
        ((3, 4, 5), (2, 3)),
        ((7,), (0,)),
        ((1, 2**31 - 1), ()),
        ((2**15, 2**16), ()),
        ((2, 3, 4, 5), ()),
        ((2, 3, 4, 5, 6), ()),
    ],
)
def test_coalesce(device, sparse, dense):
    for dtype, scale in zip(FLOATS, SCALES[::2], strict=True):
        indices = torch.stack([skewed(device, size, 3000) for size in sparse], 1).t()
        values = whole_numbers(device, dtype, 3000, *dense)
        tensor = torch.sparse_coo_tensor(indices, values, sparse + dense, check_invariants=True)
        expected = tensor.coalesce()
        with expecting("coalesce"), forced(device, "auto", scale):
            result = tensor.coalesce()
        assert (result.shape, result.dtype) == (expected.shape, dtype)
        assert (result.is_coalesced(), tensor.is_coalesced()) == (True, False)
        assert torch.equal(result.indices(), expected.indices())
        assert torch.equal(result.values(), expected.values())


@native
@pytest.mark.parametrize("scale", [0, 5])
@pytest.mark.parametrize("path", PATHS)
def test_coalesce_by_every_strategy(device, path, scale):
    """Its positions are too many for the radix sort."""
    indices = torch.stack([skewed(device, size, 2000) for size in (9, 40)])
    values = whole_numbers(device, torch.float32, 2000)
    tensor = torch.sparse_coo_tensor(indices, values, (9, 2**40), check_invariants=True)
    expected = tensor.coalesce()
    with expecting("coalesce"), forced(device, path, scale):
        result = tensor.coalesce()
    assert torch.equal(result.indices(), expected.indices())
    assert torch.equal(result.values(), expected.values())


@pytest.mark.parametrize("sparse", [(300,), (70_000, 9000), (2**20, 2**20)], ids=str)
def test_coalesce_of_many_entries(device, sparse):
    indices = torch.stack([skewed(device, size, 400_000) for size in sparse])
    values = whole_numbers(device, torch.float32, 400_000)
    tensor = torch.sparse_coo_tensor(indices, values, sparse, check_invariants=True)
    expected = tensor.coalesce()
    with expecting("coalesce"):
        result = tensor.coalesce()
    assert torch.equal(result.indices(), expected.indices())
    assert torch.equal(result.values(), expected.values())


@native
@pytest.mark.parametrize("outside", [-1, -2, 5, 2**40])
def test_coalesce_keeps_an_unchecked_index_that_is_outside(device, outside):
    indices = torch.tensor([[3, outside, 1, 3] * 500], device=device)
    values = torch.ones(2000, device=device)
    tensor = torch.sparse_coo_tensor(indices, values, (5,), check_invariants=False)
    with expecting("coalesce"), past_the_small_sort(device):
        result = tensor.coalesce()
    entries = list(zip(result.indices()[0].tolist(), result.values().tolist(), strict=True))
    assert entries == sorted([(1, 500), (3, 1000), (outside, 500)])


def sums_of(ids, values, rows):
    table = values.new_zeros(rows, values.size(1))
    sparse = torch.sparse_coo_tensor(ids[None], values, table.shape, check_invariants=False)
    return [
        table.index_put((ids,), values, True),
        embedding_backward(values, ids, rows, -1, False),
        sparse.coalesce().to_dense(),
    ]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_sums_repeat_and_are_as_accurate_as_stocks(device, dtype):
    ids, values = skewed(device, 300, 60_000), torch.randn(60_000, 16, device=device).to(dtype)
    exact, stock = sums_of(ids, values.double(), 300)[0], sums_of(ids, values, 300)
    with flaggems_cpp.enabled():
        ours = sums_of(ids, values, 300)
        torch.set_num_threads(1)
        torch.testing.assert_close(sums_of(ids, values, 300), ours, rtol=0, atol=0)
    for own, other in zip(ours, stock, strict=True):
        assert (own - exact).abs().mean() <= 1.15 * (other - exact).abs().mean()


def test_what_it_passes_on_behaves_as_before(device):
    table, ids = torch.zeros(4, 3, 2, device=device), torch.tensor([1, 1, 0], device=device)
    ones = torch.ones(3, 3, 2, device=device)
    calls = [
        lambda x: x.index_put_((ids[1:],), ones[1:]),
        lambda x: x.long().index_put_((ids,), ones.long(), True),
        lambda x: x.transpose(0, 1).index_put_((ids,), ones[0, 0], True),
        lambda x: x.index_put_((x[:, 0, 0] == 0,), ones[0], True),
        lambda x: torch.ops.aten.index_put_(x, [ids, None, ids], ones[..., 0], True),
        lambda x: x.index_put_((ids,), x[:3], True),
        lambda x: x.index_put_((ids,), ones[:2], True),
        lambda x: x.index_put_((ids,), ones.double(), True),
        lambda x: x.index_put_((ids, ids[:2]), ones[0, 0], True),
        lambda x: x.index_put_((ids,) * 4, ones[0, 0, 0], True),
        lambda x: x.index_put_((ids.float(),), ones, True),
        lambda x: x.index_put_((ids[:0],), ones[:0], True),
    ]
    if device == "cpu" and not EMULATED:
        calls += [lambda x, k=k: x.index_put_((ids * k,), ones, True) for k in (4, -5)]
    for call in calls:
        expected = outcome(partial(call, table.clone()))
        with expecting("index_put", "passed_on"):
            assert str(outcome(partial(call, table.clone()))) == str(expected)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "call",
    [
        "table.index_put_((ids,), values, True)",
        "torch.ops.aten.embedding_dense_backward(values, ids, 5, -1, True)",
    ],
)
def test_an_index_out_of_range_is_a_device_side_assertion(call):
    script = f"""
        import torch, flaggems_cpp
        flaggems_cpp.enable()
        table, values = torch.zeros(5, 2, device="cuda"), torch.zeros(5, 2, device="cuda")
        ids = torch.arange(1, 6, device="cuda")
        {call}
        print(flaggems_cpp.info()["calls_served"], flush=True)
        torch.cuda.synchronize()
    """
    result = run_script(script, check=False)
    assert result.stdout.startswith("1")
    assert "device-side assert" in result.stderr
    assert "index out of bounds" in result.stdout + result.stderr


@pytest.mark.cuda
def test_a_deterministic_index_add_is_served_and_nothing_waits():
    ids, values = skewed("cuda", 50, 9000), whole_numbers("cuda", torch.float32, 4, 9000)
    table = torch.zeros(4, 50, device="cuda")
    expected = table.index_add(1, ids, values, alpha=2)
    try:
        torch.use_deterministic_algorithms(True)
        torch.cuda.set_sync_debug_mode("error")
        with expecting("index_put"), expecting("embedding_backward"):
            result = table.index_add(1, ids, values, alpha=2)
            embedding_backward(values.t(), ids, 50, -1, False)
    finally:
        torch.cuda.set_sync_debug_mode("default")
        torch.use_deterministic_algorithms(False)
    assert torch.equal(result, expected)


@pytest.mark.parametrize(
    "name", ["index_put", "index_add", "__getitem__", "nn.functional.embedding"]
)
def test_pytorchs_own_samples(device, name):
    pytest.importorskip("expecttest", reason="PyTorch's OpInfo samples need expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    op = next(op for op in op_db if op.name == name)

    def with_gradient(sample):
        x = sample.input.detach().clone().requires_grad_(sample.input.requires_grad)
        result = op(x, *sample.args, **sample.kwargs)
        return result, torch.autograd.grad(result.sum(), x) if x.requires_grad else ()

    before = flaggems_cpp.info()["calls"]
    for dtype in {*FLOATS, torch.int64} & set(op.supported_dtypes(device)):
        for sample in op.sample_inputs(device, dtype, requires_grad=dtype in FLOATS):
            expected = with_gradient(sample)
            with flaggems_cpp.enabled():
                error = 40 * torch.finfo(dtype).eps if dtype in FLOATS else 0
                torch.testing.assert_close(with_gradient(sample), expected, rtol=error, atol=error)
    for error in op.error_inputs(device) if op.error_inputs_func else []:
        with flaggems_cpp.enabled(), pytest.raises(error.error_type, match=error.error_regex):
            with_gradient(error.sample_input)
    assert name == "index_add" or flaggems_cpp.info()["calls"] != before


class Model(torch.nn.Module):
    def __init__(self, sparse=False):
        super().__init__()
        self.words = torch.nn.Embedding(500, 16, padding_idx=3, sparse=sparse)
        self.biases = torch.nn.Parameter(torch.zeros(500, 16))

    def forward(self, ids, targets):
        return ((self.words(ids) + self.biases[ids]).tanh() - targets).square().mean()


def train(model, batches, mode):
    model, (ids, targets) = copy.deepcopy(model), (part.clone() for part in batches[0])
    forward = torch.compile(model, backend="aot_eager") if mode == "compiled" else model
    if mode == "sparse":
        optimiser = torch.optim.SparseAdam(model.words.parameters(), 0.1)
    else:
        optimiser = torch.optim.SGD(model.parameters(), 50)
    loss = targets.new_zeros(())

    def step():
        optimiser.zero_grad()
        with torch.autocast(ids.device.type, enabled=mode == "autocast"):
            own = forward(ids, targets)
        own.backward()
        optimiser.step()
        loss.copy_(own.detach())

    if mode == "graph":
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            stream.wait_stream(torch.cuda.default_stream())
            step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            step()
        step = graph.replay
    losses = []
    for batch in batches:
        ids.copy_(batch[0])
        targets.copy_(batch[1])
        step()
        losses.append(loss.item())
    return losses, model.words.weight.detach(), model.biases.detach()


@pytest.mark.parametrize("mode", ["eager", "autocast", "sparse", "compiled", "graph"])
def test_a_model_follows_stocks_loss_and_repeats_bit_for_bit(device, mode):
    if mode == "graph" and device == "cpu":
        pytest.skip("graphs are CUDA's")
    model = Model(mode == "sparse").to(device)
    all_ids = skewed(device, 500, 6, 64, 80)
    batches = [(ids, (ids[..., None] * torch.arange(16, device=device)).sin()) for ids in all_ids]
    stock = train(model, batches, mode)
    with (
        expecting("index_put"),
        expecting("coalesce" if mode == "sparse" else "embedding_backward"),
    ):
        first, second = train(model, batches, mode), train(model, batches, mode)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first[0], stock[0], rtol=1e-4, atol=0)
    assert stock[0][-1] < stock[0][0]
