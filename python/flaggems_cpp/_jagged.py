"""Jagged nested tensors, whose slices are their sequences. Nothing is padded.

A hash stands in for each sequence, and every match is then checked token by token. Should two have
collided, all is done again with another seed. Sorting goes through the distinct sequences a window
of tokens at a time, for as long as they tie.
"""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nested._internal.nested_tensor import NestedTensor

from ._checks import check_slice_count, checked_dim
from ._dtypes import take, where
from ._exact import as_queries, only_usable
from ._native import ops
from ._tuples import matrices

_unique = ops._unique.default
_unique_parts = ops._unique_parts.default
_index_of = ops._index_of.default
_hash = ops._hash_sequences.default
_differ = ops._sequences_differ.default
_take = ops._take_sequences.default

# No input can have been made to collide under seeds that nobody knows.
_FIRST_SEED = random.SystemRandom().getrandbits(62)
# The windows of a round have this many elements, or four for each sequence that still ties.
_WINDOW_ELEMENTS = 1 << 22


def is_jagged(input: object) -> bool:
    return isinstance(input, NestedTensor)


def _is_differentiated(input: Tensor) -> bool:
    return input.requires_grad or torch.autograd.forward_ad._current_level >= 0


def _seeds() -> Iterator[int]:
    return itertools.count(_FIRST_SEED, 0x9E3779B97F4A7)


def _bounds_of(lengths: Tensor) -> Tensor:
    bounds = lengths.new_zeros(len(lengths) + 1, dtype=torch.int64)
    torch.cumsum(lengths, 0, out=bounds[1:])
    return bounds


class Sequences(NamedTuple):
    """Sequences of real numbers, as the operators take them."""

    elements: Tensor
    starts: Tensor
    bounds: Tensor  # Where each would start if they were joined, and the end.
    total: int  # That end, or more.


class Jagged:
    """A nested tensor. Until it is checked, only the operators may follow its offsets."""

    def __init__(self, name: str, input: Any, dim: int | None) -> None:
        self.tokens: Tensor = input.values() if _is_differentiated(input) else input._values
        if checked_dim(dim) not in (0, -1 - self.tokens.dim()):
            raise ValueError(f"{name} is jagged, so it needs dim=0, but got dim={dim}")
        if input._ragged_idx != 1:
            raise ValueError(f"{name} must be jagged along dim 1, but has shape {input.shape}")
        offsets, lengths = input.offsets().long().contiguous(), input.lengths()
        check_slice_count(offsets.size(0) - 1)
        self.name, self.starts, self.bounds = name, offsets[:-1], offsets
        self._lengths: Tensor | None = None if lengths is None else lengths.long()
        self.total = self.tokens.size(0) if self.starts.size(0) > 0 else 0
        # Comparing notices wrong offsets too, which spares a GPU a wait.
        self._plain = self.tokens.dim() == 1 and not self.tokens.is_complex()
        if not (self._plain and lengths is None and self.total > 0 and offsets.is_cuda):
            self.check()
        if lengths is not None:
            self.bounds = _bounds_of(self.lengths())
            self.total = int(self.bounds[-1])

    def lengths(self) -> Tensor:
        if self._lengths is None:
            self._lengths = self.bounds[1:] - self.starts
        return self._lengths

    def check(self) -> None:
        """Waits for the GPU."""
        lengths, room = self.lengths(), self.tokens.size(0) - self.starts
        wrong = ((self.starts < 0) | (lengths < 0) | (lengths > room)).nonzero()
        if len(wrong) > 0:
            at = int(wrong[0])
            start, length = int(self.starts[at]), int(lengths[at])
            raise ValueError(
                f"the offsets of {self.name} must not fall, and must stay within its "
                f"{self.tokens.size(0)} tokens, but sequence {at} goes from {start} to "
                f"{start + length}"
            )

    def sequences(self, tokens: Tensor) -> Sequences:
        """With these tokens in the place of its own. Each number in a token is an element."""
        if self._plain and not _is_differentiated(tokens) and not tokens.is_complex():
            return Sequences(tokens.contiguous(), self.starts, self.bounds, self.total)
        tokens = tokens.detach().resolve_conj()
        tokens = torch.view_as_real(tokens) if tokens.is_complex() else tokens
        width = math.prod(tokens.shape[1:])
        if width == 0:  # Only the lengths differ.
            tokens, width = tokens.new_zeros(tokens.size(0), dtype=torch.uint8), 1
        elements = tokens.contiguous().view(-1)
        if width == 1:
            return Sequences(elements, self.starts, self.bounds, self.total)
        return Sequences(elements, self.starts * width, self.bounds * width, self.total * width)

    def joined(self, starts: Tensor, offsets: Tensor) -> Tensor:
        """A nested tensor of the sequences that have these starts, at these offsets."""
        total, tokens = int(offsets[-1]), self.tokens
        differentiated = _is_differentiated(tokens)
        if self._plain and not differentiated:
            picked = _take(tokens.contiguous(), starts, offsets, total)
        else:
            every = torch.arange(tokens.size(0), device=tokens.device)
            picked = take(tokens, 0, _take(every, starts, offsets, total))
        # The public way records a view for autograd, which takes longer than all the rest.
        make = torch.nested.nested_tensor_from_jagged if differentiated else NestedTensor
        return make(picked, offsets)


