"""Fast, exact unique slices for PyTorch.

`enable()` makes `torch.unique` and its kin run on this package. Importing it changes nothing.
"""

import importlib
from types import ModuleType

from ._launcher import launch_if_asked as _launch_if_asked

# Before anything imports torch: a program under the launcher must be the first to do that.
_launch_if_asked()

from . import _fake as _fake
from . import _vmap as _vmap
from . import _vmap_groups as _vmap_groups
from . import distributed
from ._groups import GroupBy
from ._index import Index
from ._native import BUILD as _BUILD
from ._override import disable, enable, enabled, info, is_enabled
from ._sets import difference, index_of, intersection, isin, join, merge_groups, union
from ._unique import group_by, unique, unique_all, unique_padded

__version__ = _BUILD["version"]

__all__ = [
    "GroupBy",
    "Index",
    "difference",
    "disable",
    "distributed",
    "enable",
    "enabled",
    "group_by",
    "index_of",
    "info",
    "intersection",
    "is_enabled",
    "isin",
    "join",
    "merge_groups",
    "union",
    "unique",
    "unique_all",
    "unique_padded",
]


def __getattr__(name: str) -> ModuleType:
    """`flaggems_cpp.onnx` has needs of its own, so it is imported on demand."""
    if name == "onnx":
        return importlib.import_module(".onnx", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
