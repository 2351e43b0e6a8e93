"""The unique family of functions."""

from typing import Any, NamedTuple

from torch import Tensor

from . import _jagged
from ._checks import (
    Keys,
    Number,
    check_slice_count,
    check_tensor,
    checked_count,
    checked_dim,
    checked_fill_value,
    scalar_like,
)
from ._copies import flattened
from ._dtypes import kind_of, where
from ._groups import GroupBy
from ._jagged import is_jagged
from ._native import ops
from ._public import public, result_tuple
from ._tuples import Parts, matrices

_unique = ops._unique.default
_unique_padded = ops._unique_padded.default
_group_by = ops._group_by.default
_unique_parts = ops._unique_parts.default
_group_parts = ops._group_parts.default


@result_tuple
class UniqueAll(NamedTuple):
    values: Any  # Of the kind of the input: a tensor, or a tuple of them.
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


@result_tuple
class UniquePadded(NamedTuple):
    values: Any
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor
    num_unique: Tensor


def _find_unique(
    input: Keys, dim: int | None, sorted: bool, equal_nan: bool, wanted: tuple[bool, bool, bool]
) -> tuple[Any, Tensor, Tensor, Tensor]:
    """The values, and at least those of the indices, the inverse and the counts that are wanted."""
    if isinstance(input, tuple):
        parts = Parts("input", input, dim)
        indices, inverse, counts = _unique_parts(
            matrices(parts.in_front()), sorted, equal_nan, *wanted[1:]
        )
        inverse = inverse.view(parts.shape) if wanted[1] else inverse
        return parts.pick(indices), indices, inverse, counts
    if is_jagged(input):
        return _jagged.unique_all("input", input, dim, sorted, equal_nan)
    check_tensor("input", input)
    return _unique(input, checked_dim(dim), sorted, equal_nan, *wanted)


@public
def unique(
    input: Keys,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    return_index: bool = False,
    equal_nan: bool = False,
) -> Any:
    """`torch.unique` with first indices, a NaN policy, a gradient and a true `sorted=False`.

    Returns `values[, indices][, inverse][, counts]`; see `unique_all`.

    >>> rows = torch.tensor([[5, 1], [2, 9], [5, 1], [0, 3]])
    >>> values, indices = unique(rows, dim=0, sorted=False, return_index=True)
    >>> values.tolist(), indices.tolist()
    ([[5, 1], [2, 9], [0, 3]], [0, 1, 3])
    """
    wanted = (return_index, return_inverse, return_counts)
    values, *others = _find_unique(input, dim, sorted, equal_nan, wanted)
    extras = [tensor for tensor, keep in zip(others, wanted, strict=True) if keep]
    return (values, *extras) if extras else values


@public
def unique_all(
    input: Keys, dim: int | None = None, *, sorted: bool = True, equal_nan: bool = False
) -> UniqueAll:
    """The unique slices, where each first occurs, the group of every slice, and the group sizes.

    With `dim=None` each element is a slice, and `inverse_indices` has the input's shape. Groups are
    in ascending order, or with `sorted=False` in order of first appearance. A slice that holds a
    NaN equals no other, unless `equal_nan` is set. The gradient of `values` goes to the first
    occurrences.

    The input may be a tuple of tensors with equally many slices, or with `dim=0` a jagged nested
    tensor. `values` is then of the same kind.

    >>> result = unique_all(torch.tensor([[5, 1], [2, 9], [5, 1], [0, 3]]), dim=0)
    >>> [tensor.tolist() for tensor in result]
    [[[0, 3], [2, 9], [5, 1]], [3, 1, 0], [2, 1, 2, 0], [1, 1, 2]]
    """
    return UniqueAll(*_find_unique(input, dim, sorted, equal_nan, (True, True, True)))


