"""Timing, peak memory, and the file in which a device's latest results are kept."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

import flaggems_cpp

Call = Callable[[], Any]
Row = dict[str, Any]

RESULTS = Path(__file__).parent / "results"


def parser(description: str | None) -> argparse.ArgumentParser:
    """The options that the benchmarks share."""
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    made.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    made.add_argument("--threads", type=int, default=2, help="for the CPU")
    made.add_argument("--save", action="store_true", help="keep the results in benchmarks/results/")
    return made


def scaled(slices: int, device: str) -> int:
    """On the CPU, inputs of over 200,000 slices have a twentieth of their size."""
    return slices // 20 if device == "cpu" and slices > 200_000 else slices


def microseconds(call: Call, device: str, budget: float = 0.1, fewest: int = 3) -> float:
    """The median time of the whole call, synchronised before and after, following a warm-up."""
    wait = torch.get_device_module(device).synchronize

    def once() -> float:
        wait()
        start = time.perf_counter()
        call()
        wait()
        return time.perf_counter() - start

    warm_up = once()
    if warm_up < budget:
        warm_up = min(warm_up, once())
    elif fewest == 0:
        return 1e6 * warm_up
    repeats = min(300, max(fewest if warm_up > budget else 7, int(budget / warm_up)))
    return 1e6 * statistics.median(once() for _ in range(repeats))


def in_turns(
    calls: Mapping[str, Call | None], device: str, budget: float = 0.1, overridden: str = ""
) -> Row:
    """Each contender's time. One of them may be named to run under the override.

    A CPU's speed drifts, so there they take three turns, after the caller has warmed them up.
    """
    turns, fewest = (3, 0) if device == "cpu" else (1, 3)

    def time_of(name: str, call: Call) -> float:
        with flaggems_cpp.enabled() if name == overridden else contextlib.nullcontext():
            return microseconds(call, device, budget / turns, fewest)

    present = {name: call for name, call in calls.items() if call is not None}
    times = [{name: time_of(name, call) for name, call in present.items()} for _ in range(turns)]
    medians = {name: statistics.median(turn[name] for turn in times) for name in present}
    return {name: medians.get(name) for name in calls}


def median_run(run: Callable[[], Iterable[Row]], device: str) -> Iterable[Row]:
    """On the CPU, three whole runs, and of each case the one with the median ratio."""
    if device != "cpu":
        return run()
    runs = [list(run()) for _ in range(3)]
    return [sorted(rows, key=lambda row: row["ratio"])[1] for rows in zip(*runs, strict=True)]


def peak_bytes(call: Call, device: str) -> int:
    """The most memory that PyTorch's allocator held for the call, its outputs included."""
    if device == "cuda":
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def geometric_mean(values: Iterable[float]) -> float:
    return math.exp(statistics.fmean(map(math.log, values)))


def mean_ratio(rows: list[Row]) -> float:
    return geometric_mean(row["ratio"] for row in rows if row["ratio"] is not None)


def family_means(rows: list[Row]) -> dict[str, float]:
    """The awkward cases are a family of their own, outside "all"."""
    families = {row["family"]: [r for r in rows if r["family"] == row["family"]] for row in rows}
    families["all"] = [row for row in rows if row["family"] != "awkward"]
    return {name: mean_ratio(members) for name, members in families.items() if members}


def hardware(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    model = found[1] if found else platform.machine()
    return (
        f"{model}, {len(os.sched_getaffinity(0))} cores, {torch.backends.cpu.get_cpu_capability()}"
    )


def save(device: str, section: str, rows: list[Row]) -> None:
    """Replace one section of this device's results."""
    name = hardware(device)
    path = RESULTS / (re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") + ".json")
    results = json.loads(path.read_text()) if path.exists() else {}
    results |= {"device": device, "hardware": name, "torch": torch.__version__}
    results[section] = [
        {key: round(value, 2) if isinstance(value, float) else value for key, value in row.items()}
        for row in rows
    ]
    RESULTS.mkdir(exist_ok=True)
    sections = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in results.items())
    path.write_text("{\n" + ",\n".join(sections).replace("}, {", "},\n  {") + "\n}\n")


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def show(rows: Iterable[Row]) -> list[Row]:
    """Print rows as they come, and return them."""
    shown: list[Row] = []
    for row in rows:
        for cells in ([] if shown else [list(row)]) + [[cell(value) for value in row.values()]]:
            widths = (max(len(key), 9) + 1 for key in list(row)[1:])
            print(cells[0].ljust(25), *map(str.rjust, cells[1:], widths), sep="", flush=True)
        shown.append(row)
    return shown
