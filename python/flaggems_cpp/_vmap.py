"""How `torch.vmap` maps the operators whose shapes do not depend on the data, without a loop."""

from typing import Any

import torch
from torch import Tensor
from torch.library import register_vmap

from ._checks import Number
from ._native import ops

Dims = tuple[int | None, ...]


def in_front(info: Any, tensor: Tensor, mapped: int | None) -> Tensor:
    if mapped is None:
        return tensor.expand(info.batch_size, *tensor.shape)
    return tensor.movedim(mapped, 0)


def shifted(dim: int, batched: Tensor) -> int:
    """A dim of one entry, as a dim of the batch."""
    rank = batched.dim() - 1
    if not -rank <= dim < rank:
        raise IndexError(f"Dimension out of range (the tensor has {rank} dims, but got {dim})")
    return dim % rank + 1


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
    input = in_front(info, input, dims[0])
    dim = None if dim is None else shifted(dim, input)
    outputs = ops._unique_padded(input, size, dim, sorted, equal_nan, fill_value, batch_dims + 1)
    return outputs, (0,) * len(outputs)


@register_vmap(ops._index_of.default)
def _index_of(
    info: Any, dims: Dims, queries: Tensor, table: Tensor, dim: int, equal_nan: bool
) -> tuple[Tensor, int]:
    queries = in_front(info, queries, dims[0])
    dim = shifted(dim, queries)
    shape = (info.batch_size, queries.size(dim))
    queries = queries.movedim(dim, 1).flatten(0, 1)
    if dims[1] is None:
        return ops._index_of(queries, table.movedim(dim - 1, 0), 0, equal_nan).view(shape), 0
    table = in_front(info, table, dims[1]).movedim(dim, 1)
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
    queries = in_front(info, queries, dims[1])
    if queries.dim() <= slice_dims:
        raise ValueError(f"queries must end in the index's {slice_dims} slice dims")
    return ops._index_find(handle, queries, slice_dims), 0


@register_vmap(ops._pack.default)
def _pack(info: Any, dims: tuple[Dims], parts: list[Tensor]) -> tuple[Tensor, int]:
    parts = [in_front(info, *pair) for pair in zip(parts, dims[0], strict=True)]
    return ops._pack([part.flatten(0, 1) for part in parts]).unflatten(0, parts[0].shape[:2]), 0


@register_vmap(ops._convert.default)
def _convert(info: Any, dims: Dims, input: Tensor, dtype: str) -> tuple[Any, Dims]:
    return ops._convert(input, dtype), (dims[0], dims[0])
