"""How `torch.vmap` maps the operators that work with groups, without a loop."""

from typing import Any

import torch
from torch import Tensor
from torch.library import register_vmap
from torch.nn.functional import pad

from ._dtypes import where
from ._native import ops
from ._vmap import Dims, in_front, shifted


class _Shared:
    """One grouping for all entries of a batch, whose values keep the batch as their first dim.

    The methods take a tensor to the operator's form, or back. `dim` is one of the batched tensor.
    """

    def __init__(self, grouping: list[Tensor]) -> None:
        self.grouping = grouping

    def dim(self, dim: int) -> int:
        return dim

    def join_slices(self, values: Tensor, dim: int) -> Tensor:
        return values

    join_groups = split_slices = split_groups = join_slices

    def split_positions(self, positions: Tensor, dim: int) -> Tensor:
        return positions

    def masked(self, values: Tensor, dim: int, outside: int) -> Tensor:
        return values


class _Joined:
    """The groupings of a batch as one, with the methods of `_Shared`.

    Each entry gains a group in front and one behind, for its slices that are in no group.
    """

    def __init__(self, inverse: Tensor, order: Tensor, offsets: Tensor) -> None:
        self.batch, self.slices = order.shape
        self.groups = offsets.size(1) + 1
        self.inverse, self.order, self.offsets = inverse, order, offsets
        entry = torch.arange(self.batch, device=order.device)[:, None]
        self.start = entry * self.slices
        bounds = (pad(offsets, (1, 0)) + self.start).flatten()
        self.grouping = [
            torch.where(inverse < 0, -1, inverse + entry * self.groups + 1).flatten(),
            (order + self.start).flatten(),
            pad(bounds, (0, 1), value=order.numel()),
        ]

    def dim(self, dim: int) -> int:
        return dim - 1

    def join_slices(self, values: Tensor, dim: int) -> Tensor:
        return values.movedim(0, dim - 1).flatten(dim - 1, dim)

    def join_groups(self, per_group: Tensor, dim: int) -> Tensor:
        spare = per_group.new_zeros((*per_group.shape[:dim], 1, *per_group.shape[dim + 1 :]))
        return self.join_slices(torch.cat([spare, per_group, spare], dim), dim)

    def split_slices(self, values: Tensor, dim: int) -> Tensor:
        return values.unflatten(dim - 1, (self.batch, self.slices)).movedim(dim - 1, 0)

    def split_groups(self, per_group: Tensor, dim: int) -> Tensor:
        split = per_group.unflatten(dim - 1, (self.batch, self.groups)).movedim(dim - 1, 0)
        return split.narrow(dim, 1, self.groups - 2)

    def split_positions(self, positions: Tensor, dim: int) -> Tensor:
        split = self.split_groups(positions, dim)
        return (split - self.start.view(self.batch, *[1] * (split.dim() - 1))).clamp_min(-1)

    def masked(self, values: Tensor, dim: int, outside: int) -> Tensor:
        """Undoes what the added groups gave to their members."""
        shape = (self.batch, *[1] * (dim - 1), self.slices, *[1] * (values.dim() - dim - 1))
        return where((self.inverse < 0).reshape(shape), values.new_full((), outside), values)


def _joined(info: Any, dims: Dims, grouping: list[Tensor]) -> _Joined:
    return _Joined(*(in_front(info, *pair) for pair in zip(grouping, dims, strict=False)))


def _layout(info: Any, dims: Dims, *grouping: Tensor) -> _Shared | _Joined:
    """`dims` starts with those of the grouping."""
    mapped = any(dim is not None for dim in dims[:3])
    return _joined(info, dims, list(grouping)) if mapped else _Shared(list(grouping))


def _from_ids(
    info: Any, dims: Dims, ids: Tensor, num_groups: int
) -> tuple[tuple[Tensor, ...], Dims]:
    """Each entry gains a last group for its slices that are in no other."""
    ids = in_front(info, ids, dims[0])
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"ids must hold integers, but got {ids.dtype}")
    batch, slices = ids.size(0), ids.shape[1:].numel()
    own = ids.reshape(batch, slices).long()
    outside = (own < 0) | (own >= num_groups)
    entry = torch.arange(batch, device=ids.device)[:, None]
    joined = torch.where(outside, num_groups, own) + entry * (num_groups + 1)
    _, _, order, offsets = ops._from_ids(joined, batch * (num_groups + 1))
    return (
        torch.arange(num_groups, device=ids.device),
        torch.where(outside, -1, own).view(ids.shape),
        order.view(batch, slices) - entry * slices,
        offsets[:-1].view(batch, num_groups + 1) - entry * slices,
    ), (None, 0, 0, 0)


