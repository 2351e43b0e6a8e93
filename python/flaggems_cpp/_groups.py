"""Groups of slices, and all that can be done with them."""

import numbers
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._checks import Number, check_tensor, checked_count, checked_int, scalar_like
from ._copies import converted, flattened
from ._dtypes import kind_of, name_of, where
from ._native import ops
from ._public import public, result_tuple

_reduce = ops._reduce.default
_spread = ops._spread.default
_softmax = ops._softmax.default
_cumsum = ops._cumsum.default
_sort_by = ops._sort_by.default
_topk = ops._topk.default

# The reductions that take integers to 64 bits.
_EXACT = ("sum", "add", "prod")


@result_tuple
class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


@result_tuple
class GroupBy(NamedTuple):
    """Slices in groups: group `g` has those at `order[offsets[g]:offsets[g + 1]]`.

    No method waits for the GPU. Each gives the same bits on every run, and is differentiable twice.

    >>> groups = GroupBy.from_ids(torch.tensor([1, 0, 1]), 2)
    >>> groups.order.tolist(), groups.offsets.tolist()
    ([1, 0, 2], [0, 1, 3])
    """

    values: Any  # The groups' keys: a tensor, or a tuple of them.
    inverse_indices: Tensor
    order: Tensor
    offsets: Tensor

    @staticmethod
    @public
    def from_ids(ids: Tensor, num_groups: int, *, check: bool = True) -> "GroupBy":
        """A group for each id below `num_groups`, empty ones too. A negative id is in no group.

        A larger id raises `IndexError`, which takes a wait for the GPU. With `check=False` it is in
        no group either.

        >>> groups = GroupBy.from_ids(torch.tensor([2, 0, -1, 2]), 3)
        >>> groups.reduce(torch.tensor([1.0, 2.0, 4.0, 8.0]), "sum").tolist()
        [2.0, 0.0, 9.0]
        """
        check_tensor("ids", ids)
        make = ops._from_checked_ids if check else ops._from_ids
        return GroupBy(*make.default(ids, checked_count("num_groups", num_groups)))

    @staticmethod
    @public
    def from_offsets(offsets: Tensor, num_members: int, *, check: bool = True) -> "GroupBy":
        """Groups of consecutive slices, as in CSR.

        Offsets that fall or pass `num_members` raise `ValueError`, which takes a wait for the GPU.

        >>> GroupBy.from_offsets(torch.tensor([0, 2, 2, 3]), 3).inverse_indices.tolist()
        [0, 0, 2]
        """
        check_tensor("offsets", offsets)
        make = ops._from_checked_offsets if check else ops._from_offsets
        return GroupBy(*make.default(offsets, checked_count("num_members", num_members)))

    @property
    def num_groups(self) -> int:
        return self.offsets.size(0) - 1

    @property
    def counts(self) -> Tensor:
        """The size of each group."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def indices(self) -> Tensor:
        """The position of each group's first member, or -1."""
        from_one = torch.arange(1, self.order.size(0) + 1, device=self.order.device)
        return self.reduce(from_one, "first") - 1

    @property
    def ranks(self) -> Tensor:
        """Each slice's place in its group, or -1."""
        ranks: Tensor = ops._ranks.default(*_grouping(self))
        return ranks.view_as(self.inverse_indices)

    def to(self, device: torch.device | str | int) -> "GroupBy":
        """The same groups on another device."""
        if isinstance(device, torch.dtype):
            raise TypeError(f"GroupBy.to(): device must be a device, but got {device}")
        values, *others = self
        if isinstance(values, tuple):
            values = tuple(part.to(device=device) for part in values)
        else:
            values = values.to(device=device)
        return GroupBy(values, *(field.to(device=device) for field in others))

    @public
    def reduce(
        self,
        values: Tensor,
        reduce: str,
        dim: int = 0,
        *,
        dtype: torch.dtype | None = None,
        fill_value: Number | None = None,
        correction: float = 1,
    ) -> Tensor:
        """Combine the entries of `values` along `dim`, one for each slice, into one for each group.

        `reduce` is "sum", "mean", "prod", "amin", "amax", "argmin", "argmax", "first", "last",
        "var", "std", "median" or "logsumexp". Each acts as the torch function of that name, and so
        do `dtype` and `correction`. An empty group gets `fill_value`; without one it gets 1 from a
        product, -inf from a logsumexp, -1 for a position, and otherwise 0.

        >>> groups = group_by(torch.tensor([[1, 1], [0, 2], [1, 1]]))
        >>> groups.reduce(torch.tensor([1.0, 2.0, 4.0]), "mean").tolist()
        [2.0, 2.5]
        """
        values, dim = _by_slice(self, "values", values, dim)
        if not isinstance(reduce, str):
            raise TypeError(f"reduce must be a str, but got {type(reduce).__name__}")
        if type(correction) is not int and not isinstance(correction, numbers.Real):
            raise TypeError(f"correction must be a number, but got {type(correction).__name__}")
        values, dtype = _with_result_dtype(values, reduce, dtype)
        if reduce in ("var", "std", "logsumexp") and values.is_complex():
            result = _reduce_parts(self, values, reduce, dim % values.dim(), correction)
        else:
            options = None if dtype is None else name_of(dtype), float(correction)
            result = _reduce(values, *_grouping(self), reduce, dim, False, *options)[0]
        return result if fill_value is None else _filled(self, result, dim, fill_value)

    @public
    def broadcast(self, per_group: Tensor, dim: int = 0) -> Tensor:
        """Give each slice its group's entry along `dim`, or 0 if it is in no group.

        >>> group_by(torch.tensor([7, 3, 7])).broadcast(torch.tensor([10, 20])).tolist()
        [20, 10, 20]
        """
        check_tensor("per_group", per_group)
        dim = checked_int("dim", dim)
        spread: Tensor = _spread(per_group, *_grouping(self), "sum", dim, None, None, None)
        if self.inverse_indices.dim() == 1:
            return spread
        at = dim % spread.dim()
        return spread.view(
            (*spread.shape[:at], *self.inverse_indices.shape, *spread.shape[at + 1 :])
        )

    @public
    def softmax(self, values: Tensor, dim: int = 0) -> Tensor:
        """The softmax of each group's entries along `dim`. A slice in no group gets 0.

        >>> group_by(torch.tensor([7, 3, 7])).softmax(torch.zeros(3)).tolist()
        [0.5, 1.0, 0.5]
        """
        flat, dim = _by_slice(self, "values", values, dim)
        return _shaped(_softmax(flat, *_grouping(self), dim, False), values)

    @public
    def log_softmax(self, values: Tensor, dim: int = 0) -> Tensor:
        """The logarithm of `softmax`, without its underflow."""
        flat, dim = _by_slice(self, "values", values, dim)
        return _shaped(_softmax(flat, *_grouping(self), dim, True), values)

    @public
    def cumsum(self, values: Tensor, dim: int = 0) -> Tensor:
        """The running sums within each group, in `order`. A slice in no group gets 0.

        >>> group_by(torch.tensor([7, 3, 7])).cumsum(torch.tensor([1, 2, 4])).tolist()
        [1, 2, 5]
        """
        flat, dim = _by_slice(self, "values", values, dim)
        return _shaped(_cumsum(flat, *_grouping(self), dim), values)

    @public
    def sort_by(self, scores: Tensor, *, descending: bool = False) -> "GroupBy":
        """The same groups, each ordered by a score per slice: stably, with NaN as the largest.

        >>> groups = group_by(torch.tensor([7, 3, 7])).sort_by(torch.tensor([0.9, 0.5, 0.1]))
        >>> groups.order.tolist(), groups.ranks.tolist()
        ([1, 2, 0], [1, 0, 0])
        """
        order = _sort_by(_by_slice(self, "scores", scores, 0)[0], *_grouping(self), descending)
        return GroupBy(self.values, self.inverse_indices, order, self.offsets)

    @public
    def topk(self, scores: Tensor, k: int, *, largest: bool = True) -> TopK:
        """Each group's `k` best scores, best first, and their positions; padded with 0 and -1.

        >>> top = group_by(torch.tensor([7, 3, 7])).topk(torch.tensor([1, 5, 9]), 2)
        >>> top.values.tolist(), top.indices.tolist()
        ([[5, 0], [9, 1]], [[1, -1], [2, 0]])
        """
        scores, _ = _by_slice(self, "scores", scores, 0)
        return TopK(*_topk(scores, *_grouping(self), checked_count("k", k), largest))


