"""Two sets of slices, checked against each other and brought to keys of one dtype."""

from typing import NamedTuple

import torch
from torch import Tensor

from ._checks import Keys, check_slice_count, checked_sets
from ._copies import concatenated
from ._exact import as_queries, checked_conversion, holds
from ._tuples import Parts, packed

Names = tuple[str, str]


class Comparable(NamedTuple):
    """As the operators take them."""

    a: Tensor
    b: Tensor
    dim: int
    usable: Tensor | None  # Only these slices of `a` can equal any of `b`.


def _checked_parts(names: Names, a: Keys, b: Keys, dim: int | None) -> tuple[Parts, Parts]:
    if not (isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b)):
        own, other = (f"{len(x)} parts" if isinstance(x, tuple) else "no tuple" for x in (a, b))
        raise ValueError(
            f"{names[0]} and {names[1]} must be tuples of one length, but got {own} and {other}"
        )
    parts = Parts(names[0], a, dim), Parts(names[1], b, dim)
    for k, pair in enumerate(zip(parts[0].tensors, parts[1].tensors, strict=True)):
        checked_sets((f"{names[0]}[{k}]", f"{names[1]}[{k}]"), *pair, parts[0].dims[k])
    return parts


def check_pair(names: Names, a: Keys, b: Keys, dim: int | None) -> None:
    """What `comparable` and the operators would refuse, before any work on either."""
    if isinstance(a, tuple) or isinstance(b, tuple):
        other = _checked_parts(names, a, b, dim)[1]
        b, dim = other.tensors[0], other.dims[0]
    else:
        _, b, dim = checked_sets(names, a, b, dim)
    check_slice_count(b.size(dim))


def _in_common_dtypes(
    a: list[Tensor], b: list[Tensor]
) -> tuple[list[Tensor], list[Tensor], Tensor | None]:
    """The slices lie along dim 0. Those of `b` keep their values."""
    pairs = zip(a, b, strict=True)
    dtypes = [own.dtype if holds(own.dtype, other.dtype) else other.dtype for own, other in pairs]
    a, usable = as_queries(a, dtypes)
    return a, as_queries(b, dtypes)[0], usable


def comparable(names: Names, a: Keys, b: Keys, dim: int | None) -> Comparable:
    if isinstance(a, tuple) or isinstance(b, tuple):
        own, other = (parts.in_front() for parts in _checked_parts(names, a, b, dim))
        own, other, usable = _in_common_dtypes(own, other)
        return Comparable(packed(own), packed(other), 0, usable)
    a, b, dim = checked_sets(names, a, b, dim)
    if a.dtype == b.dtype:
        return Comparable(a, b, dim, None)
    (a,), (b,), usable = _in_common_dtypes([a.movedim(dim, 0)], [b.movedim(dim, 0)])
    return Comparable(a, b, 0, usable)


def _joined(names: Names, a: Tensor, b: Tensor, dim: int) -> Tensor:
    dtype = a.dtype if a.dtype == b.dtype else torch.promote_types(a.dtype, b.dtype)
    pair = [checked_conversion(name, x, dtype) for name, x in zip(names, (a, b), strict=True)]
    return concatenated(pair, dim)


def one_after_the_other(a: Keys, b: Keys, dim: int | None) -> tuple[Keys, int]:
    """The slices of both in their promoted dtypes, and their dim."""
    if isinstance(a, tuple) or isinstance(b, tuple):
        own, other = _checked_parts(("a", "b"), a, b, dim)
        check_slice_count(own.tensors[0].size(own.dims[0]) + other.tensors[0].size(own.dims[0]))
        triples = enumerate(zip(own.tensors, other.tensors, own.dims, strict=True))
        return tuple(_joined((f"a[{k}]", f"b[{k}]"), *triple) for k, triple in triples), dim or 0
    a, b, dim = checked_sets(("a", "b"), a, b, dim)
    check_slice_count(a.size(dim) + b.size(dim))  # Before they are copied.
    return _joined(("a", "b"), a, b, dim), dim
