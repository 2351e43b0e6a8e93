"""Index: against a dict, its errors, its saved state, and beside threads, streams and graphs."""

import copy
import gc
import io
import math
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import inputs
import numpy as np
import oracle
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support import DTYPES, ROOT, run_script

import flaggems_cpp
from flaggems_cpp import Index
from flaggems_cpp._tuning import tuned

NAN = math.nan
ROWS = st.lists(st.tuples(*[st.sampled_from([0.0, -0.0, 1.0, 2.0, 3.0, NAN])] * 3), max_size=20)


def pairs(begin, end, device):
    return torch.arange(2 * begin, 2 * end, device=device).view(-1, 2)


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return file


@pytest.mark.native
@pytest.mark.parametrize("equal_nan", [False, True])
@pytest.mark.parametrize(("repeats", "hash_mask"), [(1, -1), (1, 0), (11, 1 << 63 >> 1)])
def test_it_acts_as_a_dict(device, equal_nan, repeats, hash_mask):
    def tensor(rows):
        return torch.tensor(rows, device=device).view(-1, 3).repeat(1, repeats)

    def key(row):
        if NAN in row and not equal_nan:
            return object()
        return tuple(None if value is NAN else value for value in row)

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.index = Index(tensor([]), equal_nan=equal_nan)
            self.model = {}

        @rule(rows=ROWS)
        def add(self, rows):
            ids = [self.model.setdefault(key(row), (len(self.model), row))[0] for row in rows]
            assert self.index.add(tensor(rows)).tolist() == ids

        @rule(rows=ROWS)
        def find(self, rows):
            ids = [self.model.get(key(row), [-1])[0] for row in rows]
            assert self.index.find(tensor(rows)).tolist() == ids
            assert self.index.contains(tensor(rows)).tolist() == [i >= 0 for i in ids]

        @rule()
        def restart(self):
            self.index = Index.from_state_dict(torch.load(saved(self.index.state_dict())))

        @invariant()
        def holds_the_first_occurrences(self):
            assert len(self.index) == len(self.model)
            expected = tensor([row for _, row in self.model.values()])
            assert torch.equal(oracle.bits(self.index.values), oracle.bits(expected))

    with tuned(device, hash_mask=hash_mask):
        run_state_machine_as_test(
            Machine, settings=settings(max_examples=6, stateful_step_count=25)
        )


@pytest.mark.native
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (3,), (2, 35)])
def test_batches_give_what_unique_all_gives(device, dtype, shape):
    rng = np.random.default_rng(0)
    x = inputs.tensor(rng, dtype, (600, *shape), 0, "skewed", 0.01).to(device)
    index = Index(x[:0])
    ids = [
        index.add(inputs.laid_out(batch, layout, 0))
        for batch, layout in zip(x.split(120), inputs.LAYOUTS[:5], strict=True)
    ]
    expected = oracle.grouping(x, 0, False)
    oracle.assert_groups(x, 0, expected, index.values, inverse=torch.cat(ids))
    loaded = Index.from_state_dict(torch.load(saved(index.state_dict()), weights_only=True))
    oracle.assert_groups(x, 0, expected, loaded.values)


def test_many_batches(device):
    x = torch.randint(700, (400_000, 2), device=device)
    index = Index(x[:0])
    ids = torch.cat([index.add(batch) for batch in x.split(30_000)])
    expected = flaggems_cpp.unique_all(x, 0, sorted=False)
    assert torch.equal(ids, expected.inverse_indices)
    assert torch.equal(index.find(x), ids)
    assert torch.equal(index.values, expected.values)


def test_queries_have_any_leading_dims(device):
    x = pairs(0, 6, device)
    index = Index(x[:4])
    assert index.find(x[2]).tolist() == 2
    assert index.find(x.view(2, 3, 2).transpose(0, 1)).tolist() == [[0, 3], [1, -1], [2, -1]]
    assert index.find(x[:0].view(3, 0, 2)).shape == (3, 0)
    assert Index(x[:, 0]).find(x[:2]).tolist() == [[0, -1], [1, -1]]


@pytest.mark.native
def test_slices_without_elements_are_all_equal(device):
    x = torch.empty(3, 2, 0, device=device)
    index = Index(x[:0])
    assert index.find(x).tolist() == [-1] * 3
    assert index.add(x).tolist() == index.find(x).tolist() == [0] * 3
    assert index.values.shape == (1, 2, 0)


def test_conjugate_views_and_gradients(device):
    x = torch.tensor([1 + 2j, 1 - 2j], device=device, requires_grad=True)
    index = Index(x[:1].conj())
    assert index.find(x).tolist() == [-1, 0]
    assert index.add(x.conj()).tolist() == [0, 1]
    assert not index.values.requires_grad


def test_it_outlives_inference_mode(device):
    with torch.inference_mode():
        index = Index(pairs(0, 2, device))
    assert index.add(pairs(1, 3, device)).tolist() == [1, 2]


def test_it_owns_its_data(device):
    x = pairs(0, 5, device)
    index = Index(x)
    for tensor in (x, index.values, index.state_dict()["values"]):
        tensor.zero_()
    assert index.find(pairs(0, 5, device)).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("method", ["add", "find", "contains"])
