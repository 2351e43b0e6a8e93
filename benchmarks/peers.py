"""What users run today, and the least time that the hardware allows."""

from __future__ import annotations

import functools
import importlib.util
import math
import os
import shutil
from collections.abc import Callable, Sequence

import cub_peer
import torch
from measure import Call, in_turns, microseconds
from torch import Tensor
from torch.utils.dlpack import from_dlpack

import flaggems_cpp

# A launch and a wait.
LAUNCH_MICROSECONDS = 10

# Other requests for the same grouping, which are timed against the operator.
VARIANTS: dict[str, Callable[[Tensor, int], object]] = {
    "values": torch.ops.flaggems_cpp.unique_dim,
    "unique_all": flaggems_cpp.unique_all,
    "unsorted": lambda x, dim: flaggems_cpp.unique_all(x, dim, sorted=False),
    "group_by": flaggems_cpp.group_by,
}


def stock(x: Tensor, dim: int) -> Call:
    return lambda: torch.unique(x, return_inverse=True, return_counts=True, dim=dim)


def ours(x: Tensor, dim: int) -> Call:
    return lambda: torch.ops.flaggems_cpp.unique_dim(x, dim, True, True, True)


def hand_packed(x: Tensor, dim: int) -> Call | None:
    """Packs narrow integer slices into an int64 for flat `torch.unique`, if they fit."""
    if x.is_floating_point() or not is_narrow(x, dim):
        return None
    rows = x.movedim(dim, 0).reshape(x.size(dim), -1)
    bounds = zip(rows.amin(0).tolist(), rows.amax(0).tolist(), strict=True)
    if math.prod(high - low + 1 for low, high in bounds) >= 2**63:
        return None

    def call() -> tuple[Tensor, ...]:
        if rows.size(1) == 1:
            values, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True)
            return (
                values.view([-1 if d == dim else 1 for d in range(x.dim())]),
                inverse.flatten(),
                counts,
            )
        low, high = (bound.long() for bound in torch.aminmax(rows, dim=0))
        spans = (high - low + 1).tolist()
        key = rows[:, 0] - low[:1]
        for column, span in enumerate(spans[1:], 1):
            key = key * span + (rows[:, column] - low[column : column + 1])
        keys, inverse, counts = torch.unique(key, return_inverse=True, return_counts=True)
        columns = []
        for span in spans[:0:-1]:
            columns.append(keys % span)
            keys = keys // span
        values = torch.stack([keys, *columns[::-1]], 1) + low
        return values.to(x.dtype).movedim(0, dim), inverse, counts

    return call


def is_narrow(x: Tensor, dim: int) -> bool:
    return x.dim() <= 2 and x.numel() <= 8 * x.size(dim)


def cub(x: Tensor, dim: int) -> Call | None:
    """The whole job on CUB's radix sort, for narrow slices on a GPU that has nvcc beside it."""
    takes = x.is_cuda and is_narrow(x, dim) and shutil.which("nvcc") and cub_peer.unique(x, dim)
    return (lambda: cub_peer.unique(x, dim)) if takes else None


def jax(x: Tensor, dim: int) -> Call | None:
    """`jax.numpy.unique` on narrow slices, where JAX is installed for this device."""
    if not is_narrow(x, dim) or importlib.util.find_spec("jax") is None:
        return None
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = importlib.import_module("jax")
    module.config.update("jax_enable_x64", True)
    if x.is_cuda and module.default_backend() != "gpu":
        return None
    array = module.dlpack.from_dlpack(x)

    def call() -> tuple[Tensor, ...]:
        found = module.numpy.unique(array, return_inverse=True, return_counts=True, axis=dim)
        values, inverse, counts = map(from_dlpack, module.block_until_ready(found))
        return values, inverse.flatten(), counts

    return call


def numpy(x: Tensor, dim: int) -> Call:
    import numpy as np

    array = x.numpy()
    return lambda: np.unique(array, return_inverse=True, return_counts=True, axis=dim)


@functools.cache
def _bytes_per_microsecond(device: str) -> float:
    source = torch.ones(1 << (30 if device == "cuda" else 28), dtype=torch.uint8, device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / microseconds(lambda: target.copy_(source), device)


def floor(x: Tensor, outputs: Sequence[Tensor]) -> float:
    """The input's and outputs' bytes at the copy rate, and on a GPU a launch and a wait."""
    moved = x.nbytes + sum(output.nbytes for output in outputs)
    return moved / _bytes_per_microsecond(x.device.type) + LAUNCH_MICROSECONDS * x.is_cuda


def check_same(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    if not all(torch.equal(a, e) for a, e in zip(actual, expected, strict=True)):
        raise AssertionError("the results differ, so their times mean nothing")


def compare(
    x: Tensor, dim: int, *others: Callable[[Tensor, int], Call | None], budget: float = 0.1
) -> dict[str, float | None]:
    """The times of ours, stock, hand packing and other peers, once their results agree."""
    device = x.device.type
    expected = stock(x, dim)()
    calls = {peer.__name__: peer(x, dim) for peer in (ours, stock, hand_packed, *others)}
    for name, call in calls.items():
        if call is not None and name != "stock":
            check_same(call(), expected)
    return in_turns(calls, device, budget) | {"floor": floor(x, expected)}
