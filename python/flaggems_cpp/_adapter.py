"""Finds or builds the adapter, the extension module that joins the back ends to one torch."""

import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import torch

# Not resolved, since some installers link each file from elsewhere.
_PACKAGE = Path(__file__).absolute().parent
_SOURCES = _PACKAGE / "_sources"
_FILE_NAME = f"_C{sysconfig.get_config_var('EXT_SUFFIX')}"


def load_adapter(with_cuda: bool) -> tuple[ModuleType, str]:
    """The module, and the version of torch that it was built against."""
    running = str(torch.__version__)
    for carried in _PACKAGE.glob(f"_adapters/*/{_FILE_NAME}"):
        if _interface(carried.parent.name) == _interface(running):
            # A distribution's build of the same release may still lack a symbol.
            with suppress(ImportError):
                return _load(carried), carried.parent.name.partition("+")[0]

    flags = _flags(with_cuda)
    cached = _cache_folder(flags) / _FILE_NAME
    if not os.path.exists(cached):
        _build(cached, flags)
    try:
        return _load(cached), running.partition("+")[0]
    except ImportError as error:
        raise _failure(
            f"the one that it built does not load ({error}). Delete {cached.parent}, and set CXX "
            "to a compiler whose C++ library is no newer than the one that Python runs with"
        ) from error


def _interface(version: str) -> str:
    """The releases of a minor version share an adapter. Any other build needs its own."""
    release = re.fullmatch(r"(\d+\.\d+)\.\d+(\.post\d+)?(\+.*)?", version)
    return release[1] if release else version


def _load(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("flaggems_cpp._C", path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _failure(reason: str) -> ImportError:
    return ImportError(f"flaggems_cpp has no adapter for torch {torch.__version__}, and {reason}.")


def _flags(with_cuda: bool) -> list[str]:
    """These follow cmake/Aten.cmake. The compiler reads the list of sources from its input."""
    from torch.utils.cpp_extension import include_paths, library_paths  # Slow to import.

    return [
        *("-std=c++20", "-O3", "-DNDEBUG", "-shared", "-fPIC"),
        *("-fvisibility=hidden", "-fvisibility-inlines-hidden"),
        *(["-DFLAGGEMS_CPP_WITH_CUDA"] if with_cuda else []),
        *(f"-I{folder}" for folder in (_SOURCES, _SOURCES / "include")),
        *(f"-isystem{folder}" for folder in (*include_paths(), sysconfig.get_path("include"))),
        *("-xc++", "-", "-Wl,--no-as-needed"),
        *(f"-L{folder}" for folder in (*library_paths(), _PACKAGE)),
        *("-ltorch", "-ltorch_cpu", "-lc10", "-lflaggems_cpp_backends"),
        *("-Xlinker", f"-rpath={_PACKAGE}"),
    ]


def _cache_folder(flags: list[str]) -> Path:
    """It is named after all that goes into the adapter."""
    digest = hashlib.sha256(repr([torch.version.git_version, _FILE_NAME, flags]).encode())
    for source in sorted(_SOURCES.rglob("*.*")):
        digest.update(source.read_bytes())
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache = os.environ.get("FLAGGEMS_CPP_CACHE") or Path(caches, "flaggems_cpp")
    return Path(cache, f"torch-{torch.__version__}-{digest.hexdigest()[:16]}")


def _build(target: Path, flags: list[str]) -> None:
    if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 11):
        raise _failure("needs 2.11 or newer")
    if os.environ.get("FLAGGEMS_CPP_BUILD_ADAPTER") == "0":
        raise _failure(
            "FLAGGEMS_CPP_BUILD_ADAPTER=0 forbids building one. Unset that, or install a build of "
            "flaggems_cpp for this torch"
        )
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if shutil.which(compiler[0]) is None:
        raise _failure(
            f"no compiler to build one: '{compiler[0]}' was not found. Install a C++20 compiler "
            "such as g++ or name one in CXX, or install a build of flaggems_cpp for this torch"
        )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_name("lock").open("w") as lock:
            # Ranks that start together wait here for the first. The lock ends with its process.
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                _compile([*compiler, *flags], target)
    except OSError as error:
        raise _failure(
            f"cannot write one to its cache ({error}). Set FLAGGEMS_CPP_CACHE to a folder that "
            "this user can write"
        ) from error


def _compile(command: list[str], target: Path) -> None:
    print(
        f"flaggems_cpp: building an adapter for torch {torch.__version__} in {target.parent}. "
        "This happens once, and takes a minute or two.",
        file=sys.stderr,
        flush=True,
    )
    # The compiler of a process that was killed may still be writing its own.
    unfinished = target.with_name(f"{os.getpid()}.unfinished")
    # As one unit, they read torch's headers only once.
    sources = sorted(path.relative_to(_SOURCES) for path in _SOURCES.glob("*/*.cpp"))
    result = subprocess.run(
        [*command, "-o", str(unfinished)],
        input="".join(f"#include <{source}>\n" for source in sources),
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        raise _failure(
            f"building one failed:\n{result.stderr[:4000]}\nIt takes a C++20 compiler, which CXX "
            "can name, and Python's headers (python3-dev). A much newer torch may need a newer "
            "flaggems_cpp"
        )
    unfinished.replace(target)
