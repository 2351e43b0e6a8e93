"""Export to ONNX. This module needs the extra `flaggems_cpp[onnx]`."""

from collections.abc import Callable
from typing import Any

try:
    from onnxscript import ir
    from onnxscript import opset18 as op
    from onnxscript.function_libs.torch_lib.tensor_typing import TTensor
except ImportError as error:
    raise ImportError(
        f"flaggems_cpp.onnx needs the extra [onnx]: pip install onnx onnxscript ({error})"
    ) from error

from ._native import ops

__all__ = ["translations"]


def translations() -> dict[Callable[..., Any], Callable[..., Any]]:
    """The `custom_translation_table` with which `torch.onnx.export` turns `unique`, `unique_all`
    and the operator into ONNX `Unique`."""
    return {ops._unique.default: _unique, ops.unique_dim.default: _unique_dim}


def _keys(input: Any) -> Any:
    """The input in the same order, in one of the few types that ONNX Runtime's Unique takes."""
    dtype = input.dtype
    if dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64):
        return input
    if dtype.is_floating_point():
        return op.Cast(input, to=ir.DataType.FLOAT)
    keys: Any = op.Cast(input, to=ir.DataType.INT64)
    if dtype == ir.DataType.UINT64:
        sign: Any = op.Constant(value_int=-(2**63))
        return op.BitwiseXor(keys, sign)
    return keys


def _unique(
    input: TTensor,
    dim: int | None = None,
    sorted: bool = True,
    equal_nan: bool = False,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> tuple[Any, ...]:
    slices: Any = input
    keys = _keys(slices)
    if dim is None:
        _, indices, inverse, counts = op.Unique(keys, sorted=int(sorted))
        flat: Any = op.Constant(value_ints=[-1])
        values = op.Gather(op.Reshape(slices, flat), indices)
        inverse = op.Reshape(inverse, op.Shape(slices), allowzero=1)
    else:
        axis = dim % len(slices.shape)
        _, indices, inverse, counts = op.Unique(keys, axis=axis, sorted=int(sorted))
        values = op.Gather(slices, indices, axis=axis)
    wanted = ((indices, return_index), (inverse, return_inverse), (counts, return_counts))
    none: Any = ir.tensor([], dtype=ir.DataType.INT64)
    return values, *(output if keep else op.Constant(value=none) for output, keep in wanted)


def _unique_dim(
    self: TTensor,
    dim: int,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> tuple[Any, ...]:
    values, _, inverse, counts = _unique(
        self, dim, True, False, False, return_inverse, return_counts
    )
    return values, inverse, counts
