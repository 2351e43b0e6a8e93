"""Metrics, against torchmetrics and against a vectorised form in plain PyTorch."""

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
    job,
    need,
    positions,
    spellings,
    starts_of,
)


@job
def metrics_mutual_info(make: Inputs) -> Job:
    score = need("torchmetrics.functional.clustering").normalized_mutual_info_score
    count = make.size(5_000_000)
    target = make.uniform(1000, count)
    predicted = (target + make.skewed(1000, count)) % 1000

    def entropy(counts: Tensor) -> Tensor:
        share = counts / count
        return -(share * share.log()).sum()

    def rewrite() -> Outputs:
        joint = entropy(fg.unique(torch.stack([predicted, target]), dim=1, return_counts=True)[1])
        one, other = (entropy(fg.unique(x, return_counts=True)[1]) for x in (predicted, target))
        return ((one + other - joint) / ((one + other) / 2),)

    return Job([lambda: (score(predicted, target, "arithmetic"),)], rewrite, tolerance=1e-3)


class Retrieval:
    """Mean average precision over queries of about a hundred documents."""

    def __init__(self, make: Inputs, queries: int) -> None:
        self.queries, count = queries, 100 * queries
        self.query = make.uniform(queries, count)
        self.score = (make.shuffled(count) + 1).float() / count
        self.relevant = make.uniform(10, count) == 0

    def stock(self, order_by: OrderBy) -> Outputs:
        order, counts = order_by(self.query, -self.score)
        group = torch.repeat_interleave(counts, output_size=len(order))
        start, hit = starts_of(counts), self.relevant[order].long()
        seen = hit.cumsum(0)
        before = (seen - hit)[start]
        precision = hit * (seen - before[group]) / (positions(hit) - start[group] + 1)
        hits = seen[start + counts - 1] - before
        return ((add_rows(precision, group, len(counts)) / hits.clamp(min=1)).mean(),)

    def rewrite(self) -> Outputs:
        groups = fg.GroupBy.from_ids(self.query, self.queries, check=False)
        ranked = groups.sort_by(self.score, descending=True)
        hit = self.relevant[ranked.order].float()
        runs = fg.GroupBy.from_offsets(ranked.offsets, len(hit), check=False)
        precision = hit * runs.cumsum(hit) / (runs.ranks + 1)
        return ((runs.reduce(precision, "sum") / runs.reduce(hit, "sum").clamp(min=1)).mean(),)


@job
def metrics_map_published(make: Inputs) -> Job:
    """torchmetrics loops over the queries in Python, so this ratio is not the package's merit."""
    metric = need("torchmetrics.retrieval").RetrievalMAP().to(make.device)
    task = Retrieval(make, make.size(200))

    def published() -> Outputs:
        metric.reset()
        metric.update(task.score, task.relevant, task.query)
        return (metric.compute(),)

    return Job([published], task.rewrite, in_mean=False)


@job
def metrics_map_vectorised(make: Inputs) -> Job:
    task = Retrieval(make, make.size(50_000))
    return Job(spellings(task.stock, *ORDERS), task.rewrite)
