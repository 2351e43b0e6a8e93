"""Times inputs beyond the 32 cases: sweeps, awkward inputs, and both sides of each threshold.

python benchmarks/sweeps.py [--device cpu] [--save] [names of sweeps]
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Iterator
from functools import partial

import measure
import peers
import torch
from measure import Row
from torch import Tensor
from workloads import CASES, Draw

import flaggems_cpp
from flaggems_cpp._tuning import tuned

# A label or a position on the sweep's axis, a tensor, and a dim.
Points = Iterator[tuple[str | float, Tensor, int]]

# Stock takes over a microsecond per slice on the CPU.
SCALE = {"cuda": 1.0, "cpu": 0.01}


def voxels(draw: Draw, count: int) -> Tensor:
    """A Gaussian cloud in a grid that grows with it, so that about half the slices repeat."""
    return (draw.normal(count, 3) * math.pow(count, 1 / 3) / 6).floor().int()


def counts(draw: Draw) -> list[int]:
    steps = [base * 10**power for power in range(2, 9) for base in (1, 3)]
    return [count for count in steps if count <= 1e8 * SCALE[draw.device]]


def voxel_count(draw: Draw) -> Points:
    for count in counts(draw):
        yield count, voxels(draw, count), 0


def edge_count(draw: Draw) -> Points:
    for count in counts(draw):
        yield count, draw.ints(0, count // 4, 2, count), 1


def point_count(draw: Draw) -> Points:
    for count in counts(draw):
        yield count, draw.repeated(draw.normal(count // 2, 3), count), 0


def length(draw: Draw) -> Points:
    """Ten million elements on a GPU, with each slice twice on average."""
    for size in (1, 2, 3, 5, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000):
        count = max(4, int(1e7 * SCALE[draw.device]) // size)
        yield (
            size,
            draw.repeated(draw.ints(0, 50_000, count // 2, size, dtype=torch.int32), count),
            0,
        )


def duplicates(draw: Draw) -> Points:
    """By the mean size of a group."""
    count = int(4e6 * SCALE[draw.device])
    for size in (1, 2, 3, 5, 10, 30, 100, 1000, 10_000, count):
        yield size, draw.repeated(draw.normal(count // size, 4), count), 0


def awkward(draw: Draw) -> Points:
    count = int(4e6 * SCALE[draw.device])
    edges = draw.ints(0, count, count, 2)
    yield "already sorted", torch.unique(edges, dim=0), 0
    yield "reversed", torch.unique(edges, dim=0).flip(0), 0
    outlier = voxels(draw, count).long()
    outlier[count // 2] = 2**62
    yield "one extreme outlier", outlier, 0
    yield "copies only near the end", torch.cat([edges, edges[:2].repeat(count // 20, 1)]), 0
    yield "one group has half", torch.where(draw.uniform(count, 1) < 0.5, 7, edges), 0
    yield "rounded floats", voxels(draw, count).float(), 0
    yield "ten small columns", draw.ints(0, 200, count // 4, 10), 0
    for size, dtype in (
        (7, torch.uint8),
        (1001, torch.uint8),
        (333, torch.int16),
        (77, torch.int32),
    ):
        slices = 8 * count // size
        rows = draw.repeated(draw.ints(0, 100, slices // 2, size, dtype=dtype), slices)
        yield f"{size} x {str(dtype).removeprefix('torch.')}", rows, 0
    wide = draw.repeated(draw.normal(count // 64, 129), count // 32)
    yield "unaligned view", wide[:, 1:], 0
    yield "every other column", wide[:, ::2], 0
    yield "every other slice", edges[::2], 0
    yield "transposed view", wide.t().contiguous().t(), 0
    yield "middle dim", wide.view(-1, 3, 43).movedim(0, 1).contiguous(), 1
    yield "ten long slices", draw.repeated(draw.normal(4, 100_000), 10), 0


def thresholds(draw: Draw) -> Points:
    """Pairs: the last count below each of the CUDA thresholds, and the first above."""
    for edge in (512, 1 << 17, 1 << 18):
        ints = voxels(draw, edge + 1)
        floats = draw.repeated(draw.normal(edge // 8, 3), edge + 1)
        for (name, x), count in itertools.product(
            {"voxels": ints, "points": floats}.items(), (edge, edge + 1)
        ):
            yield f"{name} {count}", x[:count], 0


SWEEPS: dict[str, Callable[[Draw], Points]] = {
    sweep.__name__: sweep
    for sweep in (voxel_count, edge_count, point_count, length, duplicates, awkward, thresholds)
}


def sweep_rows(name: str, device: str) -> Iterator[Row]:
    for point, x, dim in SWEEPS[name](Draw(device, 0)):
        row: Row = {"point": point, **peers.compare(x, dim, budget=0.02)}
        yield row | {"ratio": row["stock"] / row["ours"]}


def growth_rows(device: str) -> Iterator[Row]:
    """The narrow cases at their CPU scale and at ten times that.

    The two take turns, so that a machine whose speed drifts slows both alike.
    """
    for case in CASES:
        if case.family == "narrow":
            calls = [peers.ours(case.build(device, k * case.cpu_scale), case.dim) for k in (1, 10)]
            turns = [[measure.microseconds(call, device) for call in calls] for _ in range(5)]
            small, large = map(statistics.median, zip(*turns, strict=True))
            yield {"case": case.name, "ours": small, "ten_times": large, "ratio": large / small}


def blind_rows(device: str) -> Iterator[Row]:
    """The narrow cases with a first sample that shows nothing, where they take one."""
    for case in CASES:
        if case.family == "narrow":
            call = peers.ours(case.build(device), case.dim)
            usual = measure.microseconds(call, device, 0.02)
            with tuned(device, blind_sample=1):
                blind = measure.microseconds(call, device, 0.02)
            yield {"case": case.name, "ours": usual, "blind": blind, "ratio": blind / usual}


def long_lookup_rows(device: str) -> Iterator[Row]:
    """index_of(x, x) on eight slices."""
    for size, dtype in ((4_000_000, torch.float32), (16_000_001, torch.uint8)):
        x = Draw(device, 0).ints(0, 100, 8, size, dtype=dtype)
        own = measure.microseconds(partial(flaggems_cpp.index_of, x, x), device)
        yield {"case": f"{size:,} x {str(dtype).removeprefix('torch.')}", "ours": own}


def thread_rows(device: str) -> Iterator[Row]:
    """The narrow cases at full scale on one CPU thread and on many, in turns."""
    threads = torch.get_num_threads()

    def time_on(count: int, call: measure.Call) -> float:
        torch.set_num_threads(count)
        return measure.microseconds(call, device, 0.05, fewest=0 if count == 1 else 1)

    for case in CASES:
        if case.family == "narrow":
            call = peers.ours(case.build(device), case.dim)
            call()
            turns = [[time_on(count, call) for count in (1, threads)] for _ in range(3)]
            one, many = map(statistics.median, zip(*turns, strict=True))
            yield {
                "case": case.name,
                "threads": threads,
                "one": one,
                "ours": many,
                "ratio": one / many,
            }


OTHERS: dict[str, Callable[[str], Iterator[Row]]] = {
    "growth": growth_rows,
    "blind": blind_rows,
    "long_lookup": long_lookup_rows,
    "threads": thread_rows,
}


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join([*SWEEPS, *OTHERS])}")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    for name in arguments.names or SWEEPS:
        arguments.device = "cpu" if name == "threads" else arguments.device
        print(f"\n{name} on {measure.hardware(arguments.device)}")
        if name not in SWEEPS | OTHERS:
            parser.error(f"there is no sweep named {name}")
        rows = (
            sweep_rows(name, arguments.device) if name in SWEEPS else OTHERS[name](arguments.device)
        )
        shown = measure.show(rows)
        if arguments.save:
            measure.save(arguments.device, name, shown)


if __name__ == "__main__":
    main()
