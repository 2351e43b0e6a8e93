"""Sets of slices: lookup, membership, set operations, and merging groups."""

from torch import Tensor

from ._checks import check_slice_count, check_tensor, checked_count, checked_sets, is_flag
from ._copies import concatenated
from ._dtypes import take
from ._native import ops
from ._public import public
from ._unique import unique

_index_of = ops._index_of.default
_merge_groups = ops._merge_groups.default


def _positions(
    names: tuple[str, str], queries: Tensor, table: Tensor, dim: int | None, equal_nan: bool
) -> Tensor:
    positions: Tensor = _index_of(*checked_sets(names, queries, table, dim), equal_nan)
    return positions.view(queries.shape) if dim is None else positions


@public
def index_of(
    queries: Tensor, table: Tensor, dim: int | None = 0, *, equal_nan: bool = False
) -> Tensor:
    """The first position in `table` of each slice of `queries`, or -1. Never waits for the GPU.

    >>> table = torch.tensor([[1, 2], [3, 4], [1, 2]])
    >>> index_of(torch.tensor([[3, 4], [9, 9], [1, 2]]), table).tolist()
    [1, -1, 0]
    """
    return _positions(("queries", "table"), queries, table, dim, equal_nan)


@public
def isin(
    elements: Tensor,
    test_elements: Tensor,
    dim: int | None = 0,
    *,
    equal_nan: bool = False,
    invert: bool = False,
) -> Tensor:
    """Whether each slice of `elements` occurs in `test_elements`. Never waits for the GPU.

    Only with `dim=None` does it compare elements, as `torch.isin` does.

    >>> isin(torch.tensor([[3, 4], [4, 3]]), torch.tensor([[1, 2], [3, 4]])).tolist()
    [True, False]
    """
    if not is_flag(invert):
        raise TypeError(f"invert must be a bool, but got {type(invert).__name__}")
    positions = _positions(("elements", "test_elements"), elements, test_elements, dim, equal_nan)
    return positions < 0 if invert else positions >= 0


@public
def union(
    a: Tensor, b: Tensor, dim: int | None = 0, *, sorted: bool = True, equal_nan: bool = False
) -> Tensor:
    """The slices in either input, once each. `sorted=False` keeps `a`'s order, then `b`'s.

    >>> union(torch.tensor([[3], [1]]), torch.tensor([[2], [3]]), sorted=False).tolist()
    [[3], [1], [2]]
    """
    a, b, dim = checked_sets(("a", "b"), a, b, dim)
    check_slice_count(a.size(dim) + b.size(dim))  # Before they are copied.
    values: Tensor = unique(concatenated([a, b], dim), sorted, dim=dim, equal_nan=equal_nan)
    return values


def _filter(
    a: Tensor, b: Tensor, dim: int | None, sorted: bool, equal_nan: bool, found: bool
) -> Tensor:
    a, b, dim = checked_sets(("a", "b"), a, b, dim)
    check_slice_count(b.size(dim))  # Before any work on `a`.
    values = unique(a, sorted, dim=dim, equal_nan=equal_nan)
    positions = _index_of(values, b, dim, equal_nan)
    kept = positions >= 0 if found else positions < 0
    return take(values, dim, kept.nonzero().squeeze(1))


@public
def intersection(
    a: Tensor, b: Tensor, dim: int | None = 0, *, sorted: bool = True, equal_nan: bool = False
) -> Tensor:
    """The slices of `a` that are also in `b`, once each. `sorted=False` keeps `a`'s order.

    >>> intersection(torch.tensor([[3], [1], [2]]), torch.tensor([[2], [3]])).tolist()
    [[2], [3]]
    """
    return _filter(a, b, dim, sorted, equal_nan, True)


@public
def difference(
    a: Tensor, b: Tensor, dim: int | None = 0, *, sorted: bool = True, equal_nan: bool = False
) -> Tensor:
    """The slices of `a` that are not in `b`, once each. `sorted=False` keeps `a`'s order.

    >>> difference(torch.tensor([[3], [1], [1]]), torch.tensor([[2], [3]])).tolist()
    [[1]]
    """
    return _filter(a, b, dim, sorted, equal_nan, False)


@public
def merge_groups(pairs: Tensor, num_items: int) -> Tensor:
    """Join the two items of each column of `pairs`, transitively, and label every item.

    Groups are numbered in the order of their first items. An item outside `range(num_items)` raises
    `IndexError`.

    >>> merge_groups(torch.tensor([[4, 1], [1, 3]]), 5).tolist()
    [0, 1, 2, 1, 1]
    """
    check_tensor("pairs", pairs)
    labels: Tensor = _merge_groups(pairs, checked_count("num_items", num_items))
    return labels
