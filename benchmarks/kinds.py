"""Kinds of input that each stress some assumption, at any size. cliffs.py sweeps them."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from workloads import Draw

ODD_FACTOR = 0x1E3779B97F4A7C15  # Spreads ids over all 64 bits.


def steps(draw: Draw, n: int) -> Tensor:
    return torch.arange(n, device=draw.device)


def ending_in(x: Tensor, outlier: int) -> Tensor:
    x.view(-1)[-1] = outlier
    return x


def one_change(draw: Draw, n: int, length: int) -> Tensor:
    rows = draw.ints(0, 1000, 1, length, dtype=torch.int32).repeat(n, 1)
    changes = draw.ints(0, 2**30, n, 1, dtype=torch.int32)
    return rows.scatter_(1, draw.ints(0, length, n, 1), changes)


def common_prefix(draw: Draw, n: int, length: int) -> Tensor:
    return torch.cat([draw.uniform(1, length - 1).expand(n, -1), draw.uniform(n, 1)], 1)


def padded_tokens(draw: Draw, n: int, length: int) -> Tensor:
    tokens = draw.skewed(n * length, n * length).view(n, length) % 50_000
    return tokens * (steps(draw, length) >= draw.ints(0, length, n, 1))


def some_nans(draw: Draw, n: int, length: int) -> Tensor:
    x = draw.ints(0, 4, n, length).float()
    return x.where(x != 0, torch.nan)


# Each makes n rows of some length.
ROWS: dict[str, Callable[[Draw, int, int], Tensor]] = {
    "random float32": lambda draw, n, k: draw.uniform(n, k),
    "random int64": lambda draw, n, k: draw.ints(0, 2**62, n, k),
    "late outlier": lambda draw, n, k: ending_in(draw.ints(0, 10, n, k).int(), -(2**31)),
    "bits": lambda draw, n, k: draw.ints(0, 2, n, k, dtype=torch.uint8),
    "all equal": lambda draw, n, k: torch.ones(n, k, device=draw.device),
    "pairs of float16": lambda draw, n, k: draw.uniform(n // 2, k).half().repeat(2, 1),
    "skewed": lambda draw, n, k: draw.ints(0, 2**62, n, k)[draw.skewed(n, n)],
    "sorted": lambda draw, n, k: steps(draw, n)[:, None] * 1_000_003 + steps(draw, k),
    "common prefix": common_prefix,
    "one change": one_change,
    "sparse": lambda draw, n, k: (draw.uniform(n, k) < min(0.3, 3 / k)).float(),
    "stairs": lambda draw, n, k: (steps(draw, k) < draw.ints(0, k + 1, n, 1)).to(torch.uint8),
    "powers of two": lambda draw, n, k: 1 << draw.ints(0, 63, n, k),
    "decimals": lambda draw, n, k: draw.ints(0, 3, n, k).double() / 10,
    "padded tokens": padded_tokens,
    "NaNs": some_nans,
}

# Each makes n int64, which are then cast.
ELEMENTS: dict[str, Callable[[Draw, int], Tensor]] = {
    "random": lambda draw, n: draw.ints(0, 2**62, n),
    "dense": lambda draw, n: draw.ints(0, n, n),
    "100 values": lambda draw, n: draw.ints(0, 100, n),
    "all equal": lambda draw, n: steps(draw, n) * 0,
    "late outlier": lambda draw, n: ending_in(draw.ints(0, 100, n), 2**30),
    "skewed and hashed": lambda draw, n: draw.skewed(n, n) * ODD_FACTOR,
    "sorted": steps,
    "runs": lambda draw, n: steps(draw, n) // 1000 * 7919,
    "mostly zero": lambda draw, n: draw.ints(0, 2**62, n) * (draw.uniform(n) < 0.1),
    "5,000 hashed": lambda draw, n: draw.ints(0, 5000, n) * ODD_FACTOR,
}

# Each makes n slices of up to 128 elements along dim 1.
LAYOUTS: dict[str, Callable[[Draw, int], Tensor]] = {
    "every other column": lambda draw, n: draw.uniform(64, 2 * n)[:, ::2],
    "every other element": lambda draw, n: draw.uniform(n, 128)[:, ::2].t(),
    "3 of 64 columns": lambda draw, n: draw.ints(0, 99, n, 64, dtype=torch.int32)[:, :3].t(),
    "middle dim": lambda draw, n: draw.uniform(8, n, 8),
    "middle dim of bytes": lambda draw, n: draw.ints(0, 2, 20, n, 3, dtype=torch.uint8),
    "expanded slices": lambda draw, n: draw.uniform(64, 1).expand(64, n),
    "expanded elements": lambda draw, n: draw.uniform(1, n).expand(64, n),
    "sliding windows": lambda draw, n: draw.ints(0, 50, n + 63).unfold(0, 64, 1).t(),
    "misaligned bytes": lambda draw, n: (
        draw.ints(0, 256, 63 * n + 1, dtype=torch.uint8)[1:].view(n, 63).t()
    ),
}
