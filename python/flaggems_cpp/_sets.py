"""Sets of slices: lookup, membership, set operations, joins, and merging groups."""

from typing import Any

from torch import Tensor

from . import _jagged
from ._checks import Keys, check_tensor, checked_count, is_flag
from ._dtypes import take
from ._exact import only_usable
from ._jagged import is_jagged
from ._native import ops
from ._pairs import Names, check_pair, comparable, one_after_the_other
from ._public import public
from ._unique import unique

_index_of = ops._index_of.default
_join = ops._join.default
_merge_groups = ops._merge_groups.default


def _positions(names: Names, queries: Any, table: Any, dim: int | None, equal_nan: bool) -> Tensor:
    if is_jagged(queries) or is_jagged(table):
        return _jagged.index_of(names, queries, table, dim, equal_nan)
    a, b, along, usable = comparable(names, queries, table, dim)
    positions = only_usable(_index_of(a, b, along, equal_nan), usable)
    if dim is not None:
        return positions
    return positions.view((queries[0] if isinstance(queries, tuple) else queries).shape)


@public
def index_of(queries: Keys, table: Keys, dim: int | None = 0, *, equal_nan: bool = False) -> Tensor:
    """The first position in `table` of each slice of `queries`, or -1.

    Different dtypes are compared by exact value. Only jagged input makes it wait for the GPU.

    >>> table = torch.tensor([[1, 2], [3, 4], [1, 2]])
    >>> index_of(torch.tensor([[3, 4], [9, 9], [1, 2]]), table).tolist()
    [1, -1, 0]
    """
    return _positions(("queries", "table"), queries, table, dim, equal_nan)


@public
def isin(
    elements: Keys,
    test_elements: Keys,
    dim: int | None = 0,
    *,
    equal_nan: bool = False,
    invert: bool = False,
) -> Tensor:
    """Whether each slice of `elements` occurs in `test_elements`.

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
    a: Keys, b: Keys, dim: int | None = 0, *, sorted: bool = True, equal_nan: bool = False
) -> Any:
    """The slices in either input, once each. `sorted=False` keeps `a`'s order, then `b`'s.

    >>> union(torch.tensor([[3], [1]]), torch.tensor([[2], [3]]), sorted=False).tolist()
    [[3], [1], [2]]
    """
    both, dim = one_after_the_other(a, b, dim)
    return unique(both, sorted, dim=dim, equal_nan=equal_nan)


def _filter(a: Keys, b: Keys, dim: int | None, sorted: bool, equal_nan: bool, found: bool) -> Any:
    check_pair(("a", "b"), a, b, dim)
    values = unique(a, sorted, dim=dim, equal_nan=equal_nan)
    positions = _positions(("a", "b"), values, b, dim, equal_nan)
    kept = (positions >= 0 if found else positions < 0).nonzero().squeeze(1)
    if isinstance(values, tuple):
        return tuple(take(part, dim or 0, kept) for part in values)
    return take(values, dim or 0, kept)


@public
def intersection(
    a: Keys, b: Keys, dim: int | None = 0, *, sorted: bool = True, equal_nan: bool = False
) -> Any:
    """The slices of `a` that are also in `b`, once each. `sorted=False` keeps `a`'s order.

    >>> intersection(torch.tensor([[3], [1], [2]]), torch.tensor([[2], [3]])).tolist()
    [[2], [3]]
    """
    return _filter(a, b, dim, sorted, equal_nan, True)


@public
def difference(
    a: Keys, b: Keys, dim: int | None = 0, *, sorted: bool = True, equal_nan: bool = False
) -> Any:
    """The slices of `a` that are not in `b`, once each. `sorted=False` keeps `a`'s order.

    >>> difference(torch.tensor([[3], [1], [1]]), torch.tensor([[2], [3]])).tolist()
    [[1]]
    """
    return _filter(a, b, dim, sorted, equal_nan, False)


@public
def join(
    a: Keys, b: Keys, dim: int | None = 0, *, equal_nan: bool = False
) -> tuple[Tensor, Tensor]:
    """Every pair of positions in `a` and in `b` with equal slices, ordered by the first, then the
    second.

    >>> left, right = join(torch.tensor([7, 5, 3]), torch.tensor([3, 7, 7]))
    >>> left.tolist(), right.tolist()
    ([0, 0, 2], [1, 2, 0])
    """
    own, other, along, usable = comparable(("a", "b"), a, b, dim)
    left, right = _join(own, other, usable, along, equal_nan)
    return left, right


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
