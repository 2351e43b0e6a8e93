"""Runs an unchanged program with the override on, and reports its calls on standard error.

python -m flaggems_cpp script.py [arguments]
python -m flaggems_cpp -m module [arguments]
python -m flaggems_cpp -c command [arguments]
python -m flaggems_cpp                         shows the demo
"""

import json
import os
import sys
import tempfile
from pathlib import Path

# Room for the records of csrc/aten/call_counts.cpp.
_COUNTS_BYTES = 4096


def _interpreter_options() -> list[str] | None:
    """The options before `-m flaggems_cpp`, or None if Python is not about to run that."""
    if sys.argv[:1] != ["-m"]:
        return None
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if options[-1] == __package__:
        options[-2:] = ["".join(options[-2:])]
    letters, _, module = options.pop().partition("m")  # As in -umflaggems_cpp.
    if module != __package__:
        return None
    return options if letters == "-" else [*options, letters]


def _refuse(reason: str) -> None:
    print(f"flaggems_cpp: {reason}\n\n{__doc__}", file=sys.stderr)
    sys.exit(2)


def launch_if_asked() -> None:
    """Under `python -m flaggems_cpp program`, replaces this process by `python program`.

    The rest is done by `_startup/sitecustomize.py`, which that and every Python below it runs.
    """
    options, program = _interpreter_options(), sys.argv[1:]
    if options is None or not program:
        return
    if program[0] in ("-h", "--help"):
        print(__doc__)
        sys.exit()
    if not program[0].startswith("-") and not os.path.exists(program[0]):
        _refuse(f"found no script {program[0]!r}")
    if sys.flags.ignore_environment or sys.flags.no_site:
        _refuse("the launcher works through PYTHONPATH and site, which -E, -I and -S switch off")

    # The file has no name, so nothing stays behind however the program ends.
    with tempfile.TemporaryFile() as counts:
        counts.truncate(_COUNTS_BYTES)
        os.set_inheritable(counts.fileno(), True)
        status = os.fstat(counts.fileno())
        launch = [os.getpid(), counts.fileno(), status.st_dev, status.st_ino]
        path = [str(Path(__file__).absolute().with_name("_startup")), os.environ.get("PYTHONPATH")]
        os.environ["FLAGGEMS_CPP_LAUNCH"] = json.dumps(launch)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        os.execv(sys.executable, [sys.executable, *options, *program])
