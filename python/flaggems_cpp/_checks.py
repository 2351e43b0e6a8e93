"""Checks on arguments that the dispatcher would refuse with a less helpful message."""

import math
import numbers
import operator
from typing import Any

import torch
from torch import Tensor

from ._copies import flattened

Number = bool | int | float | complex
Keys = Tensor | tuple[Tensor, ...]


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a Tensor, but got {type(value).__name__}")
    if value.layout != torch.strided or value.is_nested:
        kind = "a nested one" if value.is_nested else f"layout {value.layout}"
        raise ValueError(f"{name} must be a dense tensor, but got {kind}")


def is_flag(value: object) -> bool:
    return value is None or isinstance(value, bool) or hasattr(type(value), "__bool__")


def is_integer(value: object) -> bool:
    if isinstance(value, Tensor):
        return value.numel() == 1 and not (value.is_floating_point() or value.is_complex())
    return hasattr(type(value), "__index__")


def checked_int(name: str, value: Any) -> int:
    """The dispatcher would cut the fraction off some kinds of float."""
    if isinstance(value, int | torch.SymInt):
        return value  # type: ignore[return-value]
    if not is_integer(value):
        raise TypeError(f"{name} must be an int, but got {type(value).__name__}")
    return operator.index(value)


def checked_dim(dim: int | None) -> int | None:
    return dim if dim is None or type(dim) is int else checked_int("dim", dim)


def checked_count(name: str, value: int) -> int:
    if isinstance(value, bool):
        raise TypeError(f"{name} must be an int, but got bool")
    if type(value) is not int:
        value = checked_int(name, value)
    if value < 0:
        raise ValueError(f"{name} must not be negative, but got {value}")
    return value


def check_slice_count(slices: int) -> None:
    """Under tracing the count may be unknown; the operators check it again."""
    if isinstance(slices, int) and not torch.compiler.is_compiling() and slices >= 2**31:
        raise RuntimeError(
            f"flaggems_cpp handles fewer than 2^31 ({2**31}) slices, but got {slices}"
        )


def checked_sets(
    names: tuple[str, str], a: Tensor, b: Tensor, dim: int | None
) -> tuple[Tensor, Tensor, int]:
    """Two sets of slices must agree in device and slice shape. No dim flattens them."""
    check_tensor(names[0], a)
    check_tensor(names[1], b)
    dim = checked_dim(dim)
    along = "" if dim is None else f" (dim={dim})"
    if dim is None:
        check_slice_count(a.numel())  # Before they are copied.
        check_slice_count(b.numel())
        a, b, dim = flattened(a), flattened(b), 0
    a.size(dim)  # Raises IndexError for a bad dim.
    at = dim % a.dim()
    same_shape = (
        a.dim() == b.dim()
        and a.shape[:at] == b.shape[:at]
        and a.shape[at + 1 :] == b.shape[at + 1 :]
    )
    for what, same, own, other in (
        ("device", a.device == b.device, a.device, b.device),
        ("slice shape", same_shape, tuple(a.shape), tuple(b.shape)),
    ):
        if not same:
            raise ValueError(
                f"{names[0]} and {names[1]} must have the same {what}, "
                f"but got {own} and {other}{along}"
            )
    return a, b, dim


def _float_holds(dtype: torch.dtype, part: float) -> bool:
    if part != part:
        return True
    if abs(part) == math.inf:
        return dtype != torch.float8_e4m3fn
    return abs(part) <= torch.finfo(dtype).max


def checked_fill_value(value: Number, dtype: torch.dtype) -> Number:
    """The value as the operator takes it. Floats may round, but nothing overflows or is cut."""
    if not isinstance(value, numbers.Number):
        raise TypeError(f"fill_value must be a number, but got {type(value).__name__}")
    if not isinstance(value, Number):
        value = value.item()  # One of NumPy's.
    real, imaginary = (value.real, value.imag) if isinstance(value, complex) else (value, 0)
    if dtype.is_complex:
        if _float_holds(dtype, real) and _float_holds(dtype, imaginary):
            return complex(value)
    elif dtype.is_floating_point:
        if imaginary == 0 and _float_holds(dtype, real):
            return float(real)
    else:
        low, high = (
            (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        )
        if imaginary == 0 and low <= real <= high and real == int(real):
            # A schema's integers are signed.
            return int(real) - 2**64 if real >= 2**63 else int(real)
    raise ValueError(f"fill_value {value} does not fit in {dtype}")


def scalar_like(like: Tensor, fill_value: Number) -> Tensor:
    """A checked `fill_value`, as a 0-dim tensor."""
    number = checked_fill_value(fill_value, like.dtype)
    if like.dtype == torch.uint64:
        return like.new_full((), number, dtype=torch.int64).view(like.dtype)
    return like.new_full((), number)
