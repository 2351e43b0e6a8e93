"""Times GroupBy.reduce against stock's two routes, and whole pooling and coalescing jobs.

python benchmarks/reduce.py [--device cpu] [--save]
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import measure
import torch
from measure import Row
from torch import Tensor
from workloads import Draw, batched_voxels, graph_edges

import flaggems_cpp

Pool = Callable[[Tensor], Tensor]

# Points, features for each, and the voxels along each edge of a cell.
INPUTS = [(120_000, 4, 1), (2_000_000, 4, 1), (2_000_000, 64, 4), (2_000_000, 32, 64)]
INPUTS += [(32_000_000, 3, 4)]


def cells(draw: Draw, points: int, divisor: int) -> Tensor:
    keys = batched_voxels(draw, measure.scaled(points, draw.device))
    keys[:, 1:] //= divisor
    return keys


def scattered(inverse: Tensor, counts: Tensor, name: str, values: Tensor) -> Tensor:
    result = values.new_zeros(len(counts), values.size(1))
    if name == "amax":
        index = inverse[:, None].expand_as(values)
        return result.scatter_reduce_(0, index, values, name, include_self=False)
    result.index_add_(0, inverse, values)
    return result / counts[:, None] if name == "mean" else result


def segmented(order: Tensor, offsets: Tensor, name: str, values: Tensor) -> Tensor:
    return torch.segment_reduce(values[order], name.removeprefix("a"), offsets=offsets, unsafe=True)


def with_backward(pool: Pool, values: Tensor, gradient: Tensor) -> object:
    return torch.autograd.grad(pool(values), values, gradient)


def input_rows(device: str, points: int, width: int, divisor: int) -> Iterator[Row]:
    draw = Draw(device, 0)
    groups = flaggems_cpp.group_by(cells(draw, points, divisor))
    values = draw.normal(len(groups.order), width)
    gradient = draw.normal(len(groups.values), width)
    leaf = values.detach().requires_grad_()
    for name, backward in itertools.product(("mean", "amax"), (False, True)):
        pools: list[Pool] = [
            partial(groups.reduce, reduce=name),
            partial(scattered, groups.inverse_indices, groups.counts, name),
            partial(segmented, groups.order, groups.offsets, name),
        ]
        for peer in pools[1:]:
            torch.testing.assert_close(pools[0](values), peer(values), rtol=1e-4, atol=1e-4)
        calls = {
            route: partial(with_backward, pool, leaf, gradient)
            if backward
            else partial(pool, values)
            for route, pool in zip(("ours", "scatter", "segments"), pools, strict=True)
        }
        times = measure.in_turns(calls, device, 0.05)
        yield {
            "case": f"{len(values):,} x {width} / {divisor}, {name}",
            "family": "with backward" if backward else "forward",
            **times,
            "ratio": min(times["scatter"], times["segments"]) / times["ours"],
        }


def job_rows(device: str) -> Iterator[Row]:
    """Grouping included, against torch.unique and scatters."""
    draw = Draw(device, 0)
    keys = cells(draw, 2_000_000, 4)
    points, features = draw.normal(len(keys), 3), draw.normal(len(keys), 32)
    edges = graph_edges(draw, measure.scaled(10_000_000, device))
    attributes = draw.normal(edges.size(1), 4)

    def pool() -> tuple[Tensor, ...]:
        groups = flaggems_cpp.group_by(keys)
        return groups.values, groups.reduce(points, "mean"), groups.reduce(features, "amax")

    def plain_pool() -> tuple[Tensor, ...]:
        voxels, inverse, counts = torch.unique(keys, True, True, True, 0)
        pooled = partial(scattered, inverse, counts)
        return voxels, pooled("mean", points), pooled("amax", features)

    def coalesce(name: str) -> tuple[Tensor, ...]:
        groups = flaggems_cpp.group_by(edges, 1)
        return groups.values, groups.reduce(attributes, name)

    def plain_coalesce(name: str) -> tuple[Tensor, ...]:
        distinct, inverse = torch.unique(edges, return_inverse=True, dim=1)
        if name == "sum":
            sums = attributes.new_zeros(distinct.size(1), attributes.size(1))
            return distinct, sums.index_add_(0, inverse, attributes)
        positions = torch.arange(len(inverse), device=device)
        last = inverse.new_zeros(distinct.size(1)).scatter_reduce_(0, inverse, positions, "amax")
        return distinct, attributes[last]

    jobs: dict[str, tuple[measure.Call, measure.Call]] = {
        f"Pool {len(keys):,} points": (pool, plain_pool)
    }
    for name in ("sum", "last"):
        calls = partial(coalesce, name), partial(plain_coalesce, name)
        jobs[f"Coalesce {len(attributes):,} edges, {name}"] = calls
    for job, (own, plain) in jobs.items():
        torch.testing.assert_close(own(), plain(), rtol=1e-4, atol=1e-4)
        times = measure.in_turns({"stock": plain, "ours": own}, device)
        yield {"case": job} | times | {"ratio": times["stock"] / times["ours"]}


def main() -> None:
    arguments = measure.parser(__doc__).parse_args()
    torch.set_num_threads(arguments.threads)
    device = arguments.device
    rows = measure.show(
        measure.median_run(
            lambda: (row for shape in INPUTS for row in input_rows(device, *shape)), device
        )
    )
    print("geometric means of the ratios:", measure.family_means(rows))
    jobs = measure.show(measure.median_run(partial(job_rows, device), device))
    if arguments.save:
        measure.save(device, "reduce", rows)
        measure.save(device, "jobs", jobs)


if __name__ == "__main__":
    main()
