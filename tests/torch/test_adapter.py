"""Choosing an adapter, and building one where none fits.

A script that copies the installed adapter plays the compiler; `.ci/run` has a real one build it.
"""

import os
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest
import torch

import flaggems_cpp
from flaggems_cpp._native import library

PROGRAM = """
import sys, torch
torch.__version__ = type(torch.__version__)(sys.argv[1])
import flaggems_cpp
print(flaggems_cpp.unique(torch.tensor([7, 3, 7])).tolist(), flaggems_cpp.info()["torch_version"])
"""
MINOR = ".".join(torch.__version__.split(".")[:2])


class Installation:
    """A copy of the package whose only adapter is for release 0 of the running minor version."""

    def __init__(self, folder):
        package = folder / "flaggems_cpp"
        installed = Path(flaggems_cpp.__file__).parent
        shutil.copytree(installed, package, ignore=shutil.ignore_patterns("_adapters"))
        (package / f"_adapters/{MINOR}.0").mkdir(parents=True)
        self.carried = Path(shutil.copy(library.__file__, package / f"_adapters/{MINOR}.0"))
        self.package, self.folder = package, folder
        self.environment = {
            "PYTHONPATH": str(folder),
            "LD_LIBRARY_PATH": f"{package}:{os.environ.get('LD_LIBRARY_PATH', '')}",
            "FLAGGEMS_CPP_CACHE": str(folder / "cache"),
            "FLAGGEMS_CPP_BUILD_ADAPTER": "1",
            "CXX": str(folder / "compiler"),
        }
        self.compile_with(f'cp "{library.__file__}" "$output"')

    def compile_with(self, commands):
        compiler = self.folder / "compiler"
        compiler.write_text(f'#!/bin/sh\necho >>"$0.log"\nfor output; do :; done\n{commands}\n')
        compiler.chmod(0o755)

    def builds(self):
        log = self.folder / "compiler.log"
        return len(log.read_text()) if log.exists() else 0

    def start(self, version, **environment):
        return subprocess.Popen(
            [sys.executable, "-c", PROGRAM, version],
            env=os.environ | self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, version, **environment):
        return self.start(version, **environment).communicate(timeout=200)[0]


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path)


def test_the_package_never_pins_torch():
    assert [need for need in requires("flaggems_cpp") if "torch" in need] == ["torch>=2.11"]


def test_another_release_of_the_minor_version_needs_no_compiler(installation):
    assert f"[3, 7] {MINOR}.0" in installation.run(f"{MINOR}.9+cpu", CXX="absent")


def test_ranks_that_start_together_build_once(installation):
    installation.compile_with(f'echo junk >"$output"; sleep 3; cp "{library.__file__}" "$output"')
    ranks = [installation.start("2.99.0") for _ in range(3)]
    outputs = [rank.communicate(timeout=200)[0] for rank in ranks]
    assert all("[3, 7] 2.99.0" in output for output in outputs), outputs
    assert sum("building an adapter for torch 2.99.0" in output for output in outputs) == 1
    assert "[3, 7]" in installation.run("2.99.0", CXX="absent", FLAGGEMS_CPP_BUILD_ADAPTER="0")
    assert installation.builds() == 1


def test_a_nightly_gets_its_own_and_so_do_changed_sources(installation):
    nightly = f"{MINOR}.0.dev20990101+cu130"
    assert "[3, 7]" in installation.run(nightly)
    with (installation.package / "_sources/core/backend.h").open("a") as source:
        source.write("\n")
    assert "[3, 7]" in installation.run(nightly)
    assert installation.builds() == 2


def test_one_that_does_not_load_is_replaced(installation):
    installation.carried.write_text("not a library")
    assert "[3, 7]" in installation.run(f"{MINOR}.0")
    assert installation.builds() == 1


def test_a_failed_build_shows_why_and_leaves_nothing_in_the_way(installation):
    installation.compile_with('echo half >"$output"; echo "Python.h is missing" >&2; exit 1')
    output = installation.run("2.99.0")
    assert "ImportError" in output
    assert "Python.h is missing" in output
    installation.compile_with(f'cp "{library.__file__}" "$output"')
    assert "[3, 7]" in installation.run("2.99.0")


@pytest.mark.parametrize(
    ("version", "environment", "advice"),
    [
        ("2.3.0", {}, "needs 2.11 or newer"),
        ("2.99.0", {"FLAGGEMS_CPP_BUILD_ADAPTER": "0"}, "Unset that"),
        ("2.99.0", {"CXX": "absent"}, "Install a C++20 compiler"),
        ("2.99.0", {"FLAGGEMS_CPP_CACHE": "/dev/null/cache"}, "Set FLAGGEMS_CPP_CACHE"),
    ],
)
def test_the_error_says_what_to_do(installation, version, environment, advice):
    last_line = installation.run(version, **environment).splitlines()[-1]
    assert last_line.startswith(f"ImportError: flaggems_cpp has no adapter for torch {version}")
    assert advice in last_line
    assert installation.builds() == 0
