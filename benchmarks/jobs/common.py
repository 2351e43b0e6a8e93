"""What a job is, its generated inputs, and the pieces that several stock forms share."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

Outputs = Sequence[Tensor]
Form = Callable[[], Outputs]
Step = Callable[[Tensor], Tensor]
Gather = Callable[[Tensor, Tensor], Tensor]
# From keys and scores to the order by both, and the size of each key's group.
OrderBy = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass
class Job:
    stock: list[Form]  # The sensible spellings in plain PyTorch, of which the fastest counts.
    rewrite: Form
    tolerance: float = 1e-4  # For floats, relative to the largest magnitude. Integers are exact.
    canonical: Callable[..., Outputs] = lambda *outputs: outputs  # Drops what the job leaves open.
    in_mean: bool = True


JOBS: dict[str, Callable[[Inputs], Job]] = {}


def job(make: Callable[[Inputs], Job]) -> Callable[[Inputs], Job]:
    JOBS[make.__name__] = make
    return make


def need(module: str) -> Any:
    """A job is left out if this raises ImportError."""
    return importlib.import_module(module)


def spellings(function: Callable[[Any], Outputs], *options: object) -> list[Form]:
    return [partial(function, option) for option in options]


@dataclass
class Inputs:
    device: str
    scale: float

    def size(self, full: int) -> int:
        return max(16, int(full * self.scale))

    def arange(self, *bounds: int) -> Tensor:
        return torch.arange(*bounds, device=self.device)  # type: ignore[call-overload]

    def uniform(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, device=self.device)

    def skewed(self, high: int, *shape: int) -> Tensor:
        """Ids below `high` by Zipf's law, with the popular ones scattered."""
        ranks = (high ** torch.rand(shape, device=self.device, dtype=torch.float64)).long() - 1
        return self.shuffled(high)[ranks]

    def shuffled(self, count: int) -> Tensor:
        return torch.randperm(count, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device)

    def edges(self, count: int, nodes: int) -> Tensor:
        """An edge_index in which about a third of the edges repeat."""
        return self.uniform(nodes, 2, count)[:, self.uniform(count, count)]

    def scans(self, points: int) -> tuple[Tensor, Tensor]:
        """Turned copies of a flat cloud: positions, and the scan of each point."""
        scan = self.normal(70_000, 3) * torch.tensor([6.0, 6.0, 0.2], device=self.device)
        count = self.size(points)
        batch = self.arange(count) // len(scan)
        x, y, z = scan[self.arange(count) % len(scan)].unbind(1)
        cos, sin = batch.cos(), batch.sin()
        pos = torch.stack([x * cos - y * sin, x * sin + y * cos, z], 1)
        return pos - pos.amin(0), batch

    def triangle_soup(self, corners: int) -> Tensor:
        """Shifted copies of a mesh, three corners for each triangle."""
        soup = self.normal(12_000, 3)[self.uniform(12_000, 72_000)]
        position = self.arange(self.size(corners) // 3 * 3)
        return soup[position % len(soup)] + 3.0 * (position // len(soup) + 1)[:, None]


def hashed(ids: Tensor) -> Tensor:
    return ids * 0x2545F4914F6CDD1D


def cells(pos: Tensor, batch: Tensor, size: float) -> Tensor:
    return torch.cat([batch[:, None].int(), (pos / size).int()], 1)


def pack(cell: Tensor) -> Tensor:
    """Up to four small, non-negative columns as one int64, in the same order."""
    key = cell[..., 0].long()
    for column in cell.unbind(-1)[1:]:
        key = torch.add(column, key, alpha=1 << 15)
    return key


def positions(tensor: Tensor) -> Tensor:
    return torch.arange(len(tensor), device=tensor.device)


def starts_of(counts: Tensor) -> Tensor:
    return counts.cumsum(0) - counts


def add_rows(values: Tensor, index: Tensor, size: int) -> Tensor:
    return values.new_zeros(size, *values.shape[1:]).index_add_(0, index, values)


def scatter_rows(values: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    index = index.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    empty = values.new_zeros(size, *values.shape[1:])
    return empty.scatter_reduce_(0, index, values, reduce, include_self=False)


def leading(order: Tensor, counts: Tensor, k: int) -> Tensor:
    """The first k members of each group, padded with -1."""
    rank = torch.arange(k, device=order.device)
    place = (starts_of(counts)[:, None] + rank).clamp_(max=len(order) - 1)
    return torch.where(rank < counts[:, None], order[place], -1)


def by_rows(rows: Tensor, index: Tensor) -> Tensor:
    return rows.index_select(0, index)


def by_elements(rows: Tensor, index: Tensor) -> Tensor:
    """Padded rows miss torch's CUDA path for aligned ones, which is slow for short rows."""
    return torch.nn.functional.pad(rows, (0, 1))[:, :-1].index_select(0, index)


def float_bits(score: Tensor) -> Tensor:
    """Integers that are ordered as these float32 are."""
    bits = score.view(torch.int32)
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)).long()


def order_by_two_sorts(key: Tensor, score: Tensor) -> tuple[Tensor, Tensor]:
    by_score = score.argsort(stable=True)
    sorted_key, by_key = key[by_score].sort(stable=True)
    return by_score[by_key], torch.unique_consecutive(sorted_key, return_counts=True)[1]


def order_by_packed_sort(key: Tensor, score: Tensor) -> tuple[Tensor, Tensor]:
    packed, order = torch.add(float_bits(score) + (1 << 31), key, alpha=1 << 32).sort(stable=True)
    return order, torch.unique_consecutive(packed >> 32, return_counts=True)[1]


GATHERS = by_rows, by_elements
ORDERS = order_by_two_sorts, order_by_packed_sort
