"""Fast, exact unique slices for PyTorch.

`enable()` makes `torch.unique(x, dim=...)` run on this package. Importing it changes nothing.
"""

from . import _fake as _fake
from . import distributed
from ._index import Index
from ._native import BUILD as _BUILD
from ._override import disable, enable, enabled, info, is_enabled
from ._sets import difference, index_of, intersection, isin, merge_groups, union
from ._unique import group_by, unique, unique_all, unique_padded

__version__ = _BUILD["version"]

__all__ = [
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
    "merge_groups",
    "union",
    "unique",
    "unique_all",
    "unique_padded",
]
