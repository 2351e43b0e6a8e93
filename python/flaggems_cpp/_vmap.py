"""How `torch.vmap` maps the operators whose shapes do not depend on the data, without a loop."""

from typing import Any

import torch
from torch import Tensor
from torch.library import register_vmap

from ._checks import Number
from ._native import ops

Dims = tuple[int | None, ...]


def _in_front(info: Any, tensor: Tensor, mapped: int | None) -> Tensor:
    if mapped is None:
        return tensor.expand(info.batch_size, *tensor.shape)
    return tensor.movedim(mapped, 0)


def _shifted(dim: int, batched: Tensor) -> int:
    """A dim of one entry, as a dim of the batch."""
    rank = batched.dim() - 1
    if not -rank <= dim < rank:
        raise IndexError(f"Dimension out of range (the tensor has {rank} dims, but got {dim})")
    return dim % rank + 1


def _check_one_grouping(dims: Dims) -> None:
    if any(mapped is not None for mapped in dims):
        raise NotImplementedError("vmap maps GroupBy.reduce over values, but not over groupings")


@register_vmap(ops._unique_padded.default)
def _unique_padded(
    info: Any,
    dims: Dims,
    input: Tensor,
    size: int,
    dim: int | None,
    sorted: bool,
    equal_nan: bool,
    fill_value: Number,
    batch_dims: int = 0,
) -> tuple[tuple[Tensor, ...], Dims]:
    input = _in_front(info, input, dims[0])
    dim = None if dim is None else _shifted(dim, input)
    outputs = ops._unique_padded(input, size, dim, sorted, equal_nan, fill_value, batch_dims + 1)
    return outputs, (0,) * len(outputs)


@register_vmap(ops._index_of.default)
def _index_of(
    info: Any, dims: Dims, queries: Tensor, table: Tensor, dim: int, equal_nan: bool
) -> tuple[Tensor, int]:
    queries = _in_front(info, queries, dims[0])
    dim = _shifted(dim, queries)
    shape = (info.batch_size, queries.size(dim))
    queries = queries.movedim(dim, 1).flatten(0, 1)
    if dims[1] is None:
        return ops._index_of(queries, table.movedim(dim - 1, 0), 0, equal_nan).view(shape), 0
    table = _in_front(info, table, dims[1]).movedim(dim, 1)
    length = table.size(1)
    table = table.flatten(0, 1)

    # A slice's first position in all the tables stands for it, and joins its batch in one integer.
    batch = torch.arange(info.batch_size, device=table.device)[:, None]
    sought = ops._index_of(queries, table, 0, equal_nan).view(shape)
    known = ops._index_of(table, table, 0, True).view(info.batch_size, length)
    keys = ((labels * info.batch_size + batch).flatten() for labels in (sought, known))
    positions = ops._index_of(*keys, 0, False).view(shape)
    return (positions - batch * length).clamp_min(-1), 0


@register_vmap(ops._index_find.default)
def _index_find(
    info: Any, dims: Dims, handle: Tensor, queries: Tensor, slice_dims: int
) -> tuple[Tensor, int]:
    queries = _in_front(info, queries, dims[1])
    if queries.dim() <= slice_dims:
        raise ValueError(f"queries must end in the index's {slice_dims} slice dims")
    return ops._index_find(handle, queries, slice_dims), 0


@register_vmap(ops._reduce.default)
def _reduce(info: Any, dims: Dims, values: Tensor, *rest: Any) -> tuple[tuple[Tensor, ...], Dims]:
    inverse, order, offsets, reduce, dim, *options = rest
    _check_one_grouping(dims[1:4])
    values = _in_front(info, values, dims[0])
    dim = _shifted(dim, values)
    result, ties = ops._reduce(values, inverse, order, offsets, reduce, dim, *options)
    return (result, ties), (0, 0 if ties.dim() == result.dim() else None)


@register_vmap(ops._spread.default)
def _spread(info: Any, dims: Dims, gradient: Tensor, *rest: Any) -> tuple[Tensor, int]:
    inverse, order, offsets, reduce, dim, *saved = rest
    _check_one_grouping(dims[1:4])
    gradient = _in_front(info, gradient, dims[0])
    saved = [
        None if tensor is None else _in_front(info, tensor, mapped)
        for tensor, mapped in zip(saved, dims[6:], strict=True)
    ]
    dim = _shifted(dim, gradient)
    return ops._spread(gradient, inverse, order, offsets, reduce, dim, *saved), 0