@public
def unique_padded(
    input: Keys,
    size: int,
    dim: int | None = None,
    *,
    sorted: bool = True,
    equal_nan: bool = False,
    fill_value: Number | Tensor | tuple[Number | Tensor, ...] = 0,
    batch_dims: int = 0,
) -> UniquePadded:
    """`unique_all` with exactly `size` groups. It never waits for the GPU, so graphs capture it.

    Padding has `fill_value`, index -1 and count 0. `num_unique` is the true number of groups; if
    that exceeds `size`, the slices of the groups cut off have inverse -1. A tensor as `fill_value`
    broadcasts to one slice. A tuple of tensors may have a `fill_value` for each.

    Each entry of the leading `batch_dims` dims is a problem of its own, and every output gains
    those dims. `dim` must lie past them.

    >>> result = unique_padded(torch.tensor([7, 3, 7]), 3, fill_value=-1)
    >>> [tensor.tolist() for tensor in result]
    [[3, 7, -1], [1, 0, -1], [1, 0, 1], [1, 2, 0], 2]
    """
    size, dim = checked_count("size", size), checked_dim(dim)
    batch_dims = checked_count("batch_dims", batch_dims)
    if isinstance(input, tuple):
        parts = Parts("input", input, dim, batch_dims)
        return _padded_parts(parts, size, sorted, equal_nan, fill_value)
    check_tensor("input", input)
    if isinstance(fill_value, tuple):
        raise TypeError("fill_value may be a tuple only if the input is one")
    number: Number = 0
    if not isinstance(fill_value, Tensor) and (type(fill_value) is not int or fill_value != 0):
        number = checked_fill_value(fill_value, input.dtype)
    values, indices, *rest = _unique_padded(input, size, dim, sorted, equal_nan, number, batch_dims)
    if isinstance(fill_value, Tensor):
        along = batch_dims if dim is None else dim % values.dim()
        values = _with_padding(values, indices, along, fill_value)
    return UniquePadded(values, indices, *rest)


def _padded_parts(
    parts: Parts, size: int, sorted: bool, equal_nan: bool, fill_value: Any
) -> UniquePadded:
    fills = fill_value if isinstance(fill_value, tuple) else (fill_value,) * len(parts.tensors)
    if len(fills) != len(parts.tensors):
        raise ValueError(f"fill_value has {len(fills)} parts, but input has {len(parts.tensors)}")
    keys, batch_dims = parts.keys(), parts.batch_dims
    _, indices, inverse, *rest = _unique_padded(
        keys, size, batch_dims, sorted, equal_nan, 0, batch_dims
    )
    if keys.size(batch_dims) == 0:
        picks = tuple(
            part.new_zeros((*part.shape[:dim], size, *part.shape[dim + 1 :]))
            for part, dim in zip(parts.tensors, parts.dims, strict=True)
        )
    else:
        picks = parts.pick(indices.clamp_min(0))
    values = tuple(
        _with_padding(
            own, indices, dim, fill if isinstance(fill, Tensor) else scalar_like(own, fill)
        )
        for own, dim, fill in zip(picks, parts.dims, fills, strict=True)
    )
    return UniquePadded(values, indices, inverse.view(parts.shape), *rest)


def _with_padding(values: Tensor, indices: Tensor, dim: int, fill: Tensor) -> Tensor:
    check_tensor("fill_value", fill)
    *batch, size = indices.shape
    before, after = values.shape[len(batch) : dim], values.shape[dim + 1 :]
    shape = (*before, *after)
    sizes = zip(fill.shape[::-1], shape[::-1], strict=False)
    if fill.dim() > len(shape) or any(own != 1 and own != wanted for own, wanted in sizes):
        raise ValueError(
            f"fill_value of shape {tuple(fill.shape)} does not broadcast to a slice, {shape}"
        )
    if kind_of(fill.dtype) > kind_of(values.dtype):
        raise ValueError(f"fill_value of {fill.dtype} does not fit in {values.dtype}")
    padding = fill.to(values.device, values.dtype).expand(shape).unsqueeze(len(before))
    kept = (indices >= 0).view(*batch, *[1] * len(before), size, *[1] * len(after))
    return where(kept, values, padding).contiguous()


@public
def group_by(
    input: Keys, dim: int | None = 0, *, sorted: bool = True, equal_nan: bool = False
) -> GroupBy:
    """The unique slices and their members: group `g` has `order[offsets[g]:offsets[g + 1]]`.

    Members are in input order. The result's `reduce` pools other tensors over the groups.

    >>> groups = group_by(torch.tensor([[1, 1], [0, 2], [1, 1]]))
    >>> groups.order.tolist(), groups.offsets.tolist()
    ([1, 0, 2], [0, 1, 3])
    """
    if isinstance(input, tuple):
        parts = Parts("input", input, dim)
        indices, inverse, order, offsets = _group_parts(
            matrices(parts.in_front()), sorted, equal_nan
        )
        return GroupBy(parts.pick(indices), inverse.view(parts.shape), order, offsets)
    if is_jagged(input):
        values, indices, inverse, _ = _jagged.unique_all("input", input, dim, sorted, equal_nan)
        return GroupBy(values, *GroupBy.from_ids(inverse, len(indices), check=False)[1:])
    check_tensor("input", input)
    if dim is not None:
        return GroupBy(*_group_by(input, checked_dim(dim), sorted, equal_nan))
    check_slice_count(input.numel())  # Before it is copied.
    values, inverse, order, offsets = _group_by(flattened(input), 0, sorted, equal_nan)
    return GroupBy(values, inverse.view(input.shape), order, offsets)
