"""Times distributed.unique_all over gloo, on single-threaded ranks that share one input evenly.

python benchmarks/ranks.py [--ranks 1 2 4 8] [--scale 1] [--save]
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import measure
import torch
import torch.distributed as dist
from measure import Row
from torch import Tensor
from torch.multiprocessing.spawn import start_processes
from workloads import CASES

import flaggems_cpp


def inputs(scale: float) -> dict[str, tuple[Tensor, int]]:
    found = {
        c.name: (c.build("cpu", scale), c.dim)
        for c in CASES
        if c.name in ("graph_edges", "id_pairs")
    }
    # As large as graph_edges, but with a hundredth of its unique slices.
    edges = found["graph_edges"][0]
    found["repeated_edges"] = (edges[:, : edges.size(1) // 100].repeat(1, 100), 1)
    return found


def measure_rank(shard: Tensor, dim: int) -> Row:
    def call() -> tuple[Tensor, ...]:
        return flaggems_cpp.distributed.unique_all(shard, dim)

    with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
        owned = len(call()[1])
    sent = sum(
        sum(made.args[3]) - made.args[3][dist.get_rank()] for made in exchange.call_args_list
    )
    del exchange
    times = []
    for _ in range(3):
        dist.barrier()
        start = time.perf_counter()
        call()
        dist.barrier()
        times.append(time.perf_counter() - start)
    return {
        "ms": 1000 * statistics.median(times),
        "sent": sent,
        "peak": measure.peak_bytes(call, "cpu"),
        "owned": owned,
        "local": flaggems_cpp.unique(shard, dim=dim).size(dim),
    }


def run_rank(rank: int, ranks: int, folder: str, cases: dict[str, tuple[Tensor, int]]) -> None:
    torch.set_num_threads(1)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    rows = {
        name: measure_rank(x.tensor_split(ranks, dim)[rank].contiguous(), dim)
        for name, (x, dim) in cases.items()
    }
    torch.save(rows, Path(folder, str(rank)))
    dist.destroy_process_group()


def rows(rank_counts: list[int], scale: float) -> Iterator[Row]:
    """Each size is the largest of any rank. `share` is unique slices over the even share."""
    cases = inputs(scale)
    for ranks in rank_counts:
        with tempfile.TemporaryDirectory() as folder:
            # Forking shares the inputs without a copy.
            start_processes(run_rank, (ranks, folder, cases), ranks, start_method="fork")
            reports = [torch.load(Path(folder, str(rank))) for rank in range(ranks)]
        for name in cases:
            most = {key: max(report[name][key] for report in reports) for key in reports[0][name]}
            yield {
                "case": name,
                "ranks": ranks,
                "ms": most["ms"],
                "local_unique": most["local"],
                "sent_mib": most["sent"] / 2**20,
                "sent_per_unique": most["sent"] / most["local"],
                "peak_mib": most["peak"] / 2**20,
                "share": most["owned"] * ranks / sum(report[name]["owned"] for report in reports),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    shown = measure.show(rows(arguments.ranks, arguments.scale))
    if arguments.save:
        measure.save("cpu", "ranks", shown)


if __name__ == "__main__":
    main()
