"""Times calls on a GPU while another stream keeps it busy. Times are in microseconds.

python benchmarks/sharing.py [--save]

A call's fair time is what it takes on its share of the GPU, after the kernel that is running when
it starts. `ratio` is the measured time over that.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import measure
import torch
from measure import Call, Row, microseconds
from workloads import cases_named

import flaggems_cpp

CASES = ["tiny_voxels", "lidar_scan", "mesh_edges", "graph_edges", "prompts", "staircase"]
SPIN = """
extern "C" __global__ void spin(int microseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    __nanosleep(1000);
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < 1000ULL * microseconds);
}
"""


@dataclass
class Neighbour:
    name: str
    start: Call  # Queues its work on the current stream.
    share: float  # Of the GPU, which it leaves to the call.
    delay: float  # The microseconds for which one of its kernels may hold the whole GPU.


def neighbours(alone: float) -> list[Neighbour]:
    """The last two outlast a call that takes this long on its own."""
    gpu = torch.cuda.get_device_properties()
    spin = torch.cuda._compile_kernel(SPIN, "spin")  # type: ignore[attr-defined]
    shared = gpu.shared_memory_per_block_optin  # type: ignore[attr-defined]
    spin.set_shared_memory_config(shared)

    def hold(multiprocessors: int, duration: float) -> None:
        spin((multiprocessors, 1, 1), (32, 1, 1), [int(duration)], shared)

    matrix = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    product = microseconds(lambda: matrix @ matrix, "cuda")
    lasting = 10 * alone + 8000

    def multiply() -> None:
        for _ in range(int(lasting / product)):
            matrix @ matrix

    return [
        Neighbour("a brief kernel", partial(hold, gpu.multi_processor_count - 1, 400), 1, 400),
        Neighbour("matrix products", multiply, 0.5, product),
        Neighbour("half held", partial(hold, gpu.multi_processor_count // 2, lasting), 0.5, 0),
    ]


def beside(call: Call, neighbour: Neighbour, own: torch.Stream, other: torch.Stream) -> float:
    def once() -> float:
        torch.cuda.synchronize()
        with other:
            neighbour.start()
        with own:
            start = time.perf_counter()
            call()
            own.synchronize()
            return 1e6 * (time.perf_counter() - start)

    return statistics.median([once() for _ in range(6)][1:])


def rows() -> Iterator[Row]:
    streams = torch.Stream("cuda"), torch.Stream("cuda")
    for case in (case for case in cases_named(CASES) if case.name in CASES):
        x = case.build("cuda")
        size = len(flaggems_cpp.unique_all(x, case.dim).counts)
        for call in (
            partial(flaggems_cpp.unique_all, x, case.dim),
            partial(flaggems_cpp.unique_padded, x, size, case.dim),
        ):
            alone = microseconds(call, "cuda", 0.02)
            for neighbour in neighbours(alone):
                shared = beside(call, neighbour, *streams)
                yield {
                    "case": f"{case.name}, {call.func.__name__}",
                    "neighbour": neighbour.name,
                    "alone": alone,
                    "ours": shared,
                    "ratio": shared / (alone / neighbour.share + neighbour.delay),
                }


def main() -> None:
    arguments = measure.parser(__doc__).parse_args()
    shown = measure.show(rows())
    if arguments.save:
        measure.save("cuda", "sharing", shown)


if __name__ == "__main__":
    main()
