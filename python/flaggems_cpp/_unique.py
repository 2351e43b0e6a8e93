"""The unique family of functions."""

from typing import Any, NamedTuple

from torch import Tensor

from ._checks import (
    Number,
    check_slice_count,
    check_tensor,
    checked_count,
    checked_dim,
    checked_fill_value,
)
from ._copies import flattened
from ._dtypes import kind_of, where
from ._groups import GroupBy
from ._native import ops
from ._public import public, result_tuple

_unique = ops._unique.default
_unique_padded = ops._unique_padded.default
_group_by = ops._group_by.default


@result_tuple
class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


@result_tuple
class UniquePadded(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor
    num_unique: Tensor


@public
def unique(
    input: Tensor,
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
    check_tensor("input", input)
    wanted = (return_index, return_inverse, return_counts)
    values, *others = _unique(input, checked_dim(dim), sorted, equal_nan, *wanted)
    extras = [tensor for tensor, keep in zip(others, wanted, strict=True) if keep]
    return (values, *extras) if extras else values


@public
def unique_all(
    input: Tensor, dim: int | None = None, *, sorted: bool = True, equal_nan: bool = False
) -> UniqueAll:
    """The unique slices, where each first occurs, the group of every slice, and the group sizes.

    With `dim=None` each element is a slice, and `inverse_indices` has the input's shape. Groups are
    in ascending order, or with `sorted=False` in order of first appearance. A slice that holds a
    NaN equals no other, unless `equal_nan` is set. The gradient of `values` goes to the first
    occurrences.

    >>> result = unique_all(torch.tensor([[5, 1], [2, 9], [5, 1], [0, 3]]), dim=0)
    >>> [tensor.tolist() for tensor in result]
    [[[0, 3], [2, 9], [5, 1]], [3, 1, 0], [2, 1, 2, 0], [1, 1, 2]]
    """
    check_tensor("input", input)
    return UniqueAll(*_unique(input, checked_dim(dim), sorted, equal_nan, True, True, True))


@public
def unique_padded(
    input: Tensor,
    size: int,
    dim: int | None = None,
    *,
    sorted: bool = True,
    equal_nan: bool = False,
    fill_value: Number | Tensor = 0,
    batch_dims: int = 0,
) -> UniquePadded:
    """`unique_all` with exactly `size` groups. It never waits for the GPU, so graphs capture it.

    Padding has `fill_value`, index -1 and count 0. `num_unique` is the true number of groups; if
    that exceeds `size`, the slices of the groups cut off have inverse -1. A tensor as `fill_value`
    broadcasts to one slice.

    Each entry of the leading `batch_dims` dims is a problem of its own, and every output gains
    those dims. `dim` must lie past them.

    >>> result = unique_padded(torch.tensor([7, 3, 7]), 3, fill_value=-1)
    >>> [tensor.tolist() for tensor in result]
    [[3, 7, -1], [1, 0, -1], [1, 0, 1], [1, 2, 0], 2]
    """
    check_tensor("input", input)
    size, dim = checked_count("size", size), checked_dim(dim)
    batch_dims = checked_count("batch_dims", batch_dims)
    number: Number = 0
    if not isinstance(fill_value, Tensor) and (type(fill_value) is not int or fill_value != 0):
        number = checked_fill_value(fill_value, input.dtype)
    values, indices, *rest = _unique_padded(input, size, dim, sorted, equal_nan, number, batch_dims)
    if isinstance(fill_value, Tensor):
        along = batch_dims if dim is None else dim % values.dim()
        values = _with_padding(values, indices, along, fill_value)
    return UniquePadded(values, indices, *rest)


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
    input: Tensor, dim: int | None = 0, *, sorted: bool = True, equal_nan: bool = False
) -> GroupBy:
    """The unique slices and their members: group `g` has `order[offsets[g]:offsets[g + 1]]`.

    Members are in input order. The result's `reduce` pools other tensors over the groups.

    >>> groups = group_by(torch.tensor([[1, 1], [0, 2], [1, 1]]))
    >>> groups.order.tolist(), groups.offsets.tolist()
    ([1, 0, 2], [0, 1, 3])
    """
    check_tensor("input", input)
    if dim is not None:
        return GroupBy(*_group_by(input, checked_dim(dim), sorted, equal_nan))
    check_slice_count(input.numel())  # Before it is copied.
    values, inverse, order, offsets = _group_by(flattened(input), 0, sorted, equal_nan)
    return GroupBy(values, inverse.view(input.shape), order, offsets)
