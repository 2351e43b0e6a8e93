"""Shows where the time of a CUDA call goes, kernel by kernel.

python benchmarks/stages.py graph_edges masks --set bitmap_bits=0 --set strategy=hash
"""

from __future__ import annotations

import argparse
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

import measure
import peers
import torch
from workloads import cases_named

from flaggems_cpp._tuning import tuned

SET_HELP = "name=value pairs from csrc/cuda/tuning.h; each --set adds a variant to compare"


def summary(spans: Iterable[tuple[str, float]]) -> str:
    """Each name's microseconds, and how often it came."""
    by_name = defaultdict(list)
    for name, time in spans:
        by_name[name].append(time)
    return " ".join(
        f"{name} {sum(times):.1f}" + (f"/{len(times)}" if len(times) > 1 else "")
        for name, times in by_name.items()
    )


def short_name(kernel: str) -> str:
    found = re.search(
        r"stage_kernel<(?:[\w:]|\(anonymous namespace\))*::(\w+)|(\w+)_kernel", kernel
    )
    return found[1] or found[2] if found else "other"


def kernels(call: measure.Call) -> str:
    """A kernel may start early and wait, so its time runs from the end of the one before."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    events = [event for event in profile.events() or [] if event.device_type.name == "CUDA"]
    spans, before = [], None
    for event in sorted(events, key=lambda event: event.time_range.end):
        start, end = event.time_range.start, event.time_range.end
        if before is not None and start > before:
            spans.append(("idle", start - before))
        spans.append((short_name(event.name), end - max(start, before or start)))
        before = end
    return summary(spans)


def variants(arguments: argparse.Namespace) -> Iterator[tuple[str, measure.Call]]:
    """Each call to look at, with its thresholds in force until the next."""
    for case in cases_named(arguments.names):
        x = case.build("cuda")
        call = peers.ours(x, case.dim)
        if arguments.mode:
            call = partial(peers.VARIANTS[arguments.mode], x, case.dim)
        for pairs in arguments.set:
            given = dict(pair.split("=") for pair in pairs)
            strategy = given.pop("strategy", None)
            with tuned("cuda", strategy, **{name: int(value) for name, value in given.items()}):
                yield " ".join([case.name, *pairs]), call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of case or family names")
    parser.add_argument("--set", nargs="+", action="append", default=[[]], help=SET_HELP)
    parser.add_argument("--mode", choices=peers.VARIANTS, help="in place of the operator")
    arguments = parser.parse_args()
    # Launches stay slower once the profiler has run, so all the totals come first.
    totals = {name: measure.microseconds(call, "cuda", 0.03) for name, call in variants(arguments)}
    for name, call in variants(arguments):
        print(f"{name}: {totals[name]:.0f} [{kernels(call)}]", flush=True)


if __name__ == "__main__":
    main()
