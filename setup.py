"""Drives CMake, which owns the sources and the flags."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
sys.path.insert(0, str(ROOT / "cmake"))

from build_backend import find_torch, torch_requirement  # noqa: E402


class CMakeBuild(build_ext):  # type: ignore[misc]
    def run(self) -> None:
        torch = find_torch()
        if torch is None:
            raise RuntimeError("flaggems_cpp needs torch to build; install it, or let pip isolate")
        # A folder that is kept makes rebuilds incremental. Settings never carry over in it.
        build = os.environ.get("FLAGGEMS_CPP_BUILD_DIR") or str(self.build_temp)
        Path(build, "CMakeCache.txt").unlink(missing_ok=True)
        package = Path(self.get_ext_fullpath("flaggems_cpp._C")).parent.resolve()
        configure = [
            *("-S", str(ROOT), "-B", build),
            *(["-GNinja"] if shutil.which("ninja") else []),
            "-DFLAGGEMS_CPP_PYTHON=ON",
            f"-DFLAGGEMS_CPP_CUDA={os.environ.get('FLAGGEMS_CPP_CUDA', 'auto')}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-DTORCH_ROOT={torch.locate_file('torch')}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        jobs = os.environ.get("MAX_JOBS", str(len(os.sched_getaffinity(0))))
        subprocess.run(["cmake", *configure], check=True)
        subprocess.run(["cmake", "--build", build, "--parallel", jobs], check=True)
        subprocess.run(["cmake", "--install", build, "--prefix", str(package)], check=True)


setup(
    ext_modules=[Extension("flaggems_cpp._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
    install_requires=[torch_requirement()],
)
