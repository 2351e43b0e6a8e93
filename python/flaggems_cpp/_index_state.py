"""The saved state of an Index: on its own, and as entries of a module's state."""

import itertools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ._checks import Keys

FORMAT = 2
_SHARED = {"format": int, "size": int, "equal_nan": bool}
_FIELDS: dict[int, dict[str, Any]] = {
    1: {**_SHARED, "values": Tensor},
    2: {**_SHARED, "values": Tensor | tuple, "ids": Tensor},
}


def state_of(values: Keys, ids: Tensor, equal_nan: bool) -> dict[str, Any]:
    """In the oldest format that can express it, so that older versions can read it."""
    state = {"format": 1, "values": values, "size": len(ids), "equal_nan": equal_nan}
    if isinstance(values, tuple) or (len(ids) > 0 and ids[-1] >= len(ids)):
        state |= {"format": 2, "ids": ids}
    return state


def damaged(reason: str) -> ValueError:
    return ValueError(f"the state of the Index is damaged: {reason}")


def check_state(state: Mapping[str, Any]) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"state must be a dict, but got {type(state).__name__}")
    version = state.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise ValueError(
            f"the state of the Index has format {version}, which is newer than this version of "
            f"flaggems_cpp reads ({FORMAT}). Upgrade the package."
        )
    for name, kind in _FIELDS[2 if version == 2 else 1].items():
        if name not in state:
            raise damaged(f"it has no {name!r}")
        if not isinstance(state[name], kind):
            raise damaged(f"{name!r} is of type {type(state[name]).__name__}")
    if version not in _FIELDS:
        raise damaged(f"there is no format {version}")
    values = state["values"]
    parts = values if isinstance(values, tuple) and values else [values]
    tensors = [("values", part) for part in parts] + [("ids", state.get("ids"))] * (version == 2)
    for name, tensor in tensors:
        if not isinstance(tensor, Tensor) or tensor.is_nested or tensor.layout != torch.strided:
            raise damaged(f"{name!r} is not a dense tensor")
        if tensor.shape[:1] != (state["size"],):
            shape = tuple(tensor.shape)
            raise damaged(f"it should hold {state['size']} slices, but {name!r} has shape {shape}")


def as_tensors(state: Mapping[str, Any]) -> dict[str, Tensor]:
    """Tools that handle checkpoints expect nothing else. The parts of a tuple get their numbers."""
    entries = dict(state)
    if isinstance(state["values"], tuple):
        entries |= {f"values.{k}": part for k, part in enumerate(entries.pop("values"))}
    return {
        name: value if isinstance(value, Tensor) else torch.tensor(value, device="cpu")
        for name, value in entries.items()
    }


def _part_names(entries: Mapping[str, Any]) -> list[str]:
    return list(
        itertools.takewhile(entries.__contains__, map("values.{}".format, itertools.count()))
    )


def names_in(entries: Mapping[str, Any]) -> list[str]:
    """The entries that belong to a state like this one."""
    has_ids = "ids" in entries or _plain(entries.get("format")) == 2
    return [*_SHARED, *(_part_names(entries) or ["values"]), *["ids"] * has_ids]


def _plain(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.item() if value.numel() == 1 else value.tolist()


def from_tensors(entries: Mapping[str, Any]) -> dict[str, Any]:
    state = {name: _plain(value) if name in _SHARED else value for name, value in entries.items()}
    if parts := _part_names(entries):
        state["values"] = tuple(entries[name] for name in parts)
    return state
