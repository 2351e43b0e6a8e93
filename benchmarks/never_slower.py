"""Sweeps the override against stock, and lists every point at which it loses.

python benchmarks/never_slower.py [--device cpu] [--save]

It crosses functions, dtypes, layouts, shapes from one slice up, and shares of repeats.
"""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import measure
import torch
from measure import Call, Row
from torch import Tensor
from workloads import Draw

import flaggems_cpp

LEAST_RATIO = 0.95
FUNCTIONS = [torch.unique, torch.unique_consecutive]
DTYPES = [torch.bool, torch.uint8, torch.float16, torch.float32, torch.int64]
SLICES = [1, 2, 30, 1000, 30_000, 1_000_000]
LENGTHS = [1, 3, 100, 10_000, 1_000_000]
# The most slices and elements, the longest slices, and the longest of which many repeat. Beyond
# them stock takes seconds: it compares a pair with one thread on a GPU, and with a tensor call on
# the CPU.
MOST = {"cuda": (10**6, 10**7, 10**4, 100), "cpu": (30_000, 4 * 10**6, 10**6, 10**6)}

FLAT_DTYPES = [*DTYPES, torch.int32, torch.float64]
ELEMENTS = {
    "cuda": [1, 100, 5000, 100_000, 2_000_000, 30_000_000],
    "cpu": [1, 10, 100, 5000, 100_000, 1_000_000],
}

# Each takes a matrix with a slice in every row, and returns a tensor and its dim.
LAYOUTS: dict[str, Callable[[Tensor], tuple[Tensor, int]]] = {
    "rows": lambda x: (x, 0),
    "columns": lambda x: (x.t().contiguous(), 1),
    "transposed rows": lambda x: (x.t().contiguous().t(), 0),
    "transposed columns": lambda x: (x.t(), 1),
    "every other element": lambda x: (x.repeat_interleave(2, 1)[:, ::2], 0),
    "vector": lambda x: (x[:, 0], 0),
}


def matrices(device: str) -> Iterator[tuple[str, Tensor]]:
    draw = Draw(device, 0)
    most_slices, most_elements, longest, longest_repeated = MOST[device]
    for dtype, slices, length in itertools.product(DTYPES, SLICES, LENGTHS):
        if slices > most_slices or slices * length > most_elements or length > longest:
            continue
        rows = draw.ints(0, 2 if dtype == torch.bool else 200, slices, length).to(dtype)
        repeats = length <= longest_repeated or slices * length <= 20_000
        for run in sorted({1, min(16, slices), slices} if repeats else {1}):
            name = f"{slices} x {length} {str(dtype).removeprefix('torch.')} in runs of {run}"
            yield name, rows[torch.arange(slices, device=device) // run]


def race(call: Call, device: str, turns: int) -> tuple[float, float]:
    """The medians of stock and the override in microseconds. They take turns, after a warm-up."""
    wait = torch.get_device_module(device).synchronize

    def once(devices: list[str]) -> float:
        flaggems_cpp.enable(devices)
        if device == "cpu" or turns > 1:
            call()  # Switching on leaves the host's caches colder than switching off does.
        wait()
        start = time.perf_counter()
        call()
        wait()
        return 1e6 * (time.perf_counter() - start)

    once([device])
    times = [(once([]), once([device])) for _ in range(turns)]
    stock, ours = map(statistics.median, zip(*times, strict=True))
    return stock, ours


def slice_calls(device: str) -> Iterator[tuple[str, Call]]:
    for (name, matrix), layout in ((m, layout) for m in matrices(device) for layout in LAYOUTS):
        if matrix.size(1) > 1 if layout == "vector" else matrix.size(1) == 1 and layout != "rows":
            continue
        x, dim = LAYOUTS[layout](matrix)
        for function, extras in itertools.product(FUNCTIONS, (False, True)):
            call = partial(function, x, return_inverse=extras, return_counts=extras, dim=dim)
            yield f"{function.__name__}{'+' if extras else ''}, {name}, {layout}", call


def vectors(device: str) -> Iterator[tuple[str, Tensor]]:
    draw = Draw(device, 0)
    for dtype, count in itertools.product(FLAT_DTYPES, ELEMENTS[device]):
        name = f"{count} {str(dtype).removeprefix('torch.')}"
        few = draw.ints(0, 2 if dtype == torch.bool else 100, count)
        yield f"{name}, few values", few.to(dtype)
        yield f"{name}, in runs", few.sort().values.to(dtype)
        yield f"{name}, every other element", few.to(dtype).repeat_interleave(2)[::2]
        if dtype != torch.bool:
            any_value = (
                draw.normal(count) if dtype.is_floating_point else draw.ints(0, 2**62, count)
            )
            yield f"{name}, random", any_value.to(dtype)
        if dtype.is_floating_point:
            yield f"{name}, with NaNs", any_value.where(few != 0, torch.nan).to(dtype)


def element_calls(device: str) -> Iterator[tuple[str, Call]]:
    for name, x in vectors(device):
        for function, extras in itertools.product(FUNCTIONS, (False, True)):
            call = partial(function, x, return_inverse=extras, return_counts=extras)
            yield f"flat {function.__name__}{'+' if extras else ''}, {name}", call
        for tests in sorted({min(count, len(x)) for count in (1, 20, 300, len(x))}):
            if x.dtype != torch.bool:
                yield f"isin {tests}, {name}", partial(torch.isin, x, x[-tests:])


def point_rows(device: str) -> Iterator[Row]:
    for point, call in itertools.chain(element_calls(device), slice_calls(device)):
        before = flaggems_cpp.info()["calls_served"]
        # Only a close call is worth more turns, and a slow one varies less.
        for turns in (1, 5, 31):
            stock, ours = race(call, device, turns)
            if stock > (2.5 if turns == 1 else 1.3) * ours or turns * stock > 100_000:
                break
        served = flaggems_cpp.info()["calls_served"] > before
        yield {
            "point": point,
            "ours": ours,
            "stock": stock,
            "ratio": stock / ours,
            "served": served,
        }


def summary(name: str, rows: list[Row]) -> Row:
    ratios = [row["ratio"] for row in rows]
    return {
        "calls": name,
        "points": len(rows),
        "losses": sum(ratio < LEAST_RATIO for ratio in ratios),
        "worst": min(ratios),
        "mean": measure.geometric_mean(ratios),
    }


def main() -> None:
    arguments = measure.parser(__doc__).parse_args()
    torch.set_num_threads(arguments.threads)
    rows = sorted(point_rows(arguments.device), key=lambda row: row["ratio"])
    losses = measure.show(row for row in rows if row["ratio"] < LEAST_RATIO)
    print(measure.hardware(arguments.device))
    # A call that is passed on runs the same kernel twice, so those show the noise.
    summaries = measure.show(
        summary(name, [row for row in rows if row["served"] == served])
        for name, served in (("served", True), ("passed on", False))
        if any(row["served"] == served for row in rows)
    )
    if arguments.save:
        measure.save(arguments.device, "never_slower", summaries)
        measure.save(arguments.device, "losses", losses)


if __name__ == "__main__":
    main()
