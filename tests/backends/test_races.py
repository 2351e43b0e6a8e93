"""Input that someone else writes during a call. Its results mean nothing, but the call must end."""

import threading
from contextlib import contextmanager

import pytest
import torch
from support import EMULATED, PATHS, forced

import flaggems_cpp

pytestmark = [pytest.mark.native, pytest.mark.skipif(EMULATED, reason="it would take minutes")]


@contextmanager
def overwritten(x, versions):
    done = threading.Event()

    def write():
        with torch.cuda.stream(torch.cuda.Stream() if x.is_cuda else None):
            while not done.is_set():
                for version in versions * 8:
                    x.copy_(version)
                if x.is_cuda:
                    torch.cuda.current_stream().synchronize()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (torch.float32, (5000, 3)),
        (torch.int64, (30_000, 2)),
        (torch.uint8, (1500, 90)),
        (torch.float32, (400_000, 3)),
    ],
)
def test_outputs_stay_well_formed(device, path, dtype, shape):
    if device == "cpu" and shape[0] > 100_000:
        pytest.skip("the size matters only on a GPU")
    versions = [torch.randint(high, shape, device=device).to(dtype) for high in (1, 3, 1 << 20, 9)]
    if dtype.is_floating_point:
        versions += [torch.randn(shape, device=device).sqrt()]
    x = versions[0].clone()
    with overwritten(x, versions), forced(device, path):
        for turn in range(12):
            values, indices, inverse, counts = flaggems_cpp.unique_all(x, 0, sorted=turn % 2 == 0)
            assert len(values) == len(indices) == len(counts) > inverse.max()
            assert min(inverse.min(), indices.min()) >= 0
            assert indices.max() < len(x) == counts.sum()
            order = flaggems_cpp.group_by(x, 0, sorted=turn % 3 == 0).order
            assert torch.equal(order.sort().values, torch.arange(len(x), device=device))
            assert flaggems_cpp.index_of(x, x).max() < len(x)
            values, inverse, counts = flaggems_cpp.unique(x, True, True, True)
            assert 0 <= inverse.min() <= inverse.max() < len(values) == len(counts)
            assert 0 < len(flaggems_cpp.unique(x)) <= x.numel()
