"""Stock operators for the dtypes that they lack."""

import torch
from torch import Tensor

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def take(input: Tensor, dim: int, indices: Tensor) -> Tensor:
    """`index_select` for every dtype."""
    if input.dtype in _SIGNED:
        return input.view(_SIGNED[input.dtype]).index_select(dim, indices).view(input.dtype)
    return input.index_select(dim, indices)


def where(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """`torch.where` for every dtype."""
    if signed := _SIGNED.get(chosen.dtype):
        return torch.where(condition, chosen.view(signed), other.view(signed)).view(chosen.dtype)
    return torch.where(condition, chosen, other)


def kind_of(dtype: torch.dtype) -> int:
    """Bool, integer, float or complex, in that order. torch.compile cannot trace `can_cast`."""
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def name_of(dtype: torch.dtype) -> str:
    """As the operators take it."""
    return str(dtype).removeprefix("torch.")
