"""The saved state of an Index: on its own, and as entries of a module's state."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

FORMAT = 1
FIELDS = {"format": int, "values": Tensor, "size": int, "equal_nan": bool}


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
    for name, kind in FIELDS.items():
        if name not in state:
            raise damaged(f"it has no {name!r}")
        if not isinstance(state[name], kind):
            raise damaged(f"{name!r} is of type {type(state[name]).__name__}, not {kind.__name__}")
    if version != FORMAT:
        raise damaged(f"there is no format {version}")
    values = state["values"]
    if values.is_nested or values.layout != torch.strided:
        raise damaged("'values' is not a dense tensor")
    if values.shape[:1] != (state["size"],):
        raise damaged(f"it should hold {state['size']} slices, but has shape {tuple(values.shape)}")


def as_tensors(state: Mapping[str, Any]) -> dict[str, Tensor]:
    """Tools that handle checkpoints expect nothing else."""
    return {
        name: value if isinstance(value, Tensor) else torch.tensor(value, device="cpu")
        for name, value in state.items()
    }


def from_tensors(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value.item()
        if name != "values" and isinstance(value, Tensor) and value.numel() == 1
        else value
        for name, value in entries.items()
    }