def _grouping(groups: GroupBy) -> tuple[Tensor, Tensor, Tensor]:
    """As the operators take it."""
    return groups.inverse_indices.flatten(), groups.order, groups.offsets


def _by_slice(groups: GroupBy, name: str, values: Tensor, dim: int) -> tuple[Tensor, int]:
    """The values with one dim for the slices, which may have had several, and that dim."""
    check_tensor(name, values)
    dim = checked_int("dim", dim)
    rank = groups.inverse_indices.dim()
    if rank == 1:
        return values, dim
    if values.dim() == 0:
        return values.view(1) if rank == 0 else values, dim
    if values.size(dim) == groups.order.size(0):
        return values, dim
    at = dim % values.dim()
    if values.shape[at : at + rank] != groups.inverse_indices.shape:
        return values, dim  # The operator explains.
    return values.unsqueeze(at) if rank == 0 else flattened(values, at, at + rank - 1), at


def _shaped(result: Tensor, like: Tensor) -> Tensor:
    return result if result.dim() == like.dim() else result.view(like.shape)


def _with_result_dtype(
    values: Tensor, reduce: str, dtype: torch.dtype | None
) -> tuple[Tensor, torch.dtype | None]:
    """The values to reduce, and the result's dtype if it is not theirs."""
    whole = not (values.is_floating_point() or values.is_complex())
    if dtype is None:
        if whole and reduce == "mean":
            return values, torch.get_default_dtype()
        if whole and reduce == "logsumexp":
            return converted(values, torch.get_default_dtype()), None
        # int64 would not hold the upper half of uint64.
        widens = whole and reduce in _EXACT and values.dtype != torch.uint64
        return values, torch.int64 if widens else None
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, but got {type(dtype).__name__}")
    # Integers are combined exactly, so there is no need to convert each.
    if whole and (reduce == "mean" or (reduce in _EXACT and kind_of(dtype) == 1)):
        return values, dtype
    return converted(values, dtype), None


def _reduce_parts(
    groups: GroupBy, values: Tensor, reduce: str, dim: int, correction: float
) -> Tensor:
    """The reductions of complex numbers that follow from those of real ones."""
    if reduce == "logsumexp":
        top = groups.reduce(values.real.detach(), "amax", dim).nan_to_num(0, 0, 0)
        below = values - _spread(top, *_grouping(groups), "sum", dim, None, None, None)
        return groups.reduce(below.exp(), "sum", dim).log() + top
    parts = groups.reduce(
        torch.view_as_real(values.resolve_conj()), reduce, dim, correction=correction
    )
    return parts.sum(-1) if reduce == "var" else torch.view_as_complex(parts).abs()


def _filled(groups: GroupBy, result: Tensor, dim: int, fill_value: Number) -> Tensor:
    later = result.dim() - 1 - dim % result.dim()
    return where(
        (groups.counts == 0)[(..., *[None] * later)], scalar_like(result, fill_value), result
    )
