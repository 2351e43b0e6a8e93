"""Export to ONNX. This module needs the extra `flaggems_cpp[onnx]`."""

import math
from collections.abc import Callable
from typing import Any

try:
    from onnxscript import INT64, ir, opset18
    from onnxscript.function_libs.torch_lib.tensor_typing import IntType, TTensor
except ImportError as error:
    raise ImportError(
        f"flaggems_cpp.onnx needs the extra [onnx]: pip install onnx onnxscript ({error})"
    ) from error

from ._native import ops

__all__ = ["translations"]

op: Any = opset18  # Its annotations do not let one operator take the result of another.


def translations() -> dict[Callable[..., Any], Callable[..., Any]]:
    """The `custom_translation_table` with which `torch.onnx.export` turns the unique family and
    pooling into standard ONNX operators."""
    return {
        ops._unique.default: _unique,
        ops.unique_dim.default: _unique_dim,
        ops._group_by.default: _group_by,
        ops._from_ids.default: _from_ids,
        ops._from_checked_ids.default: _from_checked_ids,
        ops._reduce.default: _reduce,
        ops._spread.default: _spread,
        ops._softmax.default: _softmax,
    }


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


def _filled(shape: Any, value: float, dtype: ir.DataType = ir.DataType.DOUBLE) -> Any:
    return op.ConstantOfShape(shape, value=ir.tensor([value], dtype=dtype))


def _members(labels: Any, counts: Any) -> tuple[Any, Any]:
    """The order and the offsets. ONNX's TopK is stable."""
    _, order = op.TopK(labels, op.Shape(labels), largest=0)
    return order, op.CumSum(op.Concat(_longs(0), counts, axis=0), op.Constant(value_int=0))


def _group_by(input: TTensor, dim: int, sorted: bool, equal_nan: bool) -> tuple[Any, ...]:
    values, _, inverse, counts = _unique(input, dim, sorted, equal_nan, False, True, True)
    return values, inverse, *_members(inverse, counts)


def _with_ids(ids: Any, num_groups: Any, checked: bool) -> tuple[Any, ...]:
    size = op.Reshape(num_groups, _longs(1))
    numbers = op.Range(op.Constant(value_int=0), op.Squeeze(size), op.Constant(value_int=1))
    flat = op.Reshape(op.Cast(ids, to=ir.DataType.INT64), _longs(-1))
    kept = op.Not(op.Less(flat, _longs(0)))
    if not checked:
        kept = op.And(kept, op.Less(flat, size))
    # Gather refuses an id that is too large.
    places = op.Where(kept, op.Add(flat, _longs(1)), _longs(0))
    inverse = op.Gather(op.Concat(_longs(-1), numbers, axis=0), places)
    zeros = _filled(op.Add(size, _longs(1)), 0, ir.DataType.INT64)
    ones = _filled(op.Shape(flat), 1, ir.DataType.INT64)
    counts = op.Slice(op.ScatterElements(zeros, inverse, ones, reduction="add"), _longs(0), size)
    members = _members(op.Where(kept, flat, size), counts)
    return numbers, op.Reshape(inverse, op.Shape(ids), allowzero=1), *members


def _from_ids(ids: IntType, num_groups: INT64) -> tuple[Any, ...]:
    return _with_ids(ids, num_groups, False)


def _from_checked_ids(ids: IntType, num_groups: INT64) -> tuple[Any, ...]:
    return _with_ids(ids, num_groups, True)


class _Pool:
    """Scatters along a dim into a row for each group, and a last one for the inverse -1."""

    def __init__(self, values: Any, inverse: Any, offsets: Any, dim: int) -> None:
        rank = len(values.shape)
        self.axis = dim % rank
        self.along = _longs(*(-1 if axis == self.axis else 1 for axis in range(rank)))
        self.index = op.Expand(op.Reshape(inverse, self.along), op.Shape(values))
        self.shape = op.ScatterElements(op.Shape(values), _longs(self.axis), op.Shape(offsets))

    def scatter(self, values: Any, start: Any, reduction: str) -> Any:
        rows = op.Expand(op.CastLike(start, values), self.shape)
        return op.ScatterElements(rows, self.index, values, axis=self.axis, reduction=reduction)

    def sum(self, values: Any) -> Any:
        return self.scatter(values, _longs(0), "add")

    def extreme(self, values: Any, name: str, floats: bool) -> Any:
        if not floats:
            return self.scatter(values, _longs(2**63 - 1 if name == "min" else -(2**63)), name)
        start = op.Constant(value_float=math.inf if name == "min" else -math.inf)
        nans = op.Where(op.IsNaN(values), values, _filled(_longs(1), 0))
        return op.Add(self.scatter(values, start, name), self.sum(nans))


