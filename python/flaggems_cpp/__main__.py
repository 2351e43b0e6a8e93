"""Runs an unchanged program with the override on, and reports its calls on standard error.

python -m flaggems_cpp script.py [arguments]
python -m flaggems_cpp -m module [arguments]
python -m flaggems_cpp                         shows the demo
"""

import atexit
import os
import runpy
import sys
from pathlib import Path

from . import _demo, enable, info


def _report(process: int) -> None:
    if os.getpid() == process:
        lines = [f"{'flaggems_cpp':20}{'served':>12}{'passed on':>12}"]
        for name, calls in info()["calls"].items():
            lines.append(f"{name:20}{calls['served']:12,}{calls['passed_on']:12,}")
        print(*lines, sep="\n", file=sys.stderr)


def _start(arguments: list[str]) -> None:
    sys.argv = arguments
    atexit.register(_report, os.getpid())
    enable()


def main() -> int:
    match sys.argv[1:]:
        case []:
            return _demo.main()
        case ["-h" | "--help"]:
            print(__doc__)
        case ["-m", module, *rest]:
            _start([module, *rest])
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *rest] if Path(script).exists():
            # As under `python script.py`, the script's folder takes the place of the current one.
            if not getattr(sys.flags, "safe_path", False):
                sys.path[0] = str(Path(script).resolve().parent)
            _start([script, *rest])
            runpy.run_path(script, run_name="__main__")
        case [other, *_]:
            print(f"flaggems_cpp: found no script {other!r}\n\n{__doc__}", file=sys.stderr)
            return 2
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
