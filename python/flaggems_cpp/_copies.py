"""Stock's copies, made to refuse a size that cannot fit and to ignore autocast."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._native import library

# As in csrc/aten/memory.h.
_SURELY_FITS = 1 << 27


def _check_room(like: Tensor, elements: int, dtype: torch.dtype) -> None:
    """The CPU's allocator raises a plain error, or grants what the process is then killed for."""
    if like.is_cpu and not torch.compiler.is_compiling() and isinstance(elements, int):
        needed = elements * dtype.itemsize
        if needed > _SURELY_FITS and needed > (limit := library.host_memory()):
            raise torch.OutOfMemoryError(
                f"flaggems_cpp needs {needed / 2**30:g} GiB at once, but this process may use "
                f"{limit / 2**30:g} GiB of memory and swap"
            )


def flattened(input: Tensor, first: int = 0, last: int = -1) -> Tensor:
    if input.dim() > 1 and not input.is_contiguous():
        _check_room(input, input.numel(), input.dtype)
    return input.flatten(first, last)


def converted(input: Tensor, dtype: torch.dtype) -> Tensor:
    if input.dtype != dtype:
        _check_room(input, input.numel(), dtype)
    return input.to(dtype)


def concatenated(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Under the CPU's autocast, `torch.cat` refuses the narrow floats other than autocast's own."""
    _check_room(parts[0], sum(part.numel() for part in parts), parts[0].dtype)
    if torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            return torch.cat(list(parts), dim)
    return torch.cat(list(parts), dim)
