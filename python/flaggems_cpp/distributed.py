"""Unique slices across the ranks of a `torch.distributed` process group.

Each rank removes its own duplicates, and sends each remaining slice to the rank that owns its part
of the sorted order. The owners remove duplicates again, and send the group numbers back.
"""

from __future__ import annotations

import math

import torch
import torch.distributed as dist
from torch import Tensor

from . import _unique
from ._checks import Keys, check_tensor, checked_int
from ._collectives import Peers
from ._copies import concatenated
from ._tuples import Parts, unpacked
from ._unique import UniqueAll

__all__ = ["unique_all"]

# A rank's share exceeds the even one by about one part in the root of this, at random.
_SAMPLES_PER_OWNER = 256
# Of long slices, a rank offers no more samples than fit in this.
_SAMPLE_BYTES = 1 << 20
# A search looks at about this many slices in each step.
_SEARCH_WIDTH = 1024


def unique_all(
    shard: Keys, dim: int = 0, *, group: dist.ProcessGroup | None = None, equal_nan: bool = False
) -> UniqueAll:
    """`flaggems_cpp.unique_all` of all shards concatenated in rank order. Every rank must call it.

    Rank `r` gets the `r`-th contiguous part of `values`, `indices` and `counts`, which may be
    empty, and `inverse_indices` for its own slices. Both index outputs hold global positions. If
    the ranks disagree, or one has a bad argument, all of them raise. No gradient flows.

    >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    >>> [tensor.tolist() for tensor in unique_all(torch.tensor([[5, 1], [2, 9], [5, 1]]))]
    [[[2, 9], [5, 1]], [1, 0], [1, 0, 1], [1, 2]]
    >>> dist.destroy_process_group()
    """
    peers = Peers(group, shard[0] if isinstance(shard, tuple) and shard else shard)
    with peers.agreeing() as facts:
        if not isinstance(shard, tuple):
            check_tensor("shard", shard)
        dim = checked_int("flaggems_cpp.distributed.unique_all(): dim", dim)
        parts = Parts("shard", shard if isinstance(shard, tuple) else (shard,), dim)
        fronts = parts.in_front()
        peers.check_device(fronts[0])
        slices = parts.keys() if isinstance(shard, tuple) else fronts[0].detach()
        local = _unique.unique_all(slices, 0, equal_nan=equal_nan)
        listed = _in_brackets if isinstance(shard, tuple) else "".join
        facts.shared = {
            "dtype": listed([str(part.dtype) for part in fronts]),
            "device type": slices.device.type,
            "slice shape": listed([str(tuple(part.shape[1:])) for part in fronts]),
            "dim": listed([str(own) for own in parts.dims]),
            "equal_nan": str(bool(equal_nan)),
        }
        facts.sizes = [len(slices), len(local.counts)]
    slice_counts, unique_counts = zip(*facts.all_sizes, strict=True)
    local.indices.add_(sum(slice_counts[: peers.rank]))

    sent = _route(peers, local.values, unique_counts)
    sizes = peers.gather(torch.tensor(sent)).tolist()
    received = [row[peers.rank] for row in sizes]
    values, firsts, counts = (
        peers.exchange(tensor, sent, received)
        for tensor in (local.values, local.indices, local.counts)
    )
    local_inverse = local.inverse_indices
    del local

    # Slices arrive in rank order, so the first copy of each is the first in the whole input.
    with peers.agreeing() as facts:
        values, kept, inverse, _ = _unique.unique_all(values, 0, equal_nan=equal_nan)
        firsts = firsts.index_select(0, kept)
        counts = torch.zeros_like(kept).index_add_(0, inverse, counts)
        facts.sizes = [len(kept)]
    inverse.add_(sum(sizes[0] for sizes in facts.all_sizes[: peers.rank]))
    numbers = peers.exchange(inverse, received, sent).index_select(0, local_inverse)
    if isinstance(shard, Tensor):
        return UniqueAll(values.movedim(0, dim).contiguous(), firsts, numbers, counts)
    unique_parts = tuple(part.movedim(0, dim).contiguous() for part in unpacked(values, fronts))
    return UniqueAll(unique_parts, firsts, numbers, counts)


def _in_brackets(texts: list[str]) -> str:
    return f"({', '.join(texts)})"


def _route(peers: Peers, values: Tensor, unique_counts: tuple[int, ...]) -> list[int]:
    """How many of this rank's sorted unique slices belong to each rank."""
    slice_bytes = math.prod(values.shape[1:]) * values.element_size()
    most = max(2, _SAMPLE_BYTES // max(slice_bytes, 1))
    step = max(
        1, sum(unique_counts) // (_SAMPLES_PER_OWNER * peers.size), max(unique_counts) // most
    )
    # Each sample stands for `step` slices. The ranks start at different offsets, or else those with
    # like data would all offer the same quantiles.
    offsets = [step * (2 * rank + 1) // (2 * peers.size) for rank in range(peers.size)]
    offered = [
        len(range(offset, count, step))
        for offset, count in zip(offsets, unique_counts, strict=True)
    ]
    own = values[offsets[peers.rank] :: step]
    samples = peers.exchange(concatenated([own] * peers.size), [len(own)] * peers.size, offered)

    # All NaNs count as one value here, which keeps tied slices on one rank.
    candidates = _unique.unique(samples, dim=0, equal_nan=True)
    if len(candidates) == 0:
        return [len(values)] + [0] * (peers.size - 1)
    cuts = [0]
    for rank in range(1, peers.size):
        at = rank * len(candidates) // peers.size
        cuts.append(_count_below(values, cuts[-1], candidates[at : at + 1]))
    return [end - begin for begin, end in zip(cuts, [*cuts[1:], len(values)], strict=True)]


def _count_below(values: Tensor, low: int, splitter: Tensor) -> int:
    """The number of sorted `values` below the splitter, given that the first `low` are."""
    high = len(values)
    while low < high:
        step = -((low - high) // _SEARCH_WIDTH)
        probes = concatenated([splitter, values[low:high:step]])
        ranks = _unique.unique(probes, return_inverse=True, dim=0, equal_nan=True)[1]
        below = int((ranks[1:] < ranks[0]).sum())
        high = min(high, low + below * step)
        low = max(low, low + (below - 1) * step + 1)
    return low
