"""Drives CMake, which owns the sources and the flags."""

import os
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
from importlib.metadata import Distribution, distributions
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

OLDEST_TORCH = [2, 11]


def installed(name: str) -> Distribution | None:
    """Looks past pip's build isolation, which hides the user's packages from `import`."""
    paths = [sysconfig.get_path("platlib"), *site.getsitepackages()]
    config = Path(sys.prefix, "pyvenv.cfg")
    if not config.exists() or "include-system-site-packages = true" in config.read_text():
        paths.insert(len(paths) if config.exists() else 0, site.getusersitepackages())
        paths += site.getsitepackages([sys.base_prefix])
    return next(iter(distributions(name=name, path=paths + sys.path)), None)


def torch_folder() -> str:
    """The torch to build an adapter for. With none, the first import builds one."""
    torch = installed("torch")
    usable = torch and list(map(int, torch.version.split(".")[:2])) >= OLDEST_TORCH
    return str(torch.locate_file("torch")) if torch and usable else ""


def torch_includes(folder: str) -> str:
    """Some builds, such as conda-forge's, keep their headers outside the package."""
    ask = (
        "import sys; sys.path.append(sys.argv[1]);"
        "from torch.utils.cpp_extension import include_paths; print(*include_paths(), sep=';')"
    )
    command = [sys.executable, "-c", ask, str(Path(folder).parent)]
    return subprocess.check_output(command, text=True).splitlines()[-1] if folder else ""


def pip_toolkit() -> str:
    nvcc = installed("nvidia-cuda-nvcc")
    return str(nvcc.locate_file(f"nvidia/cu{nvcc.version.split('.')[0]}")) if nvcc else ""


class CMakeBuild(build_ext):  # type: ignore[misc]
    def run(self) -> None:
        # A folder that is kept makes rebuilds incremental. Settings never carry over in it.
        build = os.environ.get("FLAGGEMS_CPP_BUILD_DIR") or str(self.build_temp)
        Path(build, "CMakeCache.txt").unlink(missing_ok=True)
        package = Path(self.get_ext_fullpath("flaggems_cpp._C")).parent.resolve()
        configure = [
            *("-S", str(Path(__file__).parent.resolve()), "-B", build),
            *(["-GNinja"] if shutil.which("ninja") else []),
            "-DFLAGGEMS_CPP_PYTHON=ON",
            f"-DFLAGGEMS_CPP_CUDA={os.environ.get('FLAGGEMS_CPP_CUDA', 'auto')}",
            f"-DFLAGGEMS_CPP_PIP_CUDA={pip_toolkit()}",
            f"-DFLAGGEMS_CPP_TORCHES={torch_folder()}",
            f"-DFLAGGEMS_CPP_TORCH_INCLUDES={torch_includes(torch_folder())}",
            f"-DPython_EXECUTABLE={sys.executable}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        jobs = os.environ.get("MAX_JOBS", str(len(os.sched_getaffinity(0))))
        subprocess.run(["cmake", *configure], check=True)
        subprocess.run(["cmake", "--build", build, "--parallel", jobs], check=True)
        for left_by_earlier_build in ("_adapters", "_sources"):
            shutil.rmtree(package / left_by_earlier_build, ignore_errors=True)
        subprocess.run(["cmake", "--install", build, "--prefix", str(package)], check=True)


setup(ext_modules=[Extension("flaggems_cpp._C", sources=[])], cmdclass={"build_ext": CMakeBuild})
