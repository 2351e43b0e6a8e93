"""Graphs and sparse tensors. The stock forms of the `pyg` jobs are PyTorch Geometric's own."""

import torch
from torch import Tensor

import flaggems_cpp as fg

from .common import (
    GATHERS,
    Gather,
    Inputs,
    Job,
    Outputs,
    add_rows,
    hashed,
    job,
    need,
    positions,
    scatter_rows,
    spellings,
    starts_of,
)


@job
def pyg_coalesce(make: Inputs) -> Job:
    coalesce = need("torch_geometric.utils").coalesce
    nodes = make.size(1_000_000)
    edges, weight = make.edges(10 * nodes, nodes), make.normal(10 * nodes)

    def rewrite() -> Outputs:
        groups = fg.group_by(edges, 1)
        return groups.values, groups.reduce(weight, "sum")

    return Job([lambda: coalesce(edges, weight, nodes)], rewrite)


@job
def pyg_to_undirected(make: Inputs) -> Job:
    to_undirected = need("torch_geometric.utils").to_undirected
    nodes = make.size(1_000_000)
    edges = make.edges(5 * nodes, nodes)
    return Job(
        [lambda: (to_undirected(edges, num_nodes=nodes),)],
        lambda: (fg.unique(torch.cat([edges, edges.flip(0)], 1), dim=1),),
    )


@job
def pyg_subgraph(make: Inputs) -> Job:
    subgraph = need("torch_geometric.utils").subgraph
    nodes = make.size(2_000_000)
    edges = make.uniform(nodes, 2, 10 * nodes)
    subset = make.shuffled(nodes)[: nodes // 10]

    def rewrite() -> Outputs:
        source = fg.index_of(edges[0], subset)
        kept = (source >= 0).nonzero()[:, 0]
        target = fg.index_of(edges[1].index_select(0, kept), subset)
        both = (target >= 0).nonzero()[:, 0]
        return (torch.stack([source[kept[both]], target[both]]),)

    return Job([lambda: subgraph(subset, edges, relabel_nodes=True, num_nodes=nodes)[:1]], rewrite)


@job
def gat_softmax(make: Inputs) -> Job:
    """Softmax of 8 heads by destination, with backward. The fixed graph is grouped once."""
    nodes = make.size(250_000)
    target = make.uniform(nodes, 20 * nodes)
    logits = make.normal(len(target), 8).requires_grad_()
    upstream = make.normal(len(target), 8)
    groups = fg.GroupBy.from_ids(target, nodes)

    def finish(weight: Tensor) -> Outputs:
        return weight, torch.autograd.grad(weight, logits, upstream)[0]

    def scattered(gather: Gather) -> Outputs:
        top = scatter_rows(logits.detach(), target, nodes, "amax")
        weight = (logits - gather(top, target)).exp()
        weight = weight / gather(add_rows(weight, target, nodes), target)
        return finish(weight)

    return Job(spellings(scattered, *GATHERS), lambda: finish(groups.softmax(logits)))


@job
def sparse_coalesce(make: Inputs) -> Job:
    side = make.size(1_000_000)
    indices, values = make.edges(10 * side, side), make.normal(10 * side)

    def coalesce() -> Outputs:
        result = torch.sparse_coo_tensor(indices, values, (side, side)).coalesce()
        return result.indices(), result.values()

    def rewrite() -> Outputs:
        groups = fg.group_by(indices, 1)
        summed = groups.reduce(values, "sum")
        result = torch.sparse_coo_tensor(groups.values, summed, (side, side), is_coalesced=True)
        return result.indices(), result.values()

    return Job([coalesce], rewrite)


@job
def kg_filter_negatives(make: Inputs) -> Job:
    """Which of 256 corrupted tails for each positive are known triples. Tables are built once."""
    entities, count = make.size(1_000_000), make.size(10_000_000)
    columns = make.skewed(entities, count), make.skewed(500, count), make.uniform(entities, count)
    known = torch.stack(columns, 1)
    positives = known[make.uniform(len(known), make.size(8192))]
    tails = make.uniform(entities, len(positives), 256)

    def key(rows: Tensor, tail: Tensor) -> Tensor:
        return (rows[..., 0] * 500 + rows[..., 1]) * entities + tail

    table = key(known, known[:, 2]).sort().values
    index = fg.Index(table)

    def searched() -> Outputs:
        wanted = key(positives[:, None], tails)
        return (table[torch.searchsorted(table, wanted).clamp_(max=len(table) - 1)] == wanted,)

    return Job([searched], lambda: (index.contains(key(positives[:, None], tails)),))


@job
def kg_join(make: Inputs) -> Job:
    """Two-hop paths: a many-to-many inner join of one table's tails with another's heads."""
    entities = make.size(2_000_000)
    left, right = (hashed(make.uniform(entities, n * entities)) for n in (1, 3))

    def sort_merge() -> Outputs:
        table, order = right.sort(stable=True)
        first = torch.searchsorted(table, left)
        matches = torch.searchsorted(table, left, right=True) - first
        left_row = torch.repeat_interleave(matches)
        shift = first - starts_of(matches)
        return left_row, order[positions(left_row) + shift[left_row]]

    return Job([sort_merge], lambda: fg.join(left, right))
