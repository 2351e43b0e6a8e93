"""Sweeps the override against stock on the inputs of kinds.py, up to 10^8 elements on a GPU.

python benchmarks/cliffs.py [--save] [parts of the series' names]

A series is one kind of input at sizes that grow tenfold. Stock only gets slower along it, so it is
not timed again while an earlier time already shows that we are 2.5 times as fast.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import kinds
import measure
import torch
from measure import Call, Row
from never_slower import race
from torch import Tensor
from workloads import Draw

import flaggems_cpp

CLEAR_WIN = 2.5
# Below these, a point is listed.
LEAST = {"unique(dim=)": 2.0, "unique_consecutive": 0.97, "unique": 0.97, "isin": 0.97}
MOST_ELEMENTS = {"cuda": 10**8, "cpu": 10**5}

# The function, how it is called, and the call.
Calls = Iterator[tuple[str, str, Call]]
# A name, the sizes, and the calls at some size.
Series = tuple[str, list[int], Callable[[int], Calls]]


def runs(x: Tensor, dim: int) -> Calls:
    for extras in (False, True):
        call = partial(torch.unique_consecutive, x, extras, extras, dim)
        yield "unique_consecutive", "all outputs" if extras else "values", call


def slices(x: Tensor, dim: int) -> Calls:
    yield "unique(dim=)", f"dim={dim}", partial(torch.unique, x, True, True, True, dim)


def rows(x: Tensor, sorts: bool) -> Calls:
    yield from runs(x, 0)
    if sorts:
        yield from slices(x, 0)
    if sorts and x.size(1) > 1:
        yield from slices(x.t().contiguous(), 1)


def elements(x: Tensor) -> Calls:
    yield "unique", "values", partial(torch.unique, x)
    yield "unique", "counts", partial(torch.unique, x, return_counts=True)
    yield "unique", "inverse", partial(torch.unique, x, return_inverse=True)
    yield "isin", "half as tests", partial(torch.isin, x, x[: len(x) // 2])
    yield "isin", "200 tests", partial(torch.isin, x, x[:200])
    for count in (1, 200, 10**5):
        yield "isin", f"{count:,} elements", partial(torch.isin, x[:count], x)


def all_series(device: str) -> Iterator[Series]:
    draw, most = Draw(device, 0), MOST_ELEMENTS[device]

    def sizes(length: int, scale: int = 1) -> list[int]:
        return [10**k for k in range(2, 9) if 10**k * length <= scale * most]

    def of_rows(name: str, length: int) -> Callable[[int], Calls]:
        # Stock's sort can fault the GPU on NaNs.
        return lambda n: rows(kinds.ROWS[name](draw, n, length), name != "NaNs")

    def of_elements(name: str, dtype: torch.dtype) -> Callable[[int], Calls]:
        return lambda n: elements(kinds.ELEMENTS[name](draw, n).to(dtype))

    def of_layout(name: str, *makers: Callable[[Tensor, int], Calls]) -> Callable[[int], Calls]:
        return lambda n: (c for make in makers for c in make(kinds.LAYOUTS[name](draw, n), 1))

    def without_runs(length: int, dtype: torch.dtype) -> Callable[[int], Calls]:
        return lambda n: runs(draw.ints(0, 256, n, length, dtype=dtype), 0)

    for name, length in itertools.product(kinds.ROWS, (1, 2, 3, 8, 30, 100, 1000)):
        yield f"{name} x {length}", sizes(length), of_rows(name, length)
    # Stock compares longer slices with one thread, for seconds unless they differ at once.
    for name, length in itertools.product(("random float32", "random int64"), (10**4, 10**5)):
        yield f"{name} x {length}", sizes(length), of_rows(name, length)
    for name, dtype in itertools.product(
        kinds.ELEMENTS, (torch.int16, torch.int32, torch.int64, torch.float32)
    ):
        yield f"{name} {dtype}", sizes(1), of_elements(name, dtype)
    for name in kinds.LAYOUTS:
        yield name, sizes(128, 3), of_layout(name, slices, runs)
    for length, dtype in itertools.product(
        (4, 16, 64, 256, 1000), (torch.uint8, torch.int32, torch.int64)
    ):
        yield f"no runs x {length} {dtype}", sizes(length, 3)[-3:], without_runs(length, dtype)


def point_rows(series: Series, device: str) -> Iterator[Row]:
    name, sizes, calls = series
    stock_before: dict[tuple[str, str], float] = {}
    for n in sizes:
        for function, how, call in calls(n):
            served = flaggems_cpp.info()["calls_served"]
            with flaggems_cpp.enabled():
                ours = measure.microseconds(call, device, 0, fewest=1)
            stock = stock_before.get((function, how), 0)
            for turns in (1, 7):
                if stock < (CLEAR_WIN if turns == 1 else 1.15 * LEAST[function]) * ours:
                    call()  # Stock's warm-up, which a race of one turn leaves out.
                    stock, ours = race(call, device, turns)
                    stock_before[function, how] = stock
                    flaggems_cpp.disable()
            yield {
                "point": f"{function}, {how}: {n:,} {name}",
                "function": function,
                "ours": ours,
                "stock": stock,
                "ratio": stock / ours,
                "served": flaggems_cpp.info()["calls_served"] > served,
            }


def summary(function: str, points: list[Row]) -> Row:
    worst = min(points, key=lambda row: row["ratio"])
    return {
        "function": function,
        "points": len(points),
        "least": LEAST[function],
        "under": sum(row["ratio"] < LEAST[function] for row in points),
        "ratio": worst["ratio"],
        "point": worst["point"].split(", ", 1)[1],
    }


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("names", nargs="*", help="parts of the series' names")
    arguments = parser.parse_args()
    if arguments.save and arguments.names:
        parser.error("--save keeps whole runs only")
    torch.set_num_threads(arguments.threads)
    points = [
        row
        for series in all_series(arguments.device)
        if any(part in series[0] for part in arguments.names or [""])
        for row in point_rows(series, arguments.device)
    ]
    measure.show(row for row in points if row["ratio"] < LEAST[row["function"]])
    print(measure.hardware(arguments.device))
    summaries = measure.show(
        summary(function, own)
        for function in LEAST
        if (own := [row for row in points if row["function"] == function])
    )
    if arguments.save:
        measure.save(arguments.device, "cliffs", summaries)


if __name__ == "__main__":
    main()
