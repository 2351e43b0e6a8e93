"""Comparing tensors of different dtypes by their exact values."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._copies import converted
from ._dtypes import name_of
from ._native import ops

_convert = ops._convert.default
_convert_checked = ops._convert_checked.default


def _integer_range(dtype: torch.dtype) -> tuple[int, int]:
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def holds(wide: torch.dtype, narrow: torch.dtype) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if wide == narrow or narrow == torch.bool:
        return True
    if narrow.is_complex and not wide.is_complex:
        return False
    if narrow.is_floating_point or narrow.is_complex:
        if not (wide.is_floating_point or wide.is_complex):
            return False
        own, other = torch.finfo(wide), torch.finfo(narrow)
        return own.eps <= other.eps and own.max >= other.max
    low, high = _integer_range(narrow)
    if wide.is_floating_point or wide.is_complex:
        return high * torch.finfo(wide).eps <= 2
    return _integer_range(wide)[0] <= low and high <= _integer_range(wide)[1]


def checked_conversion(name: str, input: Tensor, dtype: torch.dtype) -> Tensor:
    """Raises ValueError for a value that would change, which may take a wait for the GPU."""
    if holds(dtype, input.dtype):
        return converted(input, dtype)
    result: Tensor = _convert_checked(input.detach(), name_of(dtype), name)
    return result


def as_queries(
    parts: Sequence[Tensor], dtypes: Sequence[torch.dtype], leading: int = 1
) -> tuple[list[Tensor], Tensor | None]:
    """The parts in other dtypes, and which entries of the leading dims keep their values, if not
    all are sure to."""
    queries: list[Tensor] = []
    usable = None
    for part, dtype in zip(parts, dtypes, strict=True):
        if holds(dtype, part.dtype):
            queries.append(converted(part.detach(), dtype))
            continue
        query, fits = _convert(part.detach(), name_of(dtype))
        fits = fits if fits.dim() == leading else fits.flatten(leading).all(-1)
        queries.append(query)
        usable = fits if usable is None else usable & fits
    return queries, usable


def only_usable(positions: Tensor, usable: Tensor | None) -> Tensor:
    return positions if usable is None else torch.where(usable, positions, -1)