def _window(own: Sequences, starts: Tensor, left: Tensor, width: int) -> Tensor:
    """The next elements of some sequences, filled up with the least that there is."""
    step = torch.arange(width, device=starts.device)
    places = (starts[:, None] + step).clamp_max_(len(own.elements) - 1)
    window = take(own.elements, 0, places.view(-1)).view(places.shape)
    window = window.float() if window.is_floating_point() and window.itemsize == 1 else window
    if window.is_floating_point():
        least: float = -math.inf
    else:
        least = 0 if window.dtype == torch.bool else torch.iinfo(window.dtype).min
    return where(step < left[:, None], window, window.new_full((), least))


def _sorted_order(own: Sequences, chosen: Tensor) -> Tensor:
    """The stable order of some of the sequences."""
    if len(chosen) < 2 or own.total == 0:
        return torch.arange(len(chosen), device=chosen.device)
    starts, left = own.starts.index_select(0, chosen), own.bounds.diff().index_select(0, chosen)
    # The first place of those that each one ties with; for all, and for those that still tie.
    ranks = before = torch.zeros_like(chosen)
    tied = torch.arange(len(chosen), device=chosen.device)
    depth = 0
    while len(tied) > 1:
        width = max(min(_WINDOW_ELEMENTS // len(tied), max(8 * depth, 8)), 4)
        window = _window(own, starts, left, width)
        keys = matrices([before.int(), window, left.clamp_max(width + 1).int()])
        first, inverse, counts = _unique_parts(keys, True, True, True, True)
        if len(first) == len(chosen):
            return first
        before, places = before[first], counts.cumsum(0) - counts
        before = (before + places - places[torch.searchsorted(before, before)])[inverse]
        ranks[tied] = before
        kept = ((counts[inverse] > 1) & (left > width)).nonzero().view(-1)
        tied, before, starts, left = (
            tied[kept],
            before[kept],
            starts[kept] + width,
            left[kept] - width,
        )
        depth += width
    return ranks.argsort(stable=True)


def unique_all(
    name: str, input: Tensor, dim: int | None, sorted: bool, equal_nan: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    jagged = Jagged(name, input, dim)
    own = jagged.sequences(jagged.tokens)
    for seed in _seeds():
        hashes = _hash(*own, equal_nan, seed, 0)
        lengths = jagged.lengths()  # While the GPU hashes.
        _, indices, inverse, counts = _unique(hashes, None, False, False, True, True, True)
        failed = _differ(*own, equal_nan, *own[:3], indices.index_select(0, inverse))
        if sorted and not failed:
            order = _sorted_order(own, indices)
            indices, counts = indices.index_select(0, order), counts.index_select(0, order)
            inverse = _index_of(inverse, order, 0, False)
        offsets = _bounds_of(lengths.index_select(0, indices))
        starts = jagged.starts.index_select(0, indices)
        if not failed:  # Asked last, so that the host has not waited for the comparison.
            break
        jagged.check()
    return jagged.joined(starts, offsets), indices, inverse, counts


def index_of(
    names: tuple[str, str], queries: Tensor, table: Tensor, dim: int | None, equal_nan: bool
) -> Tensor:
    if not (is_jagged(queries) and is_jagged(table)):
        raise ValueError(f"{names[0]} and {names[1]} must both be jagged, or neither")
    sought, known = Jagged(names[0], queries, dim), Jagged(names[1], table, dim)
    sought.check()
    known.check()
    for what, own, other in (
        ("device", sought.tokens.device, known.tokens.device),
        ("token shape", tuple(sought.tokens.shape[1:]), tuple(known.tokens.shape[1:])),
    ):
        if own != other:
            raise ValueError(
                f"{names[0]} and {names[1]} must have the same {what}, but got {own} and {other}"
            )
    (tokens,), usable = as_queries([sought.tokens], [known.tokens.dtype])
    if usable is not None:
        unfit = _bounds_of(~usable)
        usable = unfit[sought.starts] == unfit[sought.starts + sought.lengths()]
    sides = sought.sequences(tokens), known.sequences(known.tokens)
    for seed in _seeds():
        hashes = (_hash(*side, equal_nan, seed, k) for k, side in enumerate(sides))
        positions = _index_of(*hashes, 0, False)
        if not _differ(*sides[0], equal_nan, *sides[1][:3], positions):
            break
    return only_usable(positions, usable)
