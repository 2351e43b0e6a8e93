"""Loads the native library, after checking that it was built for the torch that is running."""

import json
from pathlib import Path

import torch

_REBUILD = (
    "Rebuild it from its source folder in this environment:\n"
    "    pip install --force-reinstall --no-deps --no-cache-dir ."
)


def _check_build() -> dict[str, str]:
    facts = Path(__file__).with_name("_build.json")
    if not facts.exists():
        raise ImportError(f"flaggems_cpp in {facts.parent} has not been built. {_REBUILD}")
    build: dict[str, str] = json.loads(facts.read_text())
    cuda = torch.version.cuda or ""
    if build["torch"].split(".")[:2] != torch.__version__.split(".")[:2] or (
        build["cuda"] and build["cuda"].split(".")[0] != cuda.split(".")[0]
    ):
        raise ImportError(
            f"flaggems_cpp was built for torch {build['torch']} (CUDA {build['cuda'] or 'none'}), "
            f"but this is torch {torch.__version__} (CUDA {cuda or 'none'}). {_REBUILD}"
        )
    return build


BUILD = _check_build()

try:
    from . import _C as library
except ImportError as error:
    raise ImportError(
        f"flaggems_cpp does not load under torch {torch.__version__} ({error}). {_REBUILD}"
    ) from error

ops = torch.ops.flaggems_cpp

__all__ = ["BUILD", "library", "ops"]
