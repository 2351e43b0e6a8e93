"""Runs as each Python process under the launcher starts; see `_launcher.py`.

It switches the override on once the program has imported torch, and in the first process reports
the calls at the end. Other interpreters than the package's may run it too, so it needs only the
standard library.
"""

from __future__ import annotations

import atexit
import importlib.util
import json
import os
import struct
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# A CallRecord of csrc/aten/call_counts.cpp.
_RECORD = struct.Struct("48sQQ")


def _open_counts(process: int, descriptor: int, *identity: int) -> int | None:
    """The first process's file of counts, unless that process has ended or closed it."""
    path = f"/proc/{process}/fd/{descriptor}"
    with suppress(OSError):
        status = os.stat(path)
        if (status.st_dev, status.st_ino) == identity:
            return os.open(path, os.O_RDWR)
    return None


def _report(launch: list[int]) -> None:
    counts = _open_counts(*launch) if os.getpid() == launch[0] else None
    if counts is not None:
        with open(counts, "rb") as file:
            records = _RECORD.iter_unpack(file.read())
        lines = [f"{'flaggems_cpp':20}{'served':>12}{'passed on':>12}"]
        for padded_name, served, passed_on in records:
            if name := padded_name.rstrip(b"\0").decode():
                lines.append(f"{name:20}{served:12,}{passed_on:12,}")
        print(*lines, sep="\n", file=sys.stderr)


def _switch_on(launch: list[int]) -> None:
    try:
        import flaggems_cpp
        from flaggems_cpp._native import library
    except ImportError as error:
        print(f"flaggems_cpp: {sys.executable} runs without it: {error}", file=sys.stderr)
        return
    if (counts := _open_counts(*launch)) is not None:
        library.count_calls_in(counts)
        os.close(counts)
    flaggems_cpp.enable()


class _ImportWatcher:
    """Switches on after the import of torch, or of flaggems_cpp if that is what imports torch."""

    def __init__(self, launch: list[int]) -> None:
        self._launch = launch
        self._busy = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._busy or name not in ("torch", "flaggems_cpp"):
            return None
        self._busy = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._busy = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._load(execute, module)  # type: ignore[method-assign]
        return spec

    def _load(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        if self._busy:
            return execute(module)
        self._busy = True
        try:
            execute(module)
        except BaseException:
            self._busy = False
            raise
        _switch_on(self._launch)


def _run_the_hidden_sitecustomize() -> None:
    """This file takes the place of any that the environment has."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    spec = PathFinder.find_spec(__name__)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if launch := json.loads(os.environ.get("FLAGGEMS_CPP_LAUNCH", "[]")):
    # What is registered first runs last, after the program's own handlers.
    atexit.register(_report, launch)
    sys.meta_path.insert(0, _ImportWatcher(launch))
_run_the_hidden_sitecustomize()
