"""Overrides the back ends' thresholds, for tests and benchmarks. See `tuning.h` in each."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ._native import library

# In the order of the native enum.
STRATEGIES = (
    "auto",
    "bitmap",
    "packed",
    "cascade",
    "hash",
    "adjacent",
    "lean",
    "all_pairs",
    "small_sort",
)


@contextmanager
def tuned(device: str, strategy: str | None = None, **settings: int) -> Iterator[None]:
    """Set thresholds for the length of a block. No other thread may be in a call."""
    if strategy is not None:
        settings["strategy"] = STRATEGIES.index(strategy)
    with ExitStack() as stack:
        for name, value in settings.items():
            before = library.exchange_tuning(device, name, value)
            stack.callback(library.exchange_tuning, device, name, before)
        yield
