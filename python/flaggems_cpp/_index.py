"""Index: an insertion-ordered set of slices that lasts."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ._checks import Keys, check_tensor, is_flag
from ._exact import only_usable
from ._index_form import Form
from ._index_state import as_tensors, check_state, damaged, from_tensors, names_in, state_of
from ._native import ops
from ._public import public

_new = ops._index_new.default
_add = ops._index_add.default
_add_new = ops._index_add_new.default
_remove = ops._index_remove.default
_find = ops._index_find.default
_values = ops._index_values.default
_ids = ops._index_ids.default
_take = ops._index_take.default


def _moved(state: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    values = state["values"]
    if isinstance(values, tuple):
        return {**state, "values": tuple(part.to(device) for part in values)}
    return {**state, "values": values.to(device)}


class Index(torch.nn.Module):
    """A set of slices that numbers them in order of first appearance, and can change and be saved.

    The first slices lie along dim 0 of a tensor, or of each in a tuple. They fix the dtypes, device
    and slice shapes, and may be none. Later ones of another dtype count by their exact value.
    Without `equal_nan`, a slice that holds a NaN is always new, and is never found. As an attribute
    of a module it is saved, loaded and moved with that module.

    >>> index = Index(torch.tensor([[5, 1], [2, 9], [5, 1]]))
    >>> index.add(torch.tensor([[0, 3], [2, 9]])).tolist()
    [2, 1]
    >>> index.find(torch.tensor([[0, 3], [7, 7]])).tolist()
    [2, -1]
    """

    __module__ = "flaggems_cpp"  # Pickles name it by this.
    __jit_unused_properties__ = ("values", "ids")  # TorchScript would compile them with a parent.
    __iter__ = None  # Python would try the ids in turn, and stop at one that is not in use.

    def __init__(self, slices: Keys, *, equal_nan: bool = False) -> None:
        if not isinstance(slices, Tensor | tuple):
            kind = type(slices).__name__
            raise TypeError(f"Index(): slices must be a Tensor or a tuple of them, but got {kind}")
        if not isinstance(equal_nan, bool):
            raise TypeError(
                f"Index(): equal_nan must be a bool, but got {type(equal_nan).__name__}"
            )
        form = Form(slices)
        super().__init__()
        self._form, self._equal_nan = form, equal_nan
        self._handle: Tensor = _new(form.like, equal_nan)
        self.add(slices)

    @public
    def add(self, slices: Keys, *, return_new: bool = False) -> Any:
        """Give each new slice the lowest id that is free, and return the id of every slice.

        `return_new` adds whether each was absent before the call. Slices are `(..., *slice_shape)`.
        It waits for the GPU. If it fails, the index is unchanged.
        """
        form = self._form
        if return_new is False and form.are_keys(slices) and slices.dim() == form.key_dims + 1:  # type: ignore[union-attr]
            return _add(self._handle, slices)
        if not is_flag(return_new):
            raise TypeError(f"return_new must be a bool, but got {type(return_new).__name__}")
        keys, leading = form.rows_to_add(slices)
        if return_new:
            return tuple(output.view(leading) for output in _add_new(self._handle, keys))
        return _add(self._handle, keys).view(leading)

    @public
    def remove(self, slices: Keys) -> Tensor:
        """Take slices out, and return the ids that they had, or -1. The other ids stay.

        It waits for the GPU. If it fails, the index is unchanged.

        >>> index = Index(torch.tensor([50, 60, 70]))
        >>> index.remove(torch.tensor([60, 99])).tolist(), index.ids.tolist()
        ([1, -1], [0, 2])
        """
        keys, usable = self._form.queries("slices", slices)
        rows, leading = self._form.as_rows(keys)
        if usable is None:
            return _remove(self._handle, rows).view(leading)
        ids = _remove(self._handle, self._form.only(rows, usable))
        return ids.new_full(leading, -1).masked_scatter(usable, ids)

    @public
    def find(self, queries: Keys) -> Tensor:
        """The id of each query, or -1. Queries are `(..., *slice_shape)`, and ids are `(...)`.

        It never waits for the GPU, and any number of threads may call it at once.
        """
        form = self._form
        if form.are_keys(queries):
            return _find(self._handle, queries, form.key_dims)
        keys, usable = form.queries("queries", queries)
        return only_usable(_find(self._handle, keys, form.key_dims), usable)

    @public
    def contains(self, queries: Keys) -> Tensor:
        """Whether `find` finds each query."""
        return self.find(queries) >= 0

    @property
    def values(self) -> Any:
        """A copy of the slices, in the order of their ids."""
        return self._form.slices(_values(self._handle, self._form.like))

    @property
    def ids(self) -> Tensor:
        """The ids in use, ascending."""
        return _ids(self._handle, self._form.like)

    def __getitem__(self, ids: Tensor | int) -> Any:
        """The slices with these ids. One that is not in use raises `IndexError`."""
        if not isinstance(ids, Tensor | int | list):
            raise TypeError(f"ids must be a Tensor, an int or a list, but got {type(ids).__name__}")
        ids = torch.as_tensor(ids, dtype=torch.int64 if isinstance(ids, list) and not ids else None)
        check_tensor("ids", ids)
        return self._form.slices(_take(self._handle, self._form.like, ids))

    def __len__(self) -> int:
        return self._handle.tolist()[2]

    def __repr__(self) -> str:
        return (
            f"<Index of {len(self)} slices of shape {self._form}, on {self._form.like.device}, "
            f"equal_nan={self._equal_nan}>"
        )

    def to(self, device: torch.device | str | int) -> "Index":  # type: ignore[override]
        """An index with the same ids on a device: this one if it is there, and otherwise a copy."""
        device = self._form.like.to(device=device).device
        if device == self._form.like.device:
            return self
        return self.from_state_dict(_moved(self.__getstate__(), device))

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:  # type: ignore[override]
        """Tensors and plain values, for `torch.save`. The arguments are for a parent module."""
        return super().state_dict(*args, **kwargs) if args or kwargs else self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        ids = self.ids
        return state_of(self[ids], ids, self._equal_nan)

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "Index":
        """The index that `state_dict` described, on the device of the state's tensor."""
        index = cls.__new__(cls)
        index.__setstate__(state)
        return index

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        check_state(state)
        if state["format"] == 1 or state["size"] == 0:
            loaded = Index(state["values"], equal_nan=state["equal_nan"])
            distinct = len(loaded)
        else:
            loaded = Index(Form(state["values"]).no_slices(), equal_nan=state["equal_nan"])
            distinct = loaded._restore(state["values"], state["ids"])
        if distinct != state["size"]:
            raise damaged(f"only {distinct} of its {state['size']} slices are distinct")
        if "_modules" not in vars(self):
            super().__init__()
        self._become(loaded)

    def _restore(self, slices: Keys, ids: Tensor) -> int:
        """Puts slices at their ids, and returns how many are distinct."""
        keys, _ = self._form.rows_to_add(slices)
        ids = ids.to(keys.device)
        try:
            ops._index_restore(self._handle, keys, ids)
        except ValueError as error:
            raise damaged(str(error)) from None
        found = _find(self._handle, keys, self._form.key_dims)
        return int(((found == ids) | (found < 0)).sum())

    def _become(self, other: "Index") -> None:
        vars(self).update(_equal_nan=other._equal_nan, _form=other._form, _handle=other._handle)

    # The rest is how a parent module moves, saves and loads its children.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Index":
        """Follows a move, but no cast, which could merge slices. It stays off other devices."""
        device = fn(torch.empty(0, device=self._form.like.device)).device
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
        names = names_in(own)
        unexpected_keys += [prefix + name for name in own if name not in names]
        missing = [prefix + name for name in names if name not in own]
        if len(missing) == len(names):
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
        if str(theirs := Form(state["values"])) != str(self._form):
            raise ValueError(
                f"it holds slices of shape {self._form}, but the checkpoint has {theirs}"
            )
        self.__setstate__(state if takes_device else _moved(state, self._form.like.device))