def test_a_mismatch_names_both_sides(device, method):
    x = pairs(0, 3, device)
    index = Index(x)
    call = getattr(index, method)
    with pytest.raises(ValueError, match=r"slice shape, \[2\], but got shape \[2, 3\]"):
        call(x.t().int())
    with pytest.raises(ValueError, match=r"slice shape, \[2\], but got shape \[2, 3\]"):
        call(x.t())
    with pytest.raises(ValueError, match=r"slice shape, \[2\], but got shape \[\]"):
        call(x[0, 0])
    with pytest.raises(TypeError, match="must be a Tensor or a tuple of them, but got list"):
        call([[0, 1]])
    with pytest.raises(RuntimeError, match=r"2\^31"):
        call(x[:1].expand(2**31, 2))
    if device == "cuda":
        with pytest.raises(ValueError, match="device, cuda:0, but got cpu"):
            call(x.cpu())
    assert torch.equal(index.values, x)


def test_what_cannot_be_an_index():
    with pytest.raises(ValueError, match="0-dim"):
        Index(torch.tensor(1))
    with pytest.raises(NotImplementedError, match="Float8_e4m3fnuz"):
        Index(torch.zeros(1, dtype=torch.float8_e4m3fnuz))


def test_running_out_of_memory_changes_nothing(device):
    """The slices are expanded, so they take no memory until they are stored."""
    script = """
        import resource, torch, flaggems_cpp
        x = torch.arange(3.0, device="DEVICE")[:, None].expand(3, 2**16)
        index = flaggems_cpp.Index(x[:2])
        many = torch.arange(2.0**14, device="DEVICE")[:, None].expand(-1, 2**16)
        if x.is_cuda:
            torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
        else:
            pages = int(open("/proc/self/statm").read().split()[0])
            resource.setrlimit(resource.RLIMIT_AS, (4096 * pages + 2**27, -1))
            many = many[:2**10]
        try:
            index.add(many)
        except torch.OutOfMemoryError:
            print(len(index), index.find(x).tolist(), index.add(x).tolist())
    """
    assert run_script(script.replace("DEVICE", device)).stdout == "2 [0, 1, -1] [0, 1, 2]\n"


@pytest.mark.cuda
@pytest.mark.huge
def test_the_limit_changes_nothing():
    x = torch.arange(10.0, device="cuda")
    index = Index(x)
    with pytest.raises(RuntimeError, match=r"2\^31 .* from 10 to 2147483648"):
        index.add(torch.tensor(NAN, device="cuda").expand(2**31 - 10))
    assert index.add(x + 1).tolist() == list(range(1, 11))


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda index: pickle.loads(pickle.dumps(index))]
)
def test_copies_are_independent(device, duplicate):
    x = torch.tensor([NAN, 1, 2], device=device)
    index = Index(x[:2], equal_nan=True)
    other = duplicate(index)
    assert other.add(x).tolist() == [0, 1, 2]
    assert index.find(x).tolist() == [0, 1, -1]


def test_moving(device):
    index = Index(pairs(0, 3, "cpu")).to(device)
    assert index.to(device) is index
    assert index.find(pairs(2, 4, device)).tolist() == [2, -1]
    state = torch.load(saved(index.state_dict()), map_location="cpu")
    for back in (index.to("cpu"), Index.from_state_dict(state)):
        assert back.find(pairs(2, 4, "cpu")).tolist() == [2, -1]


def test_format_1_opens(device):
    state = torch.load(ROOT / "tests" / "stored" / "index-1.pt", device, weights_only=True)
    index = Index.from_state_dict(state)
    x = torch.tensor([[5, 1], [NAN, 2], [-0.0, 3], [NAN, 2]], device=device)
    assert torch.equal(oracle.bits(index.values), oracle.bits(x))
    assert index.find(x).tolist() == [0, -1, 2, -1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3, "values": None}, "format 3, which is newer"),
        ({"format": 0}, "damaged: there is no format 0"),
        ({"format": "1"}, "damaged: 'format' is of type str"),
        ({"values": [1, 2, 3]}, "damaged: 'values' is of type list"),
        ({"values": torch.arange(2)}, "damaged: it should hold 3 slices"),
        ({"values": torch.tensor(3)}, "damaged: it should hold 3 slices"),
        ({"values": torch.arange(3).to_sparse()}, "damaged: 'values' is not a dense"),
        (
            {"values": torch.nested.nested_tensor([torch.ones(1)] * 3, layout=torch.jagged)},
            "damaged: 'values' is not a dense",
        ),
        ({"values": torch.tensor([1, 2, 1])}, "damaged: only 2 of its 3 slices are distinct"),
        *(
            ({key: None}, f"damaged: it has no '{key}'")
            for key in ("format", "values", "equal_nan")
        ),
    ],
)
def test_bad_state_says_so(change, message):
    state = Index(torch.arange(3)).state_dict() | change
    state = {key: value for key, value in state.items() if value is not None}
    index = Index(torch.tensor([7, 8]))
    for load in (Index.from_state_dict, index.__setstate__):
        with pytest.raises(ValueError, match=message):
            load(state)
    assert index.values.tolist() == [7, 8]


