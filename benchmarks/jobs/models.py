"""Recommenders and language models."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import flaggems_cpp as fg

from .common import (
    Inputs,
    Job,
    Outputs,
    Step,
    add_rows,
    hashed,
    job,
    positions,
    scatter_rows,
    spellings,
    starts_of,
)


class SortedVocabulary:
    """From ids to slots in plain PyTorch: sorted keys, and a list of the free slots."""

    def __init__(self, resident: Tensor, room: int) -> None:
        self.keys, self.slots = resident.sort()
        self.free = torch.arange(len(resident), room, device=resident.device)

    def deduplicate(self, batch: Tensor) -> tuple[Tensor, Step, Step]:
        """The ids, and the steps from their rows to those of the batch, and back."""
        ids, inverse = torch.unique(batch, return_inverse=True)
        return ids, lambda rows: rows[inverse], lambda x: add_rows(x, inverse, len(ids))

    def look_up(self, ids: Tensor) -> Tensor:
        place = torch.searchsorted(self.keys, ids).clamp_(max=len(self.keys) - 1)
        result = self.slots[place]
        new = (self.keys[place] != ids).nonzero()[:, 0]
        result[new] = self.free[: len(new)]
        self.keys, order = torch.cat([self.keys, ids[new]]).sort()
        self.slots = torch.cat([self.slots, self.free[: len(new)]])[order]
        self.free = self.free[len(new) :]
        return result

    def evict(self, last_seen: Tensor, oldest: int) -> Tensor:
        kept = last_seen[self.slots] >= oldest
        freed = self.slots[~kept]
        self.free = torch.cat([freed, self.free])
        self.keys, self.slots = self.keys[kept], self.slots[kept]
        return freed

    def contents(self) -> Outputs:
        return self.keys, self.slots


class IndexVocabulary:
    """The index's ids are the slots."""

    def __init__(self, resident: Tensor) -> None:
        self.index = fg.Index(resident)

    def deduplicate(self, batch: Tensor) -> tuple[Tensor, Step, Step]:
        groups = fg.group_by(batch)
        return groups.values, groups.broadcast, partial(groups.reduce, reduce="sum")

    def look_up(self, ids: Tensor) -> Tensor:
        return self.index.add(ids)

    def evict(self, last_seen: Tensor, oldest: int) -> Tensor:
        slots = self.index.ids
        return self.index.remove(self.index[slots[last_seen[slots] < oldest]])

    def contents(self) -> Outputs:
        return self.index.values, self.index.ids


@job
def recsys_vocabulary(make: Inputs) -> Job:
    """Eight steps of id -> slot, lookup, summed gradient and SGD. Every fourth evicts stale ids."""
    steps, count = 8, make.size(400_000)
    batches = hashed(make.skewed(50 * count, steps, count))
    resident = hashed(make.arange(5 * count))
    room = len(resident) + steps * count
    upstream = make.normal(count, 64)

    def train(vocabulary: SortedVocabulary | IndexVocabulary) -> Outputs:
        weights = torch.zeros(room, 64, device=make.device)
        last_seen = make.arange(room) % 32 * -1
        for step, batch in enumerate(batches):
            ids, spread, accumulate = vocabulary.deduplicate(batch)
            slots = vocabulary.look_up(ids)
            rows = weights[slots]
            gradient = accumulate(spread(rows) + upstream)
            weights[slots] = rows.sub_(gradient, alpha=1e-5)
            last_seen[slots] = step
            if step % 4 == 3:
                weights.index_fill_(0, vocabulary.evict(last_seen, step - 28), 0)
        return *vocabulary.contents(), weights

    def by_id(ids: Tensor, slots: Tensor, weights: Tensor) -> Outputs:
        ids, order = ids.sort()
        return ids, weights[slots[order]]

    return Job(
        [lambda: train(SortedVocabulary(resident, room))],
        lambda: train(IndexVocabulary(resident)),
        canonical=by_id,
    )


@job
def moe_routing(make: Inputs) -> Job:
    """Eight of 256 experts for each token: the permutation, its inverse, and all 256 counts."""
    expert = make.normal(make.size(32_768), 256).topk(8).indices.flatten()
    ones = torch.ones_like(expert)

    def inverted(order: Tensor) -> Tensor:
        return torch.empty_like(order).scatter_(0, order, positions(order))

    def argsorted(dtype: torch.dtype) -> Outputs:
        order = expert.to(dtype).argsort(stable=True)
        return order, inverted(order), add_rows(ones, expert, 256)

    def rewrite() -> Outputs:
        groups = fg.GroupBy.from_ids(expert, 256, check=False)
        return groups.order, inverted(groups.order), groups.counts

    return Job(spellings(argsorted, torch.int64, torch.uint8), rewrite)


def token_sequences(make: Inputs) -> tuple[Tensor, Tensor]:
    """Flat tokens, and the lengths of their sequences, about a third of which repeat."""
    count = make.size(200_000)
    source = make.uniform(count, count)
    lengths = (make.normal(count) * 0.8 + 4).exp().long().clamp(1, 1024)[source]
    starts, row = starts_of(lengths), torch.repeat_interleave(lengths)
    column = positions(row) - starts[row]
    tokens = (hashed(hashed(source[row] * 1024 + column) >> 20) >> 20).remainder(50_000).int()
    return tokens, lengths


def padded_by_index(tokens: Tensor, lengths: Tensor) -> Tensor:
    width = int(lengths.max())
    shift = torch.repeat_interleave(positions(lengths) * width - starts_of(lengths), lengths)
    table = tokens.new_full((len(lengths) * width,), -1)
    return table.scatter_(0, shift + positions(tokens), tokens).view(len(lengths), width)


@job
def ragged_dedup(make: Inputs) -> Job:
    """The first copy of each distinct token sequence, given flat tokens and lengths."""
    tokens, lengths = token_sequences(make)

    def padded() -> Tensor:
        table = tokens.new_full((len(lengths), int(lengths.max())), -1)
        return table.masked_scatter_(positions(table[0]) < lengths[:, None], tokens)

    def unique_rows(pad: Callable[[], Tensor]) -> Outputs:
        values, inverse = torch.unique(pad(), dim=0, return_inverse=True)
        return (scatter_rows(positions(inverse), inverse, len(values), "amin").sort().values,)

    def rewrite() -> Outputs:
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        sequences = torch.nested.nested_tensor_from_jagged(tokens, offsets)
        return fg.unique(sequences, dim=0, sorted=False, return_index=True)[1:]

    return Job(spellings(unique_rows, padded, partial(padded_by_index, tokens, lengths)), rewrite)
