"""Index: an insertion-ordered set of slices that lasts."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ._checks import check_tensor
from ._index_state import FIELDS, FORMAT, as_tensors, check_state, damaged, from_tensors
from ._native import ops
from ._public import public

_new = ops._index_new.default
_add = ops._index_add.default
_find = ops._index_find.default
_values = ops._index_values.default


class Index(torch.nn.Module):
    """A set of slices that numbers them in order of first appearance, and can grow and be saved.

    The first slices lie along dim 0. They fix the dtype, device and slice shape, and may be none.
    Without `equal_nan`, a slice that holds a NaN is always new, and is never found. As an attribute
    of a module it is saved, loaded and moved with that module.

    >>> index = Index(torch.tensor([[5, 1], [2, 9], [5, 1]]))
    >>> index.add(torch.tensor([[0, 3], [2, 9]])).tolist()
    [2, 1]
    >>> index.find(torch.tensor([[0, 3], [7, 7]])).tolist()
    [2, -1]
    """

    __module__ = "flaggems_cpp"  # Pickles name it by this.
    __jit_unused_properties__ = ("values",)  # TorchScript would compile it with a parent module.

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
        super().__init__()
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

    def to(self, device: torch.device | str | int) -> "Index":  # type: ignore[override]
        """An index with the same ids on a device: this one if it is there, and otherwise a copy."""
        if self._like.to(device=device).device == self._like.device:
            return self
        return type(self)(self.values.to(device=device), equal_nan=self._equal_nan)

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:  # type: ignore[override]
        """Tensors and plain values, for `torch.save`. The arguments are for a parent module."""
        return super().state_dict(*args, **kwargs) if args or kwargs else self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        values = self.values
        return {
            "format": FORMAT,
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

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        check_state(state)
        loaded = Index(state["values"], equal_nan=state["equal_nan"])
        if len(loaded) != state["size"]:
            raise damaged(f"only {len(loaded)} of its {state['size']} slices are distinct")
        if "_modules" not in vars(self):
            super().__init__()
        self._become(loaded)

    def _become(self, other: "Index") -> None:
        vars(self).update(_equal_nan=other._equal_nan, _like=other._like, _handle=other._handle)

    # The rest is how a parent module moves, saves and loads its children.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Index":
        """Follows a move, but no cast, which could merge slices. It stays off other devices."""
        device = fn(torch.empty(0, device=self._like.device)).device
        if device.type in ("cpu", "cuda"):
            self._become(self.to(device))
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in as_tensors(self.__getstate__()).items():
            destination[prefix + name] = tensor

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: Mapping[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        own = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        unexpected_keys += [prefix + name for name in own if name not in FIELDS]
        missing = [prefix + name for name in FIELDS if name not in own]
        if len(missing) == len(FIELDS):
            warnings.warn(
                f"the checkpoint has no entries for the Index {prefix[:-1]!r}, which keeps its "
                f"{len(self)} slices",
                stacklevel=2,
            )
        elif missing:
            missing_keys += missing
        else:
            try:
                self._load(from_tensors(own), local_metadata.get("assign_to_params_buffers", False))
            except ValueError as error:
                error_msgs.append(f"While loading the Index {prefix[:-1]!r}: {error}")

    def _load(self, state: Mapping[str, Any], takes_device: bool) -> None:
        check_state(state)
        values, like = state["values"], self._like
        if (values.dtype, values.shape[1:]) != (like.dtype, like.shape[1:]):
            raise ValueError(
                f"it holds slices of shape {tuple(like.shape[1:])} and {like.dtype}, but the "
                f"checkpoint has {tuple(values.shape[1:])} and {values.dtype}"
            )
        self.__setstate__({**state, "values": values if takes_device else values.to(like.device)})
