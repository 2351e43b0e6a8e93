"""Sets of slices: lookup, membership, set operations, and merging groups."""

import torch
from torch import Tensor

from ._checks import check_alike, check_count, check_slice_count, check_tensor
from ._native import ops
from ._unique import unique

_index_of = ops._index_of.default
_merge_groups = ops._merge_groups.default

# index_select lacks these dtypes on the CPU.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def _take(input: Tensor, dim: int, indices: Tensor) -> Tensor:
    """`index_select` for every dtype."""
    if input.dtype in _SIGNED:
        return input.view(_SIGNED[input.dtype]).index_select(dim, indices).view(input.dtype)
    return input.index_select(dim, indices)


def index_of(queries: Tensor, table: Tensor, dim: int = 0, *, equal_nan: bool = False) -> Tensor:
    """The first position in `table` of each slice of `queries`, or -1. Never waits for the GPU.

    >>> table = torch.tensor([[1, 2], [3, 4], [1, 2]])
    >>> index_of(torch.tensor([[3, 4], [9, 9], [1, 2]]), table).tolist()
    [1, -1, 0]
    """
    check_alike(("queries", "table"), queries, table, dim)
    positions: Tensor = _index_of(queries, table, dim, equal_nan)
    return positions


def isin(
    elements: Tensor, test_elements: Tensor, dim: int = 0, *, equal_nan: bool = False
) -> Tensor:
    """Whether each slice of `elements` occurs in `test_elements`. Never waits for the GPU.

    >>> isin(torch.tensor([[3, 4], [4, 3]]), torch.tensor([[1, 2], [3, 4]])).tolist()
    [True, False]
    """
    check_alike(("elements", "test_elements"), elements, test_elements, dim)
    positions: Tensor = _index_of(elements, test_elements, dim, equal_nan)
    return positions >= 0


def union(
    a: Tensor, b: Tensor, dim: int = 0, *, sorted: bool = True, equal_nan: bool = False
) -> Tensor:
    """The slices in either input, once each. `sorted=False` keeps `a`'s order, then `b`'s.

    >>> union(torch.tensor([[3], [1]]), torch.tensor([[2], [3]]), sorted=False).tolist()
    [[3], [1], [2]]
    """
    check_alike(("a", "b"), a, b, dim)
    check_slice_count(a.size(dim) + b.size(dim))  # Before they are copied.
    values: Tensor = unique(torch.cat([a, b], dim), sorted, dim=dim, equal_nan=equal_nan)
    return values


def _filter(a: Tensor, b: Tensor, dim: int, sorted: bool, equal_nan: bool, found: bool) -> Tensor:
    check_alike(("a", "b"), a, b, dim)
    values = unique(a, sorted, dim=dim, equal_nan=equal_nan)
    positions = _index_of(values, b, dim, equal_nan)
    kept = positions >= 0 if found else positions < 0
    return _take(values, dim, kept.nonzero().squeeze(1))


def intersection(
    a: Tensor, b: Tensor, dim: int = 0, *, sorted: bool = True, equal_nan: bool = False
) -> Tensor:
    """The slices of `a` that are also in `b`, once each. `sorted=False` keeps `a`'s order.

    >>> intersection(torch.tensor([[3], [1], [2]]), torch.tensor([[2], [3]])).tolist()
    [[2], [3]]
    """
    return _filter(a, b, dim, sorted, equal_nan, True)


def difference(
    a: Tensor, b: Tensor, dim: int = 0, *, sorted: bool = True, equal_nan: bool = False
) -> Tensor:
    """The slices of `a` that are not in `b`, once each. `sorted=False` keeps `a`'s order.

    >>> difference(torch.tensor([[3], [1], [1]]), torch.tensor([[2], [3]])).tolist()
    [[1]]
    """
    return _filter(a, b, dim, sorted, equal_nan, False)


def merge_groups(pairs: Tensor, num_items: int) -> Tensor:
    """Join the two items of each column of `pairs`, transitively, and label every item.

    Groups are numbered in the order of their first items. An item outside `range(num_items)` raises
    `IndexError`.

    >>> merge_groups(torch.tensor([[4, 1], [1, 3]]), 5).tolist()
    [0, 1, 2, 1, 1]
    """
    check_tensor("pairs", pairs)
    check_count("num_items", num_items)
    labels: Tensor = _merge_groups(pairs, num_items)
    return labels
