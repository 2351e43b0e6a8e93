"""Fake kernels: the shapes and dtypes of the operators' outputs, for tracing."""

import torch
from torch import Tensor
from torch.library import register_fake

from ._checks import Number
from ._dtypes import kind_of
from ._native import ops


def _slices(input: Tensor, dim: int | None) -> int:
    return input.numel() if dim is None else input.size(dim)


def _unknown_groups(input: Tensor, dim: int | None) -> int:
    slices = _slices(input, dim)
    known = isinstance(slices, int)
    if known and slices <= 1:
        return slices
    groups: int = torch.library.get_ctx().new_dynamic_size(max=slices if known else None)  # type: ignore[assignment]
    return groups


def _values(input: Tensor, dim: int | None, groups: int) -> Tensor:
    shape = [0] if dim is None else list(input.shape)
    shape[dim or 0] = groups
    return input.new_empty(shape)


def _longs(input: Tensor, *shape: int, wanted: bool = True) -> Tensor:
    return input.new_empty(shape if wanted else (0,), dtype=torch.int64)


def _inverse(input: Tensor, dim: int | None, wanted: bool = True) -> Tensor:
    return _longs(input, *(input.shape if dim is None else [input.size(dim)]), wanted=wanted)


@register_fake(ops._unique.default)
def _unique(
    input: Tensor,
    dim: int | None,
    sorted: bool,
    equal_nan: bool,
    return_index: bool,
    return_inverse: bool,
    return_counts: bool,
) -> tuple[Tensor, ...]:
    groups = _unknown_groups(input, dim)
    return (
        _values(input, dim, groups),
        _longs(input, groups, wanted=return_index),
        _inverse(input, dim, return_inverse),
        _longs(input, groups, wanted=return_counts),
    )


