"""Builds cub_peer.cu with nvcc, and calls it on tensors."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import subprocess
from ctypes import CFUNCTYPE, POINTER, c_int64, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

SOURCE = Path(__file__).with_suffix(".cu")


class Matrix(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int64) for name in ("slices", "columns", "slice_stride", "column_stride")),
    )


Allocate = CFUNCTYPE(c_void_p, c_int64)
MakeOutputs = CFUNCTYPE(None, c_int64, POINTER(Matrix), POINTER(c_void_p))


class Job(ctypes.Structure):
    _fields_ = (
        ("input", Matrix),
        ("width", c_int64),
        ("is_float", c_int64),
        ("inverse", c_void_p),
        ("allocate", Allocate),
        ("make_outputs", MakeOutputs),
    )


@functools.cache
def library(architecture: str) -> ctypes.CDLL:
    digest = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]
    built = SOURCE.parents[1] / "build" / "peers" / f"cub-{architecture}-{digest}.so"
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-std=c++20", "-O3", f"-arch={architecture}", "-shared", "-Xcompiler=-fPIC"]
        subprocess.run(["nvcc", *flags, SOURCE, "-o", built], check=True)
    loaded = ctypes.CDLL(str(built))
    loaded.cub_unique.restype = ctypes.c_bool
    return loaded


def matrix_of(x: Tensor, dim: int) -> Matrix:
    rows = x.movedim(dim, 0).view(x.size(dim), -1)
    return Matrix(rows.data_ptr(), *rows.shape, *rows.stride())


def unique(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    """The values, inverse and counts of a vector or a matrix, or nothing if it is not taken."""
    inverse = x.new_empty(x.size(dim), dtype=torch.int64)
    held: list[Tensor] = []
    outputs: list[Tensor] = []

    def allocate(size: int) -> int:
        held.append(x.new_empty(size, dtype=torch.uint8))
        return held[-1].data_ptr()

    def make_outputs(groups: int, values: Any, counts: Any) -> None:
        shape = [groups if d == dim else size for d, size in enumerate(x.shape)]
        outputs.extend([x.new_empty(shape), inverse, inverse.new_empty(groups)])
        values[0], counts[0] = matrix_of(outputs[0], dim), outputs[2].data_ptr()

    job = Job(matrix_of(x, dim), x.element_size(), x.is_floating_point(), inverse.data_ptr())
    job.allocate, job.make_outputs = Allocate(allocate), MakeOutputs(make_outputs)
    library("sm_{}{}".format(*torch.cuda.get_device_capability())).cub_unique(ctypes.byref(job))
    return tuple(outputs)
