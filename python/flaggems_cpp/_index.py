"""Index: an insertion-ordered set of slices that lasts."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ._checks import check_tensor
from ._native import ops
from ._public import public

_new = ops._index_new.default
_add = ops._index_add.default
_find = ops._index_find.default
_values = ops._index_values.default

_FORMAT = 1
_FIELDS = {"format": int, "values": Tensor, "size": int, "equal_nan": bool}


def _damaged(reason: str) -> ValueError:
    return ValueError(f"the state of the Index is damaged: {reason}")


def _check_state(state: Mapping[str, Any]) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"state must be a dict, but got {type(state).__name__}")
    version = state.get("format")
    if isinstance(version, int) and version > _FORMAT:
        raise ValueError(
            f"the state of the Index has format {version}, which is newer than this version of "
            f"flaggems_cpp reads ({_FORMAT}). Upgrade the package."
        )
    for name, kind in _FIELDS.items():
        if name not in state:
            raise _damaged(f"it has no {name!r}")
        if not isinstance(state[name], kind):
            raise _damaged(f"{name!r} is of type {type(state[name]).__name__}, not {kind.__name__}")
    if version != _FORMAT:
        raise _damaged(f"there is no format {version}")
    if state["values"].shape[:1] != (state["size"],):
        raise _damaged(
            f"it should hold {state['size']} slices, but has shape {tuple(state['values'].shape)}"
        )


class Index:
    """A set of slices that numbers them in order of first appearance, and can grow and be saved.

    The first slices lie along dim 0. They fix the dtype, device and slice shape, and may be none.
    Without `equal_nan`, a slice that holds a NaN is always new, and is never found.

    >>> index = Index(torch.tensor([[5, 1], [2, 9], [5, 1]]))
    >>> index.add(torch.tensor([[0, 3], [2, 9]])).tolist()
    [2, 1]
    >>> index.find(torch.tensor([[0, 3], [7, 7]])).tolist()
    [2, -1]
    """

    __module__ = "flaggems_cpp"  # Pickles name it by this.

    def __init__(self, slices: Tensor, *, equal_nan: bool = False) -> None:
        if not isinstance(slices, Tensor):
            raise TypeError(f"Index(): slices must be a Tensor, but got {type(slices).__name__}")
        if not isinstance(equal_nan, bool):
            raise TypeError(
                f"Index(): equal_nan must be a bool, but got {type(equal_nan).__name__}"
            )
        check_tensor("slices", slices)
        if slices.dim() == 0:
            raise ValueError("slices lie along dim 0, but got a 0-dim tensor")
        if slices.device.type not in ("cpu", "cuda"):
            raise NotImplementedError(f"an Index lives on the CPU or CUDA, not on {slices.device}")
        self._equal_nan = equal_nan
        self._like = torch.empty((0, *slices.shape[1:]), dtype=slices.dtype, device=slices.device)
        self._handle: Tensor = _new(self._like, self._equal_nan)
        self.add(slices)

    @public
    def add(self, slices: Tensor) -> Tensor:
        """Append the slices that are new, and return the id of every slice.

        It waits for the GPU once. If it fails, the index is unchanged.
        """
        check_tensor("slices", slices)
        ids: Tensor = _add(self._handle, slices)
        return ids

    @public
    def find(self, queries: Tensor) -> Tensor:
        """The id of each query, or -1. Queries are `(..., *slice_shape)`, and ids are `(...)`.

        It never waits for the GPU, and any number of threads may call it at once.
        """
        check_tensor("queries", queries)
        ids: Tensor = _find(self._handle, queries, self._like.dim() - 1)
        return ids

    @public
    def contains(self, queries: Tensor) -> Tensor:
        """Whether `find` finds each query."""
        return self.find(queries) >= 0

    @property
    def values(self) -> Tensor:
        """A copy of the slices, in the order of their ids."""
        values: Tensor = _values(self._handle, self._like)
        return values

    def __len__(self) -> int:
        return self._handle.tolist()[1]

    def __repr__(self) -> str:
        like = self._like
        return (
            f"<Index of {len(self)} slices of shape {tuple(like.shape[1:])}, {like.dtype}, "
            f"on {like.device}, equal_nan={self._equal_nan}>"
        )

    def to(self, device: torch.device | str | int) -> "Index":
        """An index with the same ids on a device: this one if it is there, and otherwise a copy."""
        if self._like.to(device=device).device == self._like.device:
            return self
        return type(self)(self.values.to(device=device), equal_nan=self._equal_nan)

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values, for `torch.save`."""
        values = self.values
        return {
            "format": _FORMAT,
            "values": values,
            "size": len(values),
            "equal_nan": self._equal_nan,
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "Index":
        """The index that `state_dict` described, on the device of the state's tensor."""
        index = cls.__new__(cls)
        index.__setstate__(state)
        return index

    def __getstate__(self) -> dict[str, Any]:
        return self.state_dict()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        _check_state(state)
        Index.__init__(self, state["values"], equal_nan=state["equal_nan"])
        if len(self) != state["size"]:
            raise _damaged(f"only {len(self)} of its {state['size']} slices are distinct")
