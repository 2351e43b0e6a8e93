"""Times the work with groups against stock's usual spellings, and sweeps `reduce` for cliffs.

python benchmarks/groups.py [--device cpu] [--save] [--no-sweep]
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import measure
import torch
from jobs.common import Inputs, add_rows, float_bits, leading, scatter_rows
from measure import Call, Row
from reduce import segmented, with_backward
from torch import Tensor

from flaggems_cpp import GroupBy, group_by

# Entries, their width, and groups.
SHAPES = {"uniform": (4_000_000, 8, 200_000), "Zipf": (2_000_000, 64, 40_000)}


def operations(ids: Tensor, x: Tensor, size: int) -> dict[str, tuple[Call, Call]]:
    """Ours and stock's. Only `from_ids` is timed with its grouping."""
    groups = GroupBy.from_ids(ids, size)
    counts = groups.counts[:, None]
    rows = torch.arange(len(x), device=x.device)[:, None]
    scores, leaf, gradient = x[:, 0].contiguous(), x.detach().requires_grad_(), torch.randn_like(x)

    def argmax() -> Tensor:
        top = scatter_rows(x, ids, size, "amax")
        return scatter_rows(torch.where(x == top[ids], rows, len(x)), ids, size, "amin")

    def softmax(x: Tensor) -> Tensor:
        weights = (x - scatter_rows(x.detach(), ids, size, "amax").index_select(0, ids)).exp()
        return weights / add_rows(weights, ids, size).index_select(0, ids)

    def mean() -> Tensor:
        return add_rows(x, ids, size) / counts

    def variance() -> Tensor:
        return add_rows((x - mean()[ids]).square(), ids, size) / (counts - 1)

    def ordered(scores: Tensor) -> Tensor:
        return torch.add(float_bits(scores) + (1 << 31), ids, alpha=1 << 32).argsort(stable=True)

    return {
        "argmax": (lambda: groups.reduce(x, "argmax"), argmax),
        "softmax, with backward": (
            partial(with_backward, groups.softmax, leaf, gradient),
            partial(with_backward, softmax, leaf, gradient),
        ),
        "var": (lambda: groups.reduce(x, "var"), variance),
        "from_ids and mean": (lambda: GroupBy.from_ids(ids, size).reduce(x, "mean"), mean),
        "sort_by": (lambda: groups.sort_by(scores).order, lambda: ordered(scores)),
        "topk, k = 10": (
            lambda: groups.topk(scores, 10).indices,
            lambda: leading(ordered(-scores), counts[:, 0], 10),
        ),
    }


def operation_rows(device: str) -> Iterator[Row]:
    torch.manual_seed(0)
    make = Inputs(device, 0.05 if device == "cpu" else 1)
    for family, (entries, width, groups) in SHAPES.items():
        size, count = make.size(groups), make.size(entries)
        ids = (make.uniform if family == "uniform" else make.skewed)(size, count)
        filled = ids.bincount(minlength=size) > 1
        for name, (ours, stock) in operations(ids, make.normal(count, width), size).items():
            results = [call() for call in (ours, stock)]
            if isinstance(results[0], Tensor) and len(results[0]) == size:
                results = [result[filled] for result in results]
            torch.testing.assert_close(results[0], results[1], rtol=1e-3, atol=1e-3)
            times = measure.in_turns({"stock": stock, "ours": ours}, device)
            yield {"case": name, "family": family, **times, "ratio": times["stock"] / times["ours"]}


def sweep_calls(groups: GroupBy, x: Tensor) -> Iterator[tuple[str, Call, list[Call]]]:
    """Ours, and those of stock's routes that end in reasonable time."""
    inverse, size, longest = groups.inverse_indices, groups.num_groups, int(groups.counts.max())

    def routes(x: Tensor, name: str) -> list[Call]:
        scatter = add_rows if name == "sum" else partial(scatter_rows, reduce=name)
        calls: list[Call] = [partial(scatter, x, inverse, size)] * (name == "sum" or longest < 2000)
        segments = partial(segmented, groups.order, groups.offsets, name, x)
        return calls + [segments] * (longest <= 10**5)

    for name in ("sum", "amax"):
        yield name, partial(groups.reduce, x, name), routes(x, name)
    yield (
        "first",
        partial(groups.reduce, x, "first"),
        [lambda: x[groups.order[groups.offsets[:-1]]]],
    )
    if x.size(1) > 1:
        columns = x.t().contiguous()
        stock = [lambda: columns.new_zeros(len(columns), size).index_add_(1, inverse, columns)]
        yield "sum along dim 1", partial(groups.reduce, columns, "sum", 1), stock
    leaf, ones = x.detach().requires_grad_(), x.new_ones(size, x.size(1))
    yield (
        "sum, with backward",
        partial(with_backward, partial(groups.reduce, reduce="sum"), leaf, ones),
        [partial(with_backward, partial(add_rows, index=inverse, size=size), leaf, ones)],
    )


def sweep_rows(device: str) -> Iterator[Row]:
    make = Inputs(device, 1)
    most = 3 * 10**8 if device == "cuda" else 3 * 10**6
    for count, width in itertools.product((10**5, 10**6, 10**7, 10**8), (1, 3, 37, 64, 1000)):
        if not 10**6 <= count * width <= most:
            continue
        x, shuffled = make.normal(count, width), torch.randperm(count, device=device)
        kinds = {f"groups of {size:,}": shuffled // size for size in (1, 4, 33, 1000, 10**5, count)}
        kinds |= {"Zipf": make.skewed(count, count), "runs of 8": make.arange(count) // 8}
        for kind, keys in kinds.items():
            for name, ours, stock in sweep_calls(group_by(keys), x):
                if stock:
                    own, *others = (measure.microseconds(c, device, 0.002) for c in (ours, *stock))
                    times = {"stock": min(others), "ours": own, "ratio": min(others) / own}
                    yield {"case": f"{name}: {count:,} x {width}, {kind}", "width": width, **times}


def sweep_summary(width: int, points: list[Row]) -> Row:
    worst = min(points, key=lambda row: row["ratio"])
    under = sum(row["ratio"] < 0.9 for row in points)
    return {"width": width, "points": len(points), "mean": measure.mean_ratio(points)} | {
        "under": under,
        "ratio": worst["ratio"],
        "point": worst["case"],
    }


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("--no-sweep", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    device = arguments.device
    sections = {"groups": measure.show(measure.median_run(partial(operation_rows, device), device))}
    if not arguments.no_sweep:
        points = sorted(sweep_rows(device), key=lambda row: row["width"])
        measure.show(row for row in points if row["ratio"] < 0.9)
        by_width = itertools.groupby(points, lambda row: row["width"])
        sections["reduce_sweep"] = measure.show(sweep_summary(w, list(own)) for w, own in by_width)
    for section, rows in sections.items() if arguments.save else ():
        measure.save(device, section, rows)


if __name__ == "__main__":
    main()
