"""`python -m flaggems_cpp` shows the demo. With a program to run, `_launcher.py` has taken over."""

from . import _demo

if __name__ == "__main__":
    raise SystemExit(_demo.main())
