"""The build back end: setuptools, plus a requirement on torch only where none is installed.

An extension loads only under the torch minor version that it was built against. pip's build
isolation hides the user's torch from `import`, but the interpreter's own paths still lead to it.
"""

from __future__ import annotations

import site
import sys
import sysconfig
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403

ANY_TORCH = "torch>=2.11"


def find_torch() -> Distribution | None:
    """The torch that the package will run with, or failing that the build environment's."""
    paths = [sysconfig.get_path("platlib"), *site.getsitepackages()]
    config = Path(sys.prefix, "pyvenv.cfg")
    if not config.exists() or "include-system-site-packages = true" in config.read_text():
        paths.insert(len(paths) if config.exists() else 0, site.getusersitepackages())
        paths += site.getsitepackages([sys.base_prefix])
    return next(iter(distributions(name="torch", path=paths + sys.path)), None)


def torch_requirement() -> str:
    torch = find_torch()
    return ANY_TORCH if torch is None else "torch=={}.{}.*".format(*torch.version.split("."))


def _with_torch(requirements: list[str]) -> list[str]:
    return requirements if find_torch() else [*requirements, ANY_TORCH]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return _with_torch(build_meta.get_requires_for_build_wheel(config_settings))


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return _with_torch(build_meta.get_requires_for_build_editable(config_settings))
