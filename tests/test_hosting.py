"""The CPU back end inside other people's programs: data loaders and Python threads."""

import sys
import threading

import pytest
import torch
from support import run_python, unique_dim

import flaggems_cpp


class Voxels(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        flaggems_cpp.enable()
        points = torch.randint(
            10 + index, (100_000, 3), generator=torch.Generator().manual_seed(index)
        )
        return torch.unique(points, dim=0), flaggems_cpp.info()["calls_served"]


def load(method):
    expected = [Voxels()[index][0] for index in range(4)]  # The parent's threads have now run.
    loader = torch.utils.data.DataLoader(
        Voxels(), None, num_workers=2, multiprocessing_context=method, timeout=60
    )
    for index, (voxels, served) in enumerate(loader):
        assert len(voxels) == (10 + index) ** 3
        assert torch.equal(voxels, expected[index])
        assert served > 0


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers(method):
    """In a process of its own, since this one may hold a CUDA context, which no fork survives."""
    run_python(__file__, method)


def test_the_gil_is_released():
    x = torch.randn(2_000_000, 2)
    calling, finished = threading.Event(), []

    def call():
        calling.set()
        finished.append(unique_dim(x, 0))

    # With no forced switches, this thread can go on only when the other lets go of the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(5)
    try:
        worker = threading.Thread(target=call)
        worker.start()
        calling.wait()
        overlapped = not finished
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert overlapped


if __name__ == "__main__":
    load(sys.argv[1])