@register_fake(ops.unique_dim.default)
def _unique_dim(
    self: Tensor,
    dim: int,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> tuple[Tensor, ...]:
    values, _, inverse, counts = _unique(
        self, dim, True, False, False, return_inverse, return_counts
    )
    return values, inverse, counts


@register_fake(ops._unique_padded.default)
def _unique_padded(
    input: Tensor,
    size: int,
    dim: int | None,
    sorted: bool,
    equal_nan: bool,
    fill_value: Number,
    batch_dims: int = 0,
) -> tuple[Tensor, ...]:
    batch = input.shape[:batch_dims]
    if dim is None:
        values, inverse = input.new_empty((*batch, size)), _longs(input, *input.shape)
    else:
        values, inverse = _values(input, dim, size), _longs(input, *batch, input.size(dim))
    indices, counts = _longs(input, *batch, size), _longs(input, *batch, size)
    return values, indices, inverse, counts, _longs(input, *batch)


@register_fake(ops._group_by.default)
def _group_by(input: Tensor, dim: int, sorted: bool, equal_nan: bool) -> tuple[Tensor, ...]:
    groups = _unknown_groups(input, dim)
    values = _values(input, dim, groups)
    return values, _inverse(input, dim), _inverse(input, dim), _longs(input, groups + 1)


@register_fake(ops._index_of.default)
def _index_of(queries: Tensor, table: Tensor, dim: int, equal_nan: bool) -> Tensor:
    return _inverse(queries, dim)


@register_fake(ops._isin.default)
def _isin(elements: Tensor, *rest: object) -> Tensor:
    return elements.new_empty(elements.shape, dtype=torch.bool)


@register_fake(ops._merge_groups.default)
def _merge_groups(pairs: Tensor, num_items: int) -> Tensor:
    return _longs(pairs, num_items)


@register_fake(ops._reduce.default)
def _reduce(
    values: Tensor,
    inverse: Tensor,
    order: Tensor,
    offsets: Tensor,
    reduce: str,
    dim: int,
    return_ties: bool,
    dtype: str | None = None,
    correction: float = 1,
) -> tuple[Tensor, Tensor]:
    locates = reduce.startswith("arg")
    result = _values(values, dim, offsets.size(0) - 1)
    result = result.to(getattr(torch, dtype) if dtype else torch.int64 if locates else values.dtype)
    if return_ties and reduce == "median":
        return result, _longs(values, *result.shape)
    extreme = reduce.endswith(("min", "max")) and not locates
    tied = return_ties and extreme and values.is_floating_point()
    return result, values.new_empty(result.shape if tied else (0,), dtype=torch.int32)


@register_fake(ops._spread.default)
def _spread(
    gradient: Tensor,
    inverse: Tensor,
    order: Tensor,
    offsets: Tensor,
    reduce: str,
    dim: int,
    *saved: Tensor | None,
) -> Tensor:
    return _values(gradient, dim, order.size(0))


@register_fake(ops._from_ids.default)
@register_fake(ops._from_checked_ids.default)
def _from_ids(ids: Tensor, num_groups: int) -> tuple[Tensor, ...]:
    inverse, order = _longs(ids, *ids.shape), _longs(ids, ids.numel())
    return _longs(ids, num_groups), inverse, order, _longs(ids, num_groups + 1)


@register_fake(ops._from_offsets.default)
@register_fake(ops._from_checked_offsets.default)
def _from_offsets(offsets: Tensor, num_members: int) -> tuple[Tensor, ...]:
    return _from_ids(_longs(offsets, num_members), offsets.size(0) - 1)


@register_fake(ops._ranks.default)
def _ranks(inverse: Tensor, order: Tensor, offsets: Tensor) -> Tensor:
    return _longs(order, order.size(0))


@register_fake(ops._softmax.default)
@register_fake(ops._softmax_backward.default)
def _softmax(values: Tensor, *rest: object) -> Tensor:
    return values.new_empty(values.shape)


@register_fake(ops._cumsum.default)
def _cumsum(values: Tensor, *rest: object) -> Tensor:
    widens = kind_of(values.dtype) <= 1 and values.dtype != torch.uint64
    return values.new_empty(values.shape, dtype=torch.int64 if widens else None)


@register_fake(ops._sort_by.default)
def _sort_by(scores: Tensor, *rest: object) -> Tensor:
    return _longs(scores, scores.size(0))


@register_fake(ops._topk.default)
def _topk(
    scores: Tensor, inverse: Tensor, order: Tensor, offsets: Tensor, k: int, largest: bool
) -> tuple[Tensor, Tensor]:
    shape = (offsets.size(0) - 1, k)
    return scores.new_empty(shape), _longs(scores, *shape)


@register_fake(ops._pack.default)
def _pack(parts: list[Tensor]) -> Tensor:
    """As in csrc/aten/tuple_keys.cpp."""
    reals = [part.dtype.to_real() for part in parts]
    floats = torch.float64 if torch.float64 in reals else torch.float32
    dtype = floats if any(real.is_floating_point for real in reals) else torch.int64
    bits = 64 if dtype == torch.int64 else 8 * dtype.itemsize - 2
    end = 0
    for k, part in enumerate(part for part in parts if part.size(1) != 0):
        own = kind_of(part.dtype)
        if own >= 2 or k % 8 == 0:
            end = (end + bits - 1) // bits * bits
        end += part.size(1) * (1, 8 * part.itemsize, bits, 2 * bits)[own]
    return parts[0].new_empty((parts[0].size(0), (end + bits - 1) // bits), dtype=dtype)


@register_fake(ops._unique_parts.default)
def _unique_parts(
    parts: list[Tensor], sorted: bool, equal_nan: bool, return_inverse: bool, return_counts: bool
) -> tuple[Tensor, ...]:
    return _unique(parts[0], 0, sorted, equal_nan, True, return_inverse, return_counts)[1:]


@register_fake(ops._group_parts.default)
def _group_parts(parts: list[Tensor], sorted: bool, equal_nan: bool) -> tuple[Tensor, ...]:
    values, *others = _group_by(parts[0], 0, sorted, equal_nan)
    return _longs(values, values.size(0)), *others


@register_fake(ops._unpack.default)
def _unpack(keys: Tensor, likes: list[Tensor]) -> list[Tensor]:
    return [_values(like, 0, keys.size(0)) for like in likes]


@register_fake(ops._convert.default)
def _convert(input: Tensor, dtype: str) -> tuple[Tensor, ...]:
    return tuple(
        input.new_empty(input.shape, dtype=own) for own in (getattr(torch, dtype), torch.bool)
    )


@register_fake(ops._convert_checked.default)
def _convert_checked(input: Tensor, dtype: str, name: str) -> Tensor:
    return input.new_empty(input.shape, dtype=getattr(torch, dtype))


@register_fake(ops._join.default)
def _join(a: Tensor, *rest: object) -> tuple[Tensor, Tensor]:
    pairs: int = torch.library.get_ctx().new_dynamic_size()  # type: ignore[assignment]
    return _longs(a, pairs), _longs(a, pairs)


@register_fake(ops._index_add_new.default)
def _index_add_new(handle: Tensor, slices: Tensor) -> tuple[Tensor, Tensor]:
    return _longs(slices, slices.size(0)), slices.new_empty(slices.size(0), dtype=torch.bool)


@register_fake(ops._index_ids.default)
def _index_ids(handle: Tensor, like: Tensor) -> Tensor:
    return _longs(like, torch.library.get_ctx().new_dynamic_size())  # type: ignore[arg-type]


@register_fake(ops._index_take.default)
def _index_take(handle: Tensor, like: Tensor, ids: Tensor) -> Tensor:
    return like.new_empty((*ids.shape, *like.shape[1:]))


@register_fake(ops._index_add.default)
@register_fake(ops._index_remove.default)
def _index_add(handle: Tensor, slices: Tensor) -> Tensor:
    return _longs(slices, slices.size(0))


@register_fake(ops._index_find.default)
def _index_find(handle: Tensor, queries: Tensor, slice_dims: int) -> Tensor:
    return _longs(queries, *queries.shape[: queries.dim() - slice_dims])


@register_fake(ops._index_values.default)
def _index_values(handle: Tensor, like: Tensor) -> Tensor:
    return _values(like, 0, torch.library.get_ctx().new_dynamic_size())  # type: ignore[arg-type]
