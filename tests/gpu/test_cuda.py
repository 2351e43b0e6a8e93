"""Streams, graphs, memory and allocators."""

import contextlib
import gc
import resource
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import inputs
import numpy as np
import oracle
import pytest
import torch
from support import ROOT, run_python, run_script, strategies_used, unique_dim

import flaggems_cpp

pytestmark = pytest.mark.cuda


def assert_same(actual, expected):
    for own, other in zip(actual, expected, strict=True):
        assert own.shape == other.shape
        assert torch.equal(oracle.bits(own), oracle.bits(other))


@contextlib.contextmanager
def memory_limit(spare_bytes):
    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + spare_bytes) / total)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("pattern", inputs.PATTERNS)
@pytest.mark.parametrize(
    ("dtype", "shape", "dim"),
    [
        (torch.int32, (2, 2_500_000), 1),
        (torch.float32, (700_000, 4), 0),
        (torch.int64, (250_000, 1), 0),
        (torch.float64, (130_000, 3), 0),
        (torch.int16, (9000, 520), 0),
    ],
)
def test_large_inputs_match_the_oracle(pattern, dtype, shape, dim):
    x = inputs.tensor(np.random.default_rng(0), dtype, shape, dim, pattern, 1e-5).cuda()
    for sort in (False, True):
        indices, inverse, counts, order = oracle.sorted_grouping(x, dim, sort)
        expected = (x.index_select(dim, indices), indices, inverse, counts)
        assert_same(flaggems_cpp.unique_all(x, dim, sorted=sort), expected)
        assert_same(flaggems_cpp.unique_padded(x, len(counts), dim, sorted=sort)[:4], expected)
        offsets = torch.cat([counts[:1] * 0, counts.cumsum(0)])
        groups = flaggems_cpp.group_by(x, dim, sorted=sort)
        assert_same(groups, (expected[0], inverse, order, offsets))


