"""Calls beside a kernel on another stream that does not end until they have returned."""

import time
from contextlib import contextmanager

import inputs
import numpy as np
import oracle
import pytest
import torch
from support import PATHS, ROOT, forced, run_script

import flaggems_cpp

pytestmark = pytest.mark.cuda

BLOCKER = """
extern "C" __global__ void hold(volatile int* words) {
  if (threadIdx.x == 0) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    words[2 + blockIdx.x] = 1;
    while (words[0] == 0) {
      __nanosleep(20000);
      asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
      if (now - start > 20000000000ULL) {
        words[1] = 1;
        break;
      }
    }
  }
  __syncthreads();
}
"""


@pytest.fixture(scope="module")
def blocker():
    return compile_blocker()


def compile_blocker():
    kernel = torch.cuda._compile_kernel(BLOCKER, "hold")
    kernel.set_shared_memory_config(
        torch.cuda.get_device_properties().shared_memory_per_block_optin
    )
    return kernel


@contextmanager
def held(blocker, blocks):
    """Each block takes all the shared memory of a multiprocessor, and gives up after 20 s."""
    words = torch.zeros(2 + blocks, dtype=torch.int32).pin_memory()
    shared = torch.cuda.get_device_properties().shared_memory_per_block_optin
    own = torch.cuda.Stream()
    torch.cuda.synchronize()
    blocker((blocks, 1, 1), (1024, 1, 1), [words], shared, torch.cuda.Stream())
    while not words[2:].all():
        time.sleep(1e-3)
    try:
        with torch.cuda.stream(own):
            yield
        own.synchronize()
        assert not words[1], "the call waited for the other stream"
    finally:
        words[0] = 1
        torch.cuda.synchronize()


def every_function(x):
    with flaggems_cpp.enabled():
        runs = torch.unique_consecutive(x, True, True, 0)
        column = x[:, -1]
        flat = [*column.unique(True, True, True), column.unique(), column.unique_consecutive()]
        flat += [torch.isin(x, column[:5]), torch.isin(x, column)]
    pairs = flaggems_cpp.unique_all(x, 0).inverse_indices[: len(x) // 2 * 2].view(2, -1)
    return [
        *runs,
        *flat,
        *flaggems_cpp.unique_all(x, 0),
        *flaggems_cpp.unique_all(x, 0, sorted=False),
        *(groups := flaggems_cpp.group_by(x, 0)),
        groups.reduce(x, "sum"),
        *flaggems_cpp.unique_padded(x, len(x) // 2, 0),
        *flaggems_cpp.unique_padded(x[: len(x) // 4 * 4].unflatten(0, (4, -1)), 9, 1, batch_dims=1),
        flaggems_cpp.index_of(x, x[::2]),
        (index := flaggems_cpp.Index(x[::3])).add(x),
        index.find(x),
        flaggems_cpp.merge_groups(pairs, len(x)),
    ]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("dtype", "shape", "pattern"),
    [
        (torch.int64, (100, 2), "small"),
        (torch.int32, (20_000, 2), "small"),
        (torch.float32, (3000, 700), "prefix"),
        (torch.float32, (400_000, 3), "repeated"),
        (torch.int64, (600_000, 2), "skewed"),
    ],
)
def test_every_function_finishes_on_the_rest_of_the_gpu(blocker, path, dtype, shape, pattern):
    x = inputs.tensor(np.random.default_rng(0), dtype, shape, 0, pattern, 1e-4).cuda()
    expected = every_function(x)
    for blocks in (1, torch.cuda.get_device_properties().multi_processor_count // 2):
        with forced("cuda", path), held(blocker, blocks):
            results = every_function(x)
        for own, other in zip(results, expected, strict=True):
            assert torch.equal(oracle.bits(own), oracle.bits(other))


def test_after_the_first_call_no_kernel_waits_to_be_loaded():
    run_script(
        f"""
        import sys
        sys.path += ["{ROOT}/tests/gpu", "{ROOT}/tests/support"]
        import torch, flaggems_cpp
        from support import forced
        from test_sharing import compile_blocker, held
        x = torch.rand(500_000, 3, device="cuda")
        flaggems_cpp.unique(x[:9], dim=0)
        with held(compile_blocker(), 8):
            for path in ("auto", "hash", "cascade", "lean"):
                with forced("cuda", path):
                    flaggems_cpp.group_by(x, 0)
                    flaggems_cpp.unique_padded(x, 9, 0)
        """
    )
