"""Loads the native code, which registers the operators."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from ._adapter import load_adapter

_FACTS = Path(__file__).with_name("_build.json")
if not _FACTS.exists():
    raise ImportError(f"flaggems_cpp in {_FACTS.parent} has not been built. Install it with pip.")
BUILD: dict[str, str] = json.loads(_FACTS.read_text())

_module, TORCH_VERSION = load_adapter(with_cuda=bool(BUILD["cuda"]))
if TYPE_CHECKING:
    from . import _C as library
else:
    library = _module

ops = torch.ops.flaggems_cpp

__all__ = ["BUILD", "TORCH_VERSION", "library", "ops"]
