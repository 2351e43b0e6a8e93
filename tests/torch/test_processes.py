"""The CPU back end inside other people's programs: data loaders, forks, threads and limits."""

import sys
import threading

import pytest
import torch
from support import ROOT, run_script, unique_dim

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
    run_script(f"""
        import sys
        sys.path += ["{ROOT}/tests/torch", "{ROOT}/tests/support"]
        import test_processes
        test_processes.load({method!r})
    """)


@pytest.mark.parametrize("imported", ["before", "after"])
def test_a_forked_child_finishes(imported):
    run_script(f"""
        import os, signal, torch
        torch.set_num_threads(2)
        x = torch.randint(99, (12_000, 2))
        expected = torch.unique(x, dim=0).tolist()

        def call():
            import flaggems_cpp
            flaggems_cpp.enable()
            return torch.unique(x, dim=0).tolist()

        call() if {imported == "before"} else torch.ones(1 << 20).sum()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(call() != expected)
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_it_runs_on_torchs_own_threads():
    run_script("""
        import os, time, torch, flaggems_cpp
        torch.set_num_threads(3)
        x = torch.randint(1 << 20, (1_000_000, 2))
        x.sum()
        threads = len(os.listdir("/proc/self/task"))
        others = time.process_time() - time.thread_time()
        own = time.thread_time()
        flaggems_cpp.unique(x, dim=0)
        assert time.process_time() - time.thread_time() - others > (time.thread_time() - own) / 20
        assert len(os.listdir("/proc/self/task")) == threads
    """)


def test_no_room_for_a_copy_means_the_lean_strategy_or_out_of_memory():
    run_script("""
        import resource, pytest, torch, flaggems_cpp
        torch.set_num_threads(1)
        x = torch.zeros(100_000, 400, dtype=torch.int64)
        x[0] = torch.arange(400) % 3
        x[:, :3] += torch.arange(3)
        flaggems_cpp.unique(x[:9].t(), dim=0)
        with open("/proc/self/statm") as pages:
            limit = int(pages.read().split()[0]) * resource.getpagesize() + (60 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        assert flaggems_cpp.unique(x.t(), dim=0).shape == (5, 100_000)
        cube = x.view(100, 1000, 400).permute(2, 1, 0)
        for call in (
            lambda: flaggems_cpp.unique(cube, dim=0),
            lambda: flaggems_cpp.unique(cube),
            lambda: flaggems_cpp.isin(cube, cube),
        ):
            with pytest.raises(torch.OutOfMemoryError):
                call()
    """)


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
