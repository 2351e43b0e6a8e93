"""Point clouds and meshes. The stock forms of the `pyg` jobs are PyTorch Geometric's own."""

from functools import partial

import torch
from torch import Tensor

import flaggems_cpp as fg

from .common import (
    GATHERS,
    Gather,
    Inputs,
    Job,
    Outputs,
    Step,
    add_rows,
    cells,
    job,
    need,
    pack,
    positions,
    scatter_rows,
    spellings,
)


@job
def pyg_consecutive_cluster(make: Inputs) -> Job:
    consecutive_cluster = need("torch_geometric.nn.pool.consecutive").consecutive_cluster
    cluster = pack(cells(*make.scans(2_000_000), 0.1))

    def rewrite() -> Outputs:
        _, first, inverse = fg.unique(cluster, return_inverse=True, return_index=True)
        return inverse, first

    return Job(
        [lambda: consecutive_cluster(cluster)],
        rewrite,
        canonical=lambda ids, member: (ids, ids[member]),
    )


@job
def pyg_voxel_max_pool(make: Inputs) -> Job:
    """PyG's voxel_grid needs pyg-lib, so the cell numbers are packed here."""
    max_pool, batch_of = need("torch_geometric.nn").max_pool, need("torch_geometric.data").Batch
    pos, batch = make.scans(1_000_000)
    source = make.arange(len(pos)).repeat_interleave(8)
    edges = torch.stack([source, (source + make.uniform(64, len(source)) + 1) % len(pos)])
    x = make.normal(len(pos), 32)
    data = batch_of(x=x, pos=pos, batch=batch, edge_index=edges)

    def published() -> Outputs:
        pooled = max_pool(pack(cells(pos, batch, 0.2)), data)
        return pooled.x, pooled.pos, pooled.batch, pooled.edge_index

    def rewrite() -> Outputs:
        groups = fg.group_by(cells(pos, batch, 0.2))
        coarse = fg.unique(groups.inverse_indices[edges], dim=1)
        pooled = groups.reduce(x, "amax"), groups.reduce(pos, "mean")
        return *pooled, groups.values[:, 0].long(), coarse[:, coarse[0] != coarse[1]]

    return Job([published], rewrite)


@job
def voxel_pool_argmax(make: Inputs) -> Job:
    """Grid pooling as in point transformers: centroids, max with its argmax, and the backward."""
    pos, batch = make.scans(2_000_000)
    x = make.normal(len(pos), 64).requires_grad_()
    row = positions(pos).int()[:, None]

    def finish(centroids: Tensor, winner: Tensor) -> Outputs:
        pooled = x.gather(0, winner)
        return centroids, pooled, winner, torch.autograd.grad(pooled, x, pooled.detach())[0]

    def scattered() -> Outputs:
        key = pack(cells(pos, batch, 0.1))
        _, inverse, counts = torch.unique(key, return_inverse=True, return_counts=True)
        top = scatter_rows(x.detach(), inverse, len(counts), "amax")
        candidates = torch.where(x == top[inverse], row, len(x))
        winner = scatter_rows(candidates, inverse, len(counts), "amin").long()
        return finish(add_rows(pos, inverse, len(counts)) / counts[:, None], winner)

    def rewrite() -> Outputs:
        groups = fg.group_by(cells(pos, batch, 0.1))
        return finish(groups.reduce(pos, "mean"), groups.reduce(x, "argmax"))

    return Job([scattered], rewrite)


@job
def pillar_features(make: Inputs) -> Job:
    """A dynamic pillar encoder: offsets from the mean, a layer, the max joined back, backward."""
    pos, batch = make.scans(1_000_000)
    weight = make.normal(6, 32).requires_grad_()

    def encode(mean: Step, amax: Step, spread: Step) -> Outputs:
        hidden = (torch.cat([pos, pos - spread(mean(pos))], 1) @ weight).relu()
        pillars = amax(torch.cat([hidden, spread(amax(hidden))], 1))
        return pillars, torch.autograd.grad(pillars, weight, torch.ones_like(pillars))[0]

    def scattered(gather: Gather) -> Outputs:
        key = pack(cells(pos[:, :2], batch, 0.16))
        _, inverse, counts = torch.unique(key, return_inverse=True, return_counts=True)
        return encode(
            lambda x: add_rows(x, inverse, len(counts)) / counts[:, None],
            lambda x: scatter_rows(x, inverse, len(counts), "amax"),
            lambda x: gather(x, inverse),
        )

    def rewrite() -> Outputs:
        groups = fg.group_by(cells(pos[:, :2], batch, 0.16))
        mean, amax = (partial(groups.reduce, reduce=name) for name in ("mean", "amax"))
        return encode(mean, amax, groups.broadcast)

    return Job(spellings(scattered, *GATHERS), rewrite, tolerance=5e-3)


@job
def sparse_conv_map(make: Inputs) -> Job:
    """For each of 27 offsets, the pairs of voxels that a submanifold convolution joins."""
    voxels = fg.unique(cells(*make.scans(2_000_000), 0.05) + 1, dim=0, sorted=False)
    step = make.arange(-1, 2).int()
    offsets = torch.cartesian_prod(step[1:2], step, step, step)

    def pairs(neighbour: Tensor, found: Tensor) -> Outputs:
        offset, output = found.nonzero().unbind(1)
        return offset, output, neighbour[offset, output]

    def searched() -> Outputs:
        key = pack(voxels)
        table, order = key.sort()
        wanted = key + pack(offsets)[:, None]
        slot = torch.searchsorted(table, wanted).clamp_(max=len(table) - 1)
        offset, output, slot = pairs(slot, table[slot] == wanted)
        return offset, output, order[slot]

    def rewrite() -> Outputs:
        key = pack(voxels)
        neighbour = fg.index_of(key + pack(offsets)[:, None], key, dim=None)
        return pairs(neighbour, neighbour >= 0)

    return Job([searched], rewrite)


@job
def mesh_weld_edges(make: Inputs) -> Job:
    soup = make.triangle_soup(6_000_000)

    def sides(faces: Tensor) -> tuple[Tensor, Tensor]:
        following = faces.roll(-1, 1)
        return torch.minimum(faces, following).flatten(), torch.maximum(faces, following).flatten()

    def unique_rows() -> Outputs:
        vertices, corner = torch.unique(soup, dim=0, return_inverse=True)
        low, high = sides(corner.view(-1, 3))
        key, uses = torch.unique(low << 32 | high, return_counts=True)
        return vertices, corner, torch.stack([key >> 32, key & 0xFFFFFFFF]), uses

    def rewrite() -> Outputs:
        vertices, corner = fg.unique(soup, dim=0, return_inverse=True)
        edges = torch.stack(sides(corner.view(-1, 3)))
        return vertices, corner, *fg.unique(edges, dim=1, return_counts=True)

    return Job([unique_rows], rewrite)
