"""Checks that no file in csrc includes one from a layer that it must not know."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

SOURCES = Path(__file__).parent.parent / "csrc"

# Each layer of the CUDA back end may include itself and those before it, and ops all of them.
CUDA_FOLDERS = ["runtime", "primitives", "slices", "keys", "sort", "groups", "outputs", "unique"]
CUDA_BASE = ["cuda/device.h", "cuda/policy.h", "cuda/tuning.h"]

ALLOWED: dict[str, Sequence[str]] = {
    "core": ["core/"],
    "cpu": ["core/", "cpu/"],
    "cuda": ["core/", "cuda/"],
    "aten": ["core/", "aten/", "flaggems_cpp/", "cpu/backend.h", "cuda/backend.h"],
    "bindings": ["aten/introspection.h"],
    "include": [],
    # These are all that an adapter is built from, beside core and aten.
    "cpu/backend.h": ["core/"],
    "cuda/backend.h": ["core/", "cuda/device.h"],
    **dict.fromkeys(CUDA_BASE, ("core/",)),
    **{
        f"cuda/{folder}": ["core/", *CUDA_BASE, *(f"cuda/{f}/" for f in CUDA_FOLDERS[: k + 1])]
        for k, folder in enumerate(CUDA_FOLDERS)
    },
}


def faults(path: Path) -> list[str]:
    name = path.relative_to(SOURCES).as_posix()
    layer = max(filter(name.startswith, ALLOWED), key=len)
    return [
        f"csrc/{name}: {layer} must not include {header}"
        for header in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)
        if not header.startswith(tuple(ALLOWED[layer]))
    ]


if __name__ == "__main__":
    files = sorted(path for path in SOURCES.rglob("*") if path.is_file())
    sys.exit("\n".join(fault for path in files for fault in faults(path)) or None)
