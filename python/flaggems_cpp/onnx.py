"""Export to ONNX. This module needs the extra `flaggems_cpp[onnx]`."""

import math
from collections.abc import Callable
from typing import Any

try:
    from onnxscript import ir, opset18
    from onnxscript.function_libs.torch_lib.tensor_typing import TTensor
except ImportError as error:
    raise ImportError(
        f"flaggems_cpp.onnx needs the extra [onnx]: pip install onnx onnxscript ({error})"
    ) from error

from ._native import ops

__all__ = ["translations"]

op: Any = opset18  # Its annotations do not let one operator take the result of another.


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
    keys = op.Cast(input, to=ir.DataType.INT64)
    if dtype == ir.DataType.UINT64:
        sign = op.Constant(value_int=-(2**63))
        return op.BitwiseXor(keys, sign)
    return keys


def _longs(*values: int) -> Any:
    return op.Constant(value_ints=list(values))


def _as_rows(slices: Any) -> Any:
    """The exporter's optimiser breaks a graph that has two `Flatten` of one tensor."""
    length = op.ReduceProd(op.Concat(op.Shape(slices, start=1), _longs(1), axis=0), keepdims=1)
    return op.Reshape(slices, op.Concat(op.Shape(slices, end=1), length, axis=0), allowzero=1)


def _float_keys(rows: Any, equal_nan: bool) -> Any:
    """Rows without NaN that sort and group as these should. ONNX says nothing of how NaNs do."""
    nan = op.IsNaN(rows)
    infinity = op.CastLike(op.Constant(value_float=math.inf), rows)
    flags = op.Cast(nan, to=ir.DataType.DOUBLE)
    numbers = op.Cast(op.Where(nan, infinity, rows), to=ir.DataType.DOUBLE)
    # Each element becomes two, so that a NaN is (inf, 1) and follows (inf, 0).
    pairs = op.Concat(op.Unsqueeze(numbers, _longs(2)), op.Unsqueeze(flags, _longs(2)), axis=2)
    keys = _as_rows(pairs)
    if equal_nan:
        return keys
    # A last column tells apart the rows that hold one, by their positions from 1 on.
    holds_nan = op.Sign(op.ReduceSum(flags, _longs(1), keepdims=1))
    ones = op.Expand(op.CastLike(_longs(1), flags), op.Shape(holds_nan))
    return op.Concat(keys, op.Mul(op.CumSum(ones, op.Constant(value_int=0)), holds_nan), axis=1)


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
    axis = None if dim is None else dim % len(slices.shape)
    if slices.dtype.is_floating_point():
        if axis is None:
            rows = op.Reshape(keys, _longs(-1, 1))
        else:
            others = [other for other in range(len(slices.shape)) if other != axis]
            rows = _as_rows(op.Transpose(keys, perm=[axis, *others]))
        found = op.Unique(_float_keys(rows, equal_nan), axis=0, sorted=int(sorted))
    else:
        found = op.Unique(keys, axis=axis, sorted=int(sorted))
    _, indices, inverse, counts = found
    if axis is None:
        values = op.Gather(op.Reshape(slices, _longs(-1)), indices)
        inverse = op.Reshape(inverse, op.Shape(slices), allowzero=1)
    else:
        values = op.Gather(slices, indices, axis=axis)
    wanted = ((indices, return_index), (inverse, return_inverse), (counts, return_counts))
    none = ir.tensor([], dtype=ir.DataType.INT64)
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