def _from_checked_ids(
    info: Any, dims: Dims, ids: Tensor, num_groups: int
) -> tuple[tuple[Tensor, ...], Dims]:
    ops._from_checked_ids(ids, num_groups)
    return _from_ids(info, dims, ids, num_groups)


register_vmap(ops._from_ids.default, _from_ids)
register_vmap(ops._from_checked_ids.default, _from_checked_ids)


@register_vmap(ops._ranks.default)
def _ranks(info: Any, dims: Dims, *grouping: Tensor) -> tuple[Tensor, int]:
    joined = _joined(info, dims, list(grouping))
    return joined.masked(joined.split_slices(ops._ranks(*joined.grouping), 1), 1, -1), 0


@register_vmap(ops._reduce.default)
def _reduce(info: Any, dims: Dims, values: Tensor, *rest: Any) -> tuple[tuple[Tensor, ...], Dims]:
    layout = _layout(info, dims[1:], *rest[:3])
    reduce, dim, *options = rest[3:]
    values = in_front(info, values, dims[0])
    dim = shifted(dim, values)
    result, ties = ops._reduce(
        layout.join_slices(values, dim), *layout.grouping, reduce, layout.dim(dim), *options
    )
    has_ties = ties.shape == result.shape
    if has_ties:
        ties = (layout.split_positions if reduce == "median" else layout.split_groups)(ties, dim)
    split = layout.split_positions if reduce.startswith("arg") else layout.split_groups
    return (split(result, dim), ties), (0, 0 if has_ties else None)


@register_vmap(ops._spread.default)
def _spread(info: Any, dims: Dims, gradient: Tensor, *rest: Any) -> tuple[Tensor, int]:
    layout = _layout(info, dims[1:], *rest[:3])
    reduce, dim, *saved = rest[3:]
    gradient = in_front(info, gradient, dims[0])
    dim = shifted(dim, gradient)
    joins = (layout.join_slices, layout.join_groups, layout.join_groups)
    saved = [
        None if tensor is None else join(in_front(info, tensor, mapped), dim)
        for tensor, mapped, join in zip(saved, dims[6:], joins, strict=True)
    ]
    spread = ops._spread(
        layout.join_groups(gradient, dim), *layout.grouping, reduce, layout.dim(dim), *saved
    )
    return layout.split_slices(spread, dim), 0


def _register_by_slice(operator: Any, tensors: int) -> None:
    """For an operator from some tensors, a grouping, a dim and options to an entry per slice."""

    def rule(info: Any, dims: Dims, *arguments: Any) -> tuple[Tensor, int]:
        layout = _layout(info, dims[tensors:], *arguments[tensors : tensors + 3])
        inputs = [in_front(info, *pair) for pair in zip(arguments[:tensors], dims, strict=False)]
        dim = shifted(arguments[tensors + 3], inputs[0])
        inputs = [layout.join_slices(input, dim) for input in inputs]
        result = operator(*inputs, *layout.grouping, layout.dim(dim), *arguments[tensors + 4 :])
        result = layout.split_slices(result, dim)
        # The others find a slice's group by the inverse, which leaves the added groups out.
        return layout.masked(result, dim, 0) if operator is ops._cumsum.default else result, 0

    register_vmap(operator, rule)


_register_by_slice(ops._softmax.default, 1)
_register_by_slice(ops._softmax_backward.default, 2)
_register_by_slice(ops._cumsum.default, 1)


def _joined_scores(info: Any, dims: Dims, scores: Tensor, *rest: Any) -> tuple[_Joined, Tensor]:
    joined, scores = _joined(info, dims[1:], list(rest[:3])), in_front(info, scores, dims[0])
    if scores.shape != joined.order.shape:
        raise ValueError(
            f"scores must be one number for each of {joined.slices} slices, "
            f"but have shape {list(scores.shape[1:])}"
        )
    return joined, scores.flatten()


@register_vmap(ops._sort_by.default)
def _sort_by(info: Any, dims: Dims, *arguments: Any) -> tuple[Tensor, int]:
    joined, scores = _joined_scores(info, dims, *arguments)
    order = joined.split_slices(ops._sort_by(scores, *joined.grouping, arguments[4]), 1)
    position = torch.arange(joined.slices, device=order.device)
    grouped = (position >= joined.offsets[:, :1]) & (position < joined.offsets[:, -1:])
    return torch.where(grouped, order - joined.start, joined.order), 0


@register_vmap(ops._topk.default)
def _topk(info: Any, dims: Dims, *arguments: Any) -> tuple[tuple[Tensor, Tensor], Dims]:
    joined, scores = _joined_scores(info, dims, *arguments)
    values, indices = ops._topk(scores, *joined.grouping, *arguments[4:])
    return (joined.split_groups(values, 1), joined.split_positions(indices, 1)), (0, 0)