def _onnx_dtype(name: str) -> ir.DataType:
    return ir.DataType[{"float32": "FLOAT", "float64": "DOUBLE"}.get(name, name.upper())]


def _reduce(
    values: TTensor,
    inverse: INT64,
    order: INT64,
    offsets: INT64,
    reduce: str,
    dim: int,
    return_ties: bool,
    dtype: str = "",
    correction: float = 1,
) -> tuple[Any, Any]:
    own: Any = values
    pool, name = _Pool(own, inverse, offsets, dim), reduce.removeprefix("a")
    floats = own.dtype.is_floating_point() or reduce == "mean"
    wide = op.Cast(own, to=ir.DataType.DOUBLE) if floats else op.Cast(own, to=ir.DataType.INT64)
    ends = op.Concat(op.Slice(offsets, _longs(1), op.Shape(offsets)), _longs(0), axis=0)
    counts = op.Reshape(op.Sub(ends, offsets), pool.along)
    if name in ("min", "max"):
        # The upper half of uint64 has to stay above the lower.
        sign = _longs(-(2**63) if own.dtype == ir.DataType.UINT64 else 0)
        rows = pool.extreme(wide if floats else op.BitwiseXor(wide, sign), name, floats)
        rows = rows if floats else op.BitwiseXor(rows, sign)
    elif reduce == "mean":
        rows = op.Div(pool.sum(wide), op.Cast(counts, to=ir.DataType.DOUBLE))
    elif reduce in ("sum", "add"):
        rows = pool.sum(wide)
    else:
        raise NotImplementedError(f"sum, mean, min and max export to ONNX, but not '{reduce}'")
    rows = op.Where(op.Greater(counts, _longs(0)), rows, op.CastLike(_longs(0), rows))
    result = op.Slice(rows, _longs(0), _longs(-1), _longs(pool.axis))
    ties = op.Constant(value=ir.tensor([], dtype=ir.DataType.INT32))
    return op.Cast(result, to=_onnx_dtype(dtype) if dtype else own.dtype), ties


def _spread(
    gradient: TTensor,
    inverse: INT64,
    order: INT64,
    offsets: INT64,
    reduce: str,
    dim: int,
    values: TTensor | None = None,
    result: TTensor | None = None,
    ties: INT64 | None = None,
) -> Any:
    if reduce != "sum":
        raise NotImplementedError(f"the gradient of '{reduce}' does not export to ONNX")
    rows: Any = gradient
    axis = dim % len(rows.shape)
    shape = op.ScatterElements(op.Shape(rows), _longs(axis), _longs(1))
    zeros = op.Cast(_filled(shape, 0), to=rows.dtype)
    return op.Gather(op.Concat(rows, zeros, axis=axis), inverse, axis=axis)


def _softmax(
    values: TTensor, inverse: INT64, order: INT64, offsets: INT64, dim: int, log: bool
) -> Any:
    pool = _Pool(values, inverse, offsets, dim)
    wide = op.Cast(values, to=ir.DataType.DOUBLE)
    below = op.Sub(wide, op.Gather(pool.extreme(wide, "max", True), inverse, axis=pool.axis))
    sums = op.Gather(pool.sum(op.Exp(below)), inverse, axis=pool.axis)
    result = op.Sub(below, op.Log(sums)) if log else op.Div(op.Exp(below), sums)
    outside = _filled(_longs(1), -math.inf if log else 0)
    return op.CastLike(op.Where(op.Less(pool.index, _longs(0)), outside, result), values)
