"""Shows the build's facts, and times stock against the override."""

import statistics
import time

import torch
from torch import Tensor

from . import enabled, info


def _inputs(device: str) -> dict[str, tuple[Tensor, int]]:
    """Name -> (tensor, dim). Stock is far slower on the CPU, so inputs are smaller there."""
    count = 2_000_000 if device == "cuda" else 50_000
    torch.manual_seed(0)
    with torch.device(device):
        return {
            "voxels": ((torch.randn(count, 3) * 20).int(), 0),
            "graph edges": (torch.randint(count // 100, (2, count)), 1),
            "mesh corners": (torch.randn(count // 6, 3)[torch.randint(count // 6, (count,))], 0),
            "padding masks": (torch.arange(512) < torch.randint(512, (count // 20, 1)), 0),
        }


def _timed(x: Tensor, dim: int) -> tuple[float, tuple[Tensor, ...]]:
    """The median milliseconds after a warm-up, and the result."""
    wait = torch.get_device_module(x.device).synchronize
    times = []
    for _ in range(4):
        wait()
        start = time.perf_counter()
        result = torch.unique(x, return_inverse=True, return_counts=True, dim=dim)
        wait()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:]), result


def main() -> int:
    facts = info()
    print(f"flaggems_cpp {facts['version']}, built for torch {facts['torch_version']}")
    print("back ends:", *facts["backends"])
    if facts["cuda_version"]:
        print(f"CUDA {facts['cuda_version']}:", *facts["architectures"])
    elif torch.cuda.is_available():
        print("There is a GPU, but this build has no CUDA back end. Build it again with an nvcc.")
    device = "cuda" if "cuda" in facts["backends"] and torch.cuda.is_available() else "cpu"
    where = (
        torch.cuda.get_device_name()
        if device == "cuda"
        else f"{torch.get_num_threads()} CPU threads"
    )
    print(f"\ntorch.unique(x, dim=...) on {where}")
    print(f"{'input':15}{'shape':>16}{'stock ms':>11}{'ours ms':>10}{'speed-up':>10}  result")
    wrong = 0
    for name, (x, dim) in _inputs(device).items():
        stock, expected = _timed(x, dim)
        with enabled():
            ours, actual = _timed(x, dim)
        same = all(map(torch.equal, actual, expected))
        wrong += not same
        print(
            f"{name:15}{tuple(x.shape)!s:>16}{stock:11.2f}{ours:10.2f}{stock / ours:9.1f}x"
            f"  {'same' if same else 'DIFFERENT'}"
        )
    return wrong