def test_threads_find_while_others_add(device):
    x = pairs(0, 60_000, device)
    index = Index(x[:100])

    def work(task):
        with torch.cuda.stream(torch.cuda.Stream() if x.is_cuda else None):
            if task % 2 == 0:
                batch = x[1000 * task : 1000 * task + 3000]
                ids = index.add(batch)
            else:
                ids = index.find(x)
                batch, ids = x[ids >= 0], ids[ids >= 0]
            return len(ids) >= 100 and torch.equal(index.values[ids], batch)

    torch.get_device_module(device).synchronize()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(60)))
    assert len(index) == len(x)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_it_compiles_whole_and_sees_later_slices(device, backend):
    index = Index(pairs(0, 2, device))

    def step(x):
        return index.find(x[None]) + 1, index.add(x), index.contains(x), index.values.sum()

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend=backend)
    for k in (1, 2, 3):
        results = [result.tolist() for result in compiled(pairs(k, k + 2, device))]
        assert results == [[[k + 1, 0]], [k, k + 1], [True, True], sum(range(2 * k + 4))]
    assert len(index) == 5


def test_an_exported_program_needs_its_index():
    class Finder(torch.nn.Module):
        def forward(self, x):
            return self.index.find(x)

    finder = Finder()
    finder.index = Index(pairs(0, 2, "cpu"))
    file = io.BytesIO()
    torch.export.save(torch.export.export(finder, (pairs(0, 2, "cpu"),)), file)
    program = torch.export.load(file).module()
    assert program(pairs(1, 3, "cpu")).tolist() == [1, -1]
    lost = torch.ops.flaggems_cpp._index_new(pairs(0, 0, "cpu"), False).clone()
    with pytest.raises(RuntimeError, match="Index that does not exist in this process"):
        torch.ops.flaggems_cpp._index_find(lost, pairs(0, 1, "cpu"), 1)


@pytest.mark.cuda
def test_find_never_waits_and_a_graph_outlives_growth():
    x = pairs(0, 100_000, "cuda")
    index = Index(x[:1000])
    index.add(x[:1001])  # Now it has room for more.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ids = index.find(x)
        with pytest.raises(RuntimeError, match=r"Index.add waits for the GPU"):
            index.add(x)
    index.add(x[:1500])
    index.add(x)
    torch.cuda.empty_cache()
    litter = [torch.full((size,), 7, device="cuda") for size in (3000, 4000) * 50]
    graph.replay()
    assert ids.tolist() == [*range(1001), *[-1] * (len(x) - 1001)]
    del litter


@pytest.mark.cuda
def test_a_graph_keeps_what_it_captured_for_as_long_as_it_lives():
    x = pairs(0, 1_000_000, "cuda")
    gc.collect()
    before = torch.cuda.memory_allocated()
    index, graph = Index(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ids = index.find(x)
    del index
    gc.collect()
    litter = [torch.full((size,), 7, device="cuda") for size in (1_500_000, 2_000_000) * 9]
    graph.replay()
    assert torch.equal(ids, torch.arange(len(x), device="cuda"))
    del litter, ids, graph
    torch.cuda.synchronize()
    for _ in range(500):  # CUDA reports the graph's end from a thread of its own.
        Index(x[:0])
        if torch.cuda.memory_allocated() - before < 1 << 20:
            return
        time.sleep(0.01)
    pytest.fail("the index's memory was never freed")


@pytest.mark.cuda
def test_reduce_overhead_sees_later_slices():
    x = pairs(0, 6, "cuda")
    index = Index(x[:0])
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x: index.find(x + 0) + 1, fullgraph=True, mode="reduce-overhead"
    )
    for k in range(6):
        assert compiled(x).tolist() == [*range(1, k + 1), *[0] * (6 - k)]
        index.add(x[k : k + 1])


@pytest.mark.cuda
def test_it_grows_while_a_find_is_queued_on_another_stream():
    x = pairs(0, 200_000, "cuda")
    index = Index(x[:1000])
    other = torch.cuda.Stream()
    other.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(other):
        torch.cuda._sleep(400_000_000)
        ids = index.find(x)
    index.add(x)
    litter = [torch.full((size,), 7, device="cuda") for size in (1500, 2000) * 50]
    with torch.cuda.stream(torch.cuda.Stream()):
        assert index.find(x).tolist() == list(range(len(x)))
    other.synchronize()
    assert ids.tolist() == [*range(1000), *[-1] * (len(x) - 1000)]
    del litter


@pytest.mark.cuda
def test_its_memory_is_bounded_and_comes_back():
    x = pairs(0, 1_000_000, "cuda")
    gc.collect()  # Or an earlier test's tensors may be freed meanwhile.
    before = torch.cuda.memory_allocated()
    index = Index(x[:0])
    for batch in x.split(70_001):
        index.add(batch)
        assert torch.cuda.memory_allocated() - before <= len(index) * (2 * 16 + 64)
    del index
    assert torch.cuda.memory_allocated() == before
