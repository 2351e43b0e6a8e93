"""Shows where the time of a CUDA call goes: each stage of the grouping kernel, and each kernel.

python benchmarks/stages.py graph_edges masks --set bitmap_bits=0
"""

from __future__ import annotations

import argparse
from collections import defaultdict

import measure
import peers
import torch
from workloads import CASES

from flaggems_cpp._native import library
from flaggems_cpp._tuning import tuned

SET_HELP = "name=value pairs from csrc/cuda/tuning.h; each --set adds a variant to compare"
TIMELINE_ENTRIES = 1024


def stage_times(call: measure.Call) -> str:
    """Each stage's microseconds, and how often it ran, as the first block saw them."""
    timeline = torch.zeros(TIMELINE_ENTRIES, 2, dtype=torch.int64, device="cuda")
    with tuned("cuda", timeline=timeline.data_ptr()):
        call()
        timeline.zero_()
        call()
    entries = [entry for entry in timeline.tolist() if entry[1]]
    spans = defaultdict(list)
    for (_, start), (stage, end) in zip(entries, entries[1:], strict=False):  # noqa: RUF007
        spans[library.stage_names[stage]].append((end - start) / 1000)
    return " ".join(
        f"{name} {sum(times):.1f}" + (f"/{len(times)}" if len(times) > 1 else "")
        for name, times in spans.items()
    )


def kernel_times(call: measure.Call) -> str:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() or [] if event.device_type.name == "CUDA"]
    return " + ".join(f"{event.device_time:.1f}" for event in kernels)


def describe(name: str, call: measure.Call) -> None:
    total = measure.microseconds(call, "cuda", 0.03)
    print(f"{name}: {total:.0f} [{kernel_times(call)}] {stage_times(call)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of case names")
    parser.add_argument("--set", nargs="+", action="append", default=[[]], help=SET_HELP)
    arguments = parser.parse_args()
    for case in CASES:
        if any(name in case.name for name in arguments.names or [""]):
            call = peers.ours(case.build("cuda"), case.dim)
            for pairs in arguments.set:
                settings = {name: int(value) for name, value in (p.split("=") for p in pairs)}
                with tuned("cuda", None, **settings):
                    describe(" ".join([case.name, *pairs]), call)


if __name__ == "__main__":
    main()
