"""Seeded random tensors: every dtype, duplicate pattern and layout."""

import math

import numpy as np
import torch
from oracle import SIGNED, as_real

PATTERNS = [
    *("random", "small", "sparse_bits", "repeated", "skewed", "prefix", "staircase"),
    *("one_hot", "sorted", "outlier", "equal", "late_copies", "levels", "permutation"),
]
LAYOUTS = ["contiguous", "transposed", "strided", "offset", "padded", "expanded"]


def _raw(rng, shape, width):
    return rng.integers(0, 256, (*shape, width), dtype=np.uint8).view(f"i{width}")[..., 0]


def _special_bits(dtype):
    """Both zeros, the extremes, and for floats the infinities and NaNs of either sign."""
    top = 1 << (8 * dtype.itemsize - 1)
    patterns = [0, 1, top - 1, top - 2]
    if dtype.is_floating_point:
        largest = torch.tensor(torch.finfo(dtype).max, dtype=torch.float64).to(dtype)
        patterns += [int(largest.view(SIGNED[dtype.itemsize])) + k for k in (0, 1, 2)]
    return [p - sign for p in patterns for sign in (0, top) if p < top]


def matrix(rng, dtype, count, length, pattern, specials):
    """The bits of `count` slices of a real dtype. `specials` is the share of special values."""
    width = dtype.itemsize
    shape = (count, length)

    def numbers(array):
        return torch.from_numpy(array.astype(np.int64)).to(dtype).view(SIGNED[width]).numpy()

    def spice(rows):
        chosen = rng.random(rows.shape) < specials
        rows[chosen] = rng.choice(np.array(_special_bits(dtype), rows.dtype), int(chosen.sum()))
        return rows

    def small():
        return numbers(rng.integers(rng.integers(-3, 1), rng.choice([1, 2, 5, 100]), shape))

    rows = _raw(rng, shape, width) if dtype != torch.bool or rng.random() < 0.2 else small()
    picks = np.arange(count)
    if pattern in ("small", "outlier", "sorted"):
        rows = small()
        if pattern == "outlier":
            rows[rng.integers(count)] = _raw(rng, (length,), width)
        if pattern == "sorted":
            rows = rows[np.lexsort(rows.T[::-1])]
    elif pattern == "permutation":  # Dense ids, none of which repeats.
        rows = numbers(rng.permutation(count)[:, None] * (np.arange(length) == length - 1))
    elif pattern == "sparse_bits":
        masks = _raw(rng, (length, 4), width)
        rows = rows & np.bitwise_and.reduce(masks, 1) ^ masks[:, 0]
    elif pattern == "levels":  # A few values far apart, some of them rare.
        rows = rows.flat[np.minimum(rng.geometric(rng.choice([0.3, 0.97]), shape), rows.size) - 1]
    elif pattern == "prefix":
        shared = np.arange(length) < rng.integers(length // 2, length + 1, (count, 1))
        rows = np.where(shared, rows[rng.integers(0, min(count, 3), count)], rows)
    elif pattern in ("staircase", "one_hot"):
        steps = rng.integers(0, length + 1, (count, 1))
        rows = numbers(
            np.arange(length) == steps
            if pattern == "one_hot"
            else np.arange(length) < np.sort(steps, 0)
        )
    if pattern in ("repeated", "prefix"):
        picks = rng.integers(0, max(1, count // rng.choice([1, 3, 50])), count)
    elif pattern == "skewed":
        picks = np.minimum(rng.zipf(1.3, count) - 1, count - 1)
    elif pattern == "equal":
        picks = picks * 0
    elif pattern == "late_copies":
        picks[count - count // 8 :] = rng.integers(0, min(count, 2), count // 8)
    rows = spice(rows)[picks]
    if dtype.is_floating_point and specials:  # Copies that are equal, but not bit for bit.
        rows = np.where(
            (rows << 1 == 0) & (rng.random(shape) < 0.5), rows ^ np.iinfo(rows.dtype).min, rows
        )
    return torch.from_numpy(np.ascontiguousarray(rows))


def laid_out(x, layout, dim):
    """The same values with other strides; for "expanded", copies of the first along some dim."""
    raw = x if x.is_complex() else x.view(SIGNED[x.element_size()])
    if layout == "transposed":
        order = list(reversed(range(x.dim())))
        view = raw.permute(order).contiguous().permute(order)
    elif layout == "strided":
        view = raw.new_ones((*x.shape, 2))[..., 1].copy_(raw)
    elif layout == "offset":
        view = raw.new_ones(x.numel() + 1)[1:].view(x.shape).copy_(raw)
    elif layout == "padded":
        view = raw.new_ones((*x.shape[:-1], x.size(-1) + 3))[..., :-3].copy_(raw)
    elif layout == "expanded":
        view = raw.narrow((dim + 1) % x.dim(), 0, 1).expand(x.shape)
    else:
        view = raw.contiguous()
    return view.view(x.dtype)


def tensor(rng, dtype, shape, dim, pattern="repeated", specials=0.0):
    """A contiguous CPU tensor whose slices along `dim` follow the pattern."""
    part = as_real(torch.empty(0, dtype=dtype)).dtype
    rest = [size for d, size in enumerate(shape) if d != dim % len(shape)]
    length = math.prod(rest) * (dtype.itemsize // part.itemsize)
    rows = matrix(rng, part, shape[dim], length, pattern, specials).flatten()
    carrier = dtype if dtype.is_complex else rows.dtype
    return rows.view(carrier).view(shape[dim], *rest).movedim(0, dim).contiguous().view(dtype)


def random_shape(rng, most_slices, most_elements):
    """A shape and a dim. Counts lie around powers of two and the back ends' thresholds too."""
    count = int(most_slices ** rng.random() ** 0.6)
    if rng.random() < 0.25:
        edges = [32, 192, 256, 512, 1024, 2560, 2816, 4096, 11264, 16384, 1 << 17]
        count = min(int(rng.choice(edges) + rng.integers(-1, 2)), most_slices)
    length = int(rng.choice([1, 2, 3, 4, 5, 8, 9, 16, 33, 64, 65, 130, 700, 5000]))
    length = max(1, min(length, most_elements // count))
    rest = [[length], [length], [2, max(1, length // 2)], [1, max(1, length // 3), 3]][
        rng.integers(4)
    ]
    if length == 1 and rng.random() < 0.5:
        rest = []
    dim = int(rng.integers(len(rest) + 1)) if rng.random() < 0.5 else 0
    shape = (*rest[:dim], count, *rest[dim:])
    return shape, dim - len(shape) * int(rng.random() < 0.2)