# The last two lie on either side of the change to two passes, where scratch is nearest its limit.
@pytest.mark.parametrize("count", [6_000_000, 41_900_000, 42_000_000])
@pytest.mark.parametrize(
    ("dtype", "length"), [(torch.int32, 1), (torch.int64, 2), (torch.float32, 3), (torch.int32, 4)]
)
@pytest.mark.parametrize("copies", [1, 3])
def test_millions_of_slices_match_stock_within_the_scratch_limit(count, dtype, length, copies):
    torch.manual_seed(0)
    rows = (torch.randn(count // copies, length, device="cuda") * 1e8).to(dtype)
    x = rows[torch.randint(len(rows), (count,), device="cuda")]
    values, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True, dim=0)
    assert_same(unique_dim(x, 0, True, True, True), (values, inverse, counts))
    torch.cuda.reset_peak_memory_stats()
    groups = flaggems_cpp.group_by(x, 0)
    scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert scratch <= 48 * count + (64 << 20)
    assert_same(groups[:3], (values, inverse, inverse.argsort(stable=True)))


@pytest.mark.parametrize("shape", [(100, 2), (50_000, 3), (300_000, 5), (3000, 700), (8, 100_000)])
def test_static_shapes_never_wait_and_replay_in_a_graph(shape):
    rng = np.random.default_rng(0)
    x = torch.zeros(shape, device="cuda")

    def call(x):
        return (
            *flaggems_cpp.unique_padded(x, shape[0] // 2, 0, fill_value=-1),
            *flaggems_cpp.unique_padded(x, shape[0], 0, sorted=False),
            flaggems_cpp.index_of(x, x[::2]),
            flaggems_cpp.isin(x, x[:5]),
            torch.isin(x, x[0, :2]),
            torch.isin(x, x[::2]),
        )

    flaggems_cpp.enable()
    torch.cuda.set_sync_debug_mode("error")
    try:
        call(x)
        with pytest.raises(RuntimeError, match="synchronizing"):
            flaggems_cpp.unique(x, dim=0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = call(x)
    for pattern in ("random", "equal", "prefix", "small", "skewed"):
        data = inputs.tensor(rng, torch.float32, shape, 0, pattern, 1e-4)
        x.copy_(data)
        graph.replay()
        assert_same(outputs, call(data))


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize(
    "call", [flaggems_cpp.unique, flaggems_cpp.group_by, lambda x: x.unique(dim=0), torch.unique]
)
def test_capturing_a_waiting_function_points_to_unique_padded(call):
    x = torch.ones(4, 2, device="cuda")
    flaggems_cpp.enable()
    with (
        pytest.raises(RuntimeError, match="unique_padded"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        call(x)
    assert flaggems_cpp.unique(x).tolist() == [1]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.unique(x, dim=0),
        torch.unique,
        torch.unique_consecutive,
        lambda x: torch.isin(x, x[:3]),
        lambda x: torch.isin(x + 20, x),
    ],
)
def test_input_made_on_a_side_stream_is_read_in_order(call):
    x = torch.zeros(100_000, 2, dtype=torch.int64, device="cuda")
    source = torch.randint(50, x.shape, device="cuda")
    expected = call(source)
    flaggems_cpp.enable()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
        torch.cuda._sleep(100_000_000)
        x.copy_(source)
        assert torch.equal(call(x), expected)


def test_threads_on_their_own_streams_beside_a_toggler_and_a_matrix_product():
    cases = [torch.randint(40, (10 * 4**k, 3), device="cuda").float() for k in range(8)]
    expected = [torch.unique(x, True, True, True, 0) for x in cases]
    flat = [torch.unique(x.long(), True, True, True) for x in cases]
    matrix = torch.randn(4096, 4096, device="cuda")
    flaggems_cpp.enable()
    torch.cuda.synchronize()
    done = threading.Event()

    def work(k):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(40):
                for result in (
                    torch.unique(cases[k], True, True, True, 0),
                    unique_dim(cases[k], 0, True, True, True),
                ):
                    assert all(map(torch.equal, result, expected[k]))
                assert all(map(torch.equal, cases[k].long().unique(True, True, True), flat[k]))

    def toggle():
        while not done.wait(1e-4):
            flaggems_cpp.disable() if flaggems_cpp.is_enabled() else flaggems_cpp.enable()

    def compete():
        with torch.cuda.stream(torch.cuda.Stream()):
            while not done.is_set():
                (matrix @ matrix).sum().item()

    with ThreadPoolExecutor(10) as pool:
        others = [pool.submit(toggle), pool.submit(compete)]
        try:
            list(pool.map(work, range(8)))
        finally:
            done.set()
        for other in others:
            other.result()


@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("high", [30, 2**30])
def test_what_stock_can_hold_succeeds_by_the_lean_strategy(extras, high):
    x = torch.randint(high, (20_000_000, 2), dtype=torch.int32, device="cuda")
    gc.collect()  # Or an earlier test's tensors may be freed meanwhile.
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    expected = torch.ops.aten.unique_dim(x, 0, True, extras, extras)
    stocks_peak = torch.cuda.max_memory_allocated() - before
    results = []
    with memory_limit(stocks_peak + (20 << 20)):
        used = strategies_used(lambda: results.extend(unique_dim(x, 0, True, extras, extras)))
    assert used[-1] == "lean"
    assert all(map(torch.equal, results, expected))


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.bfloat16, torch.int32, torch.int64]
)
@pytest.mark.parametrize(
    "call",
    [
        lambda x: [x.unique()],
        lambda x: x.unique(True, True, True),
        lambda x: [x.unique_consecutive()],
        lambda x: x.unique_consecutive(True, True),
        lambda x: [torch.isin(x.int(), x[:100_000].int())],
    ],
)
def test_flat_calls_succeed_in_the_memory_that_stock_needs(call, dtype):
    x = torch.randint(2**30, (20_000_000,), device="cuda").to(dtype)
    gc.collect()  # Or an earlier test's tensors may be freed meanwhile.
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    expected = call(x)
    stocks_peak = torch.cuda.max_memory_allocated() - before
    with memory_limit(stocks_peak + (64 << 20)), flaggems_cpp.enabled():
        results = call(x)
    assert all(map(torch.equal, results, expected))


@pytest.mark.parametrize("sort", [False, True])
def test_group_by_falls_back_to_the_lean_strategy(sort):
    x = torch.randint(30, (20_000_000, 2), dtype=torch.int32, device="cuda")
    expected, results = flaggems_cpp.group_by(x, sorted=sort), []
    with memory_limit(48 * len(x)):
        used = strategies_used(lambda: results.extend(flaggems_cpp.group_by(x, sorted=sort)))
    assert used[-1] == "lean"
    assert all(map(torch.equal, results, expected))


def test_when_nothing_fits_the_error_is_out_of_memory_and_nothing_leaks():
    x = torch.randint(3, (50_000_000, 2), device="cuda")
    with memory_limit(64 << 20):
        before = torch.cuda.memory_allocated()
        for call in (lambda: unique_dim(x, 0), lambda: flaggems_cpp.isin(x, x)):
            with pytest.raises(torch.OutOfMemoryError):
                call()
            assert torch.cuda.memory_allocated() == before
        assert len(unique_dim(x[:9000], 0)[0]) == 9


def test_ten_thousand_calls_leave_memory_flat():
    x = torch.randint(30, (5000, 2), device="cuda")

    flaggems_cpp.enable()

    def memory_after(calls):
        for _ in range(calls):
            flaggems_cpp.unique_all(x, 0)
            torch.isin(x, x.unique())
        with open("/proc/self/statm") as pages:  # Resident memory includes the pinned.
            return torch.cuda.memory_reserved(), int(
                pages.read().split()[1]
            ) * resource.getpagesize()

    (device_before, host_before), (device_after, host_after) = (
        memory_after(1000),
        memory_after(10_000),
    )
    assert device_after == device_before
    assert host_after - host_before < 256 << 10


@pytest.mark.parametrize("setting", ["backend:cudaMallocAsync", "expandable_segments:True"])
def test_other_allocators(setting):
    script = ROOT / "tests/support/differential.py"
    run_python(script, "--cases", 40, "--devices", "cuda", PYTORCH_CUDA_ALLOC_CONF=setting)


def test_a_pluggable_allocator(tmp_path):
    (tmp_path / "allocator.cpp").write_text("""
        #include <cuda_runtime_api.h>
        extern "C" void* take(size_t bytes, int, cudaStream_t stream) {
          void* memory = nullptr;
          cudaMallocAsync(&memory, bytes, stream);
          return memory;
        }
        extern "C" void give(void* memory, size_t, int, cudaStream_t stream) {
          cudaFreeAsync(memory, stream);
        }
    """)
    subprocess.run(
        ["nvcc", "-shared", "-Xcompiler=-fPIC", "allocator.cpp"], cwd=tmp_path, check=True
    )
    run_script(f"""
        import torch, flaggems_cpp
        memory = torch.cuda.memory
        allocator = memory.CUDAPluggableAllocator("{tmp_path}/a.out", "take", "give")
        memory.change_current_allocator(allocator)
        for count in (100, 500_000):
            x = torch.randint(30, (count, 3), device="cuda")
            values, _, inverse, _ = flaggems_cpp.unique_all(x, 0)
            assert torch.equal(values, torch.unique(x, dim=0))
            assert torch.equal(flaggems_cpp.index_of(x, values), inverse)
    """)


def test_a_long_wait_sleeps_if_the_program_asks_for_that():
    run_script("""
        import ctypes, time, torch, flaggems_cpp
        BLOCKING_SYNC = 4
        driver = ctypes.CDLL("libcuda.so.1")
        assert driver.cuInit(0) == driver.cuDevicePrimaryCtxSetFlags_v2(0, BLOCKING_SYNC) == 0
        for count in (100, 500_000):
            x = torch.randint(30, (count, 3), device="cuda")
            flaggems_cpp.unique(x, dim=0)
            torch.cuda._sleep(1_000_000_000)
            wall, busy = time.perf_counter(), time.thread_time()
            flaggems_cpp.unique(x, dim=0)
            assert time.thread_time() - busy < (time.perf_counter() - wall) / 4
    """)


def test_waiting_operators_stay_out_of_compiled_cuda_graphs():
    def call(x):
        labels = flaggems_cpp.merge_groups(x.t() + 0, 9)
        one = flaggems_cpp.unique(x[:1] + 1, dim=0)
        padded = flaggems_cpp.unique_padded(x + 2, 5, 0).values
        return labels * 2, one * 2, flaggems_cpp.unique_all(x, 0).counts, padded * 2

    compiled = torch.compile(call, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x = torch.randint(9, (12, 2), device="cuda")
        assert_same(compiled(x), call(x))


@pytest.mark.skipif(
    any(name.startswith("sm_") for name in flaggems_cpp.info()["architectures"]),
    reason="needs a build with nothing but PTX",
)
def test_a_gpu_that_the_build_has_no_code_for_is_left_to_stock():
    run_script(
        """
        import pytest, torch, flaggems_cpp
        flaggems_cpp.enable()
        x = torch.ones(3, 2, device="cuda")
        assert torch.unique(x, dim=0).tolist() == [[1, 1]]
        info = flaggems_cpp.info()
        assert info["calls_served"] == 0 and "TORCH_CUDA_ARCH_LIST" in info["unusable"]["cuda:0"]
        with pytest.raises(NotImplementedError, match="TORCH_CUDA_ARCH_LIST"):
            flaggems_cpp.unique(x)
        """,
        CUDA_DISABLE_PTX_JIT="1",
        CUDA_CACHE_DISABLE="1",
    )


def test_the_profiler_names_the_kernels_and_the_strategy():
    x = torch.randint(1 << 20, (500_000, 2), device="cuda")
    with torch.profiler.profile(acc_events=True) as profile:
        unique_dim(x, 0, True, True)
        torch.cuda.synchronize()
    names = " ".join(event.name for event in profile.events())
    for name in ("flaggems_cpp::packed", "::Partition<", "::RankGroups<", "::BringBack<"):
        assert name in names


@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.parametrize(
    ("dtype", "count"), [(torch.float32, 70_001), (torch.float64, 5000), (torch.int8, 40_003)]
)
def test_columns_are_compared_by_rows_only_if_many_repeat(dtype, count, repeats):
    x = torch.randint(100, (1100, count // 2), device="cuda").to(dtype)
    x = x[:, torch.randint(count // 2, (count,), device="cuda")]
    x[-1, ::97] = -1
    if not repeats:
        x[200] = torch.randint(100, (count,))
    with torch.profiler.profile(acc_events=True) as profile:
        result = flaggems_cpp.unique_all(x, 1)
        torch.cuda.synchronize()
    assert any("::CompareColumns<" in event.name for event in profile.events()) == repeats
    indices, inverse, counts, _ = oracle.sorted_grouping(x, 1)
    assert_same(result, (x[:, indices], indices, inverse, counts))


def test_deterministic_mode():
    x = torch.randint(5, (9000, 3), device="cuda").float().requires_grad_()
    torch.use_deterministic_algorithms(True)
    try:
        result = flaggems_cpp.unique_all(x, 0)
        result.values.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    oracle.assert_groups(x, 0, oracle.grouping(x, 0), *result)


@pytest.mark.huge
@pytest.mark.parametrize("dim", [0, 1])
def test_more_than_2_to_the_32_elements(dim):
    base = torch.randint(256, (50_000, 44_001), dtype=torch.uint8, device="cuda")
    base[:, :3] = torch.arange(50_000, device="cuda")[:, None] >> torch.tensor(
        [16, 8, 0], device="cuda"
    )
    picks = torch.randperm(100_000, device="cuda") % 50_000
    x = base[picks].movedim(0, dim).contiguous()
    values, inverse, counts = unique_dim(x, dim, True, True, True)
    assert x.numel() > 2**32
    assert torch.equal(inverse, picks)
    assert torch.equal(values, base.movedim(0, dim))
    assert (counts == 2).all()


@pytest.mark.huge
def test_a_billion_slices():
    count, groups = 1_000_000_000, 400_000_009
    ids = torch.arange(count, device="cuda").mul_(7919).remainder_(groups).int()
    x = torch.stack([ids >> 15, (ids & 32767) * 1001], 1)
    values, indices, inverse, counts = flaggems_cpp.unique_all(x, 0)
    assert torch.equal(inverse.int(), ids)
    assert torch.equal(indices[ids[:groups].long()], torch.arange(groups, device="cuda"))
    assert torch.equal(values, x[indices])
    assert torch.equal(counts, 2 + (indices < count - 2 * groups))


@pytest.mark.huge
def test_slices_longer_than_2_to_the_32_bytes():
    x = torch.zeros(4, 2**32 + 48, dtype=torch.uint8, device="cuda")
    x[0, -1], x[2, -1], x[3, 2**29 + 5] = 2, 2, 1
    values, indices, inverse, _ = flaggems_cpp.unique_all(x, 0)
    assert (indices.tolist(), inverse.tolist()) == ([1, 0, 3], [1, 0, 1, 2])
    assert all(torch.equal(value, x[i]) for value, i in zip(values, [1, 0, 3], strict=True))
