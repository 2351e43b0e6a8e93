"""Times GroupBy.reduce against stock's two routes.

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
from workloads import Draw, batched_voxels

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
    if arguments.save:
        measure.save(device, "reduce", rows)


if __name__ == "__main__":
    main()
