"""Keeps `torch.compile` from replacing `torch.isin`, which the override would then never see.

Inductor decomposes it. With few tests that gives plain comparisons, which are exact and can be
fused. With many it gives a sort and a binary search, which NaNs among the tests lead astray.
"""

import functools
import sys
from collections.abc import Callable

import torch
import torch.compiler.config
from torch import Tensor
from torch._decomp import decompositions
from torch._guards import CompileContext

from ._native import ops

_by_sorting: Callable[..., Tensor] = decompositions.isin_sorting


def _whole(
    elements: Tensor, test_elements: Tensor, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    # An exported program must run without this package.
    if CompileContext.current_compile_id() is None or elements.device.type not in ("cpu", "cuda"):
        return _by_sorting(elements, test_elements, assume_unique=assume_unique, invert=invert)
    return ops._isin(elements, test_elements, assume_unique, invert)


@functools.cache
def keep_isin_whole() -> None:
    """Acts once and for good: the compiled call runs whichever kernel is in force at the time."""
    decompositions.isin_sorting = _whole
    # The caches on disk do not know of decompositions, so ours need keys of their own. An
    # assignment holds only for this thread in newer versions of torch, and the default for all.
    config = torch.compiler.config
    tag = f"{config.cache_key_tag}+flaggems_cpp"
    config.cache_key_tag = config._config["cache_key_tag"].env_value_default = tag  # type: ignore[attr-defined]
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset_code_caches()
