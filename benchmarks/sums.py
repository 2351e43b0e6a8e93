"""Times the override's sums over repeated indices against stock, and sweeps them for losses.

python benchmarks/sums.py [--device cpu] [--save]
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import measure
import torch
from jobs.common import Inputs
from measure import Call, Row
from never_slower import race
from torch import Tensor

import flaggems_cpp

LEAST_RATIO = 0.97
MOST_ELEMENTS = {"cuda": 3 * 10**8, "cpu": 2 * 10**7}


def coalescing(indices: Tensor, values: Tensor, *shape: int) -> Call:
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False).coalesce


def calls(ids: Tensor, values: Tensor, rows: int) -> dict[str, Call]:
    table = values.new_zeros(rows, values.size(1))
    backward = torch.ops.aten.embedding_dense_backward.default
    return {
        "coalesce": coalescing(ids[None], values, *table.shape),
        "index_put": partial(table.index_put_, (ids,), values, True),
        "embedding_backward": partial(backward, values, ids, rows, -1, False),
    }


def compared(case: str, call: Call, device: str) -> Row:
    times = measure.in_turns({"stock": call, "ours": call}, device, overridden="ours")
    return {"case": case, **times, "ratio": times["stock"] / times["ours"]}


def headline_rows(device: str) -> Iterator[Row]:
    make = Inputs(device, 1 if device == "cuda" else 0.25)
    count, rows = make.size(2_000_000), make.size(100_000)
    for family, draw in (("uniform", make.uniform), ("Zipf", make.skewed)):
        for name, call in calls(draw(rows, count), make.normal(count, 64), rows).items():
            yield compared(f"{name}, {family}", call, device)
    side = make.size(1_000_000)
    matrix = coalescing(make.edges(10 * side, side), make.normal(10 * side), side, side)
    yield compared(f"coalesce, a matrix of {10 * side:,} scalars", matrix, device)


def passing_on(device: str) -> Row:
    """A thousand assignments, each of which the override looks at and leaves to stock."""
    table, ids = torch.zeros(8, device=device), torch.arange(4, device=device)
    put = partial(table.index_put_, (ids,), table[:4].clone())
    return compared("1,000 calls that are passed on", lambda: [put() for _ in range(1000)], device)


def sweep_rows(device: str) -> Iterator[Row]:
    """Uniform indices, on which stock is at its best."""
    make, most = Inputs(device, 1), MOST_ELEMENTS[device]
    counts = [10, 300, 4000, *(10**k for k in range(5, 9))]
    for count, width, share in itertools.product(counts, (1, 8, 100, 4096), (0.01, 1, 100)):
        rows = max(int(count * share), 2)
        if max(count, rows) * width > most:
            continue
        for dtype in (torch.float16 if device == "cuda" else torch.bfloat16, torch.float32):
            values = make.normal(count, width).to(dtype)
            for name, call in calls(make.uniform(rows, count), values, rows).items():
                stock_bytes, served = measure.peak_bytes(call, device), flaggems_cpp.info()
                with flaggems_cpp.enabled():
                    extra = measure.peak_bytes(call, device) - stock_bytes
                if flaggems_cpp.info()["calls_served"] == served["calls_served"]:
                    continue
                stock, ours = race(call, device, 1)
                if stock < 1.3 * ours:
                    stock, ours = race(call, device, 9)
                flaggems_cpp.disable()
                yield {
                    "point": f"{count:,} x {width} {str(dtype)[6:]} into {rows:,}",
                    "operator": name,
                    "stock": stock,
                    "ours": ours,
                    "ratio": stock / ours,
                    "extra_mib": extra / 2**20,
                }


def summary(operator: str, points: list[Row]) -> Row:
    worst = min(points, key=lambda row: row["ratio"])
    return {
        "operator": operator,
        "points": len(points),
        "mean": measure.mean_ratio(points),
        "under": sum(row["ratio"] < LEAST_RATIO for row in points),
        "ratio": worst["ratio"],
        "point": worst["point"],
        "extra_mib": max(row["extra_mib"] for row in points),
    }


def main() -> None:
    arguments = measure.parser(__doc__).parse_args()
    torch.set_num_threads(arguments.threads)
    device = arguments.device
    rows = measure.show(
        measure.median_run(lambda: [*headline_rows(device), passing_on(device)], device)
    )
    points = sorted(sweep_rows(device), key=lambda row: row["operator"])
    measure.show(row for row in points if row["ratio"] < LEAST_RATIO or row["extra_mib"] > 64)
    by_operator = itertools.groupby(points, lambda row: row["operator"])
    summaries = measure.show(summary(name, list(own)) for name, own in by_operator)
    if arguments.save:
        measure.save(device, "sums", rows)
        measure.save(device, "sums_sweep", summaries)


if __name__ == "__main__":
    main()
