"""Queries on tables of ten million rows."""

from collections.abc import Callable

import torch
from torch import Tensor

import flaggems_cpp as fg

from .common import (
    ORDERS,
    Inputs,
    Job,
    OrderBy,
    Outputs,
    add_rows,
    float_bits,
    hashed,
    job,
    leading,
    positions,
    spellings,
    starts_of,
)


def scored_items(make: Inputs) -> tuple[Tensor, Tensor]:
    count = make.size(10_000_000)
    return make.skewed(count // 50, count), make.normal(count)


def per_key(key: Tensor, pick: Callable[[fg.GroupBy], Tensor]) -> Outputs:
    """The keys are ids below a known bound, of which the result has those that occur."""
    groups = fg.GroupBy.from_ids(key, max(len(key) // 50, 1), check=False)
    return (pick(groups)[groups.counts > 0],)


@job
def topk_per_group(make: Inputs) -> Job:
    key, score = scored_items(make)

    def top(order_by: OrderBy) -> Outputs:
        return (leading(*order_by(key, -score), 10),)

    return Job(
        spellings(top, *ORDERS), lambda: per_key(key, lambda groups: groups.topk(score, 10).indices)
    )


@job
def median_per_group(make: Inputs) -> Job:
    key, score = scored_items(make)

    def median(order_by: OrderBy) -> Outputs:
        order, counts = order_by(key, score)
        return (score[order[starts_of(counts) + (counts - 1) // 2]],)

    return Job(
        spellings(median, *ORDERS),
        lambda: per_key(key, lambda groups: groups.reduce(score, "median")),
    )


@job
def sample_per_group(make: Inputs) -> Job:
    """Up to 32 random members of each group, as in neighbour sampling and hard voxelisation."""
    key, _ = scored_items(make)
    generator = torch.Generator(make.device)

    def sorted_shuffle() -> Outputs:
        shuffled = torch.randperm(len(key), device=make.device, generator=generator.manual_seed(0))
        keys, order = key.int()[shuffled].sort(stable=True)
        counts = torch.unique_consecutive(keys, return_counts=True)[1]
        return (leading(shuffled[order], counts, 32),)

    def rewrite() -> Outputs:
        scores = torch.rand(len(key), device=make.device, generator=generator.manual_seed(0))
        return per_key(key, lambda groups: groups.topk(scores, 32).indices)

    def whose(sample: Tensor) -> Outputs:
        """The two draw different members: as many of each group, and none twice."""
        return torch.where(sample < 0, -1, key[sample]), torch.tensor(len(sample.unique()))

    return Job([sorted_shuffle], rewrite, canonical=whose)


def four_columns(make: Inputs, rows: int) -> tuple[Tensor, ...]:
    count = make.size(rows)
    return (
        hashed(make.skewed(count // 100, count)),
        make.uniform(7, count).short(),
        (make.uniform(5, count) - 2) * 0.25,
        make.uniform(2, count).bool(),
    )


@job
def mixed_keys(make: Inputs) -> Job:
    """Count, mean and deviation by (hashed int64, int16, float32, bool)."""
    columns = user, day, price, flag = four_columns(make, 10_000_000)
    amount = make.normal(len(user))

    def scattered(inverse: Tensor, counts: Tensor) -> Outputs:
        member = torch.empty_like(counts).scatter_(0, inverse, positions(inverse))
        keys = [column[member] for column in columns]
        mean = add_rows(amount, inverse, len(counts)) / counts
        squares = add_rows((amount - mean[inverse]) ** 2, inverse, len(counts))
        return *keys, counts, mean, (squares / counts).sqrt()

    def unique_rows() -> Outputs:
        rows = torch.stack([user, day.long(), float_bits(price), flag.long()], 1)
        return scattered(*torch.unique(rows, True, True, True, dim=0)[1:])

    def unique_codes() -> Outputs:
        prices, code = torch.unique(price, return_inverse=True)
        key = (torch.unique(user, return_inverse=True)[1] * 7 + day) * len(prices) + code
        return scattered(*torch.unique(key * 2 + flag, True, True, True)[1:])

    def rewrite() -> Outputs:
        groups = fg.group_by(columns)
        deviation = groups.reduce(amount, "std", correction=0)
        return *groups.values, groups.counts, groups.reduce(amount, "mean"), deviation

    return Job([unique_rows, unique_codes], rewrite)
