"""Rewrites the manual's tables and its plot from benchmarks/results/.

python benchmarks/report.py
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import measure
from measure import Row, cell, family_means, geometric_mean

ROOT = measure.RESULTS.parent.parent
Results = dict[str, Any]

SWEEPS = {
    "voxel_count": ("Voxels, 3 x int32", "slices"),
    "edge_count": ("Edges, 2 x int64, dim=1", "slices"),
    "point_count": ("Points, 3 x float32", "slices"),
    "length": ("Ten million int32 elements", "slice length"),
    "duplicates": ("Four million slices of 4 x float32", "mean group size"),
}
PEERS = {"stock": "Stock", "hand_packed": "Hand-packed", "ours": "Ours", "floor": "Floor"}
FAMILIES = ["small", "narrow", "wide", "random", "all"]
MODES = {
    "values": "Values only: time over the operator's with inverse and counts",
    "unique_all": "`unique_all`: time over the operator's",
    "unsorted": "The same with `sorted=False`",
    "group_by": "`group_by`: time over the operator's",
    "padded": "`unique_padded` at the true size: speed over stock `unique`",
    "consecutive": "`unique_consecutive(dim=)`: speed over stock",
    "isin": "`isin` between the halves: speed over `cat` and stock `unique`",
}


def results_with(device: str, section: str) -> Results:
    for path in sorted(measure.RESULTS.glob("*.json")):
        results: Results = json.loads(path.read_text())
        if results["device"] == device and section in results:
            return results
    raise SystemExit(f"{measure.RESULTS} has no {section} results for {device}")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [
        header,
        ["---"] + ["--:"] * (len(header) - 1),
        *([cell(v) for v in row] for row in rows),
    ]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def listing(results: Results, section: str, **columns: str) -> str:
    rows = ([row.get(key) for key in columns] for row in results[section])
    return f"{setting(results)}:\n\n{table(list(columns.values()), rows)}"


def setting(results: Results) -> str:
    return f"{results['hardware']}, torch {results['torch']}"


def headline(gpu: Results, cpu: Results) -> str:
    def line(name: str, rows: list[Row]) -> list[str]:
        means = family_means(rows)
        ratios = [means[family] for family in FAMILIES] + [min(row["ratio"] for row in rows)]
        return [name, *(f"{cell(ratio)}x" for ratio in ratios)]

    lines = [line(setting(results), results["operator"]) for results in (gpu, cpu)]
    return table(["Speed over stock", *FAMILIES[:-1], "all 32", "worst case"], lines)


def cases(results: Results) -> str:
    rows = results["operator"]
    numpy = {"numpy": "NumPy"} if results["device"] == "cpu" else {}
    columns = {
        "case": "Case",
        "family": "Family",
        **PEERS,
        **numpy,
        "peak_mib": "Peak MiB",
        "ratio": "Over stock",
    }
    packed = [row["hand_packed"] / row["ours"] for row in rows if row["hand_packed"]]
    return (
        f"{listing(results, 'operator', **columns)}\n\n"
        f"Where hand packing applies, ours is {cell(geometric_mean(packed))}x faster in the "
        f"geometric mean, and at least {cell(min(packed))}x. Scratch reaches at most "
        f"{max(row['scratch_share'] for row in rows):.0%} of [its limit](differences.md#limits)."
    )


def modes(results: Results) -> str:
    def line(mode: str) -> list[object]:
        means, ratios = family_means(results[mode]), [row["ratio"] for row in results[mode]]
        return [
            MODES[mode],
            *map(means.get, FAMILIES),
            f"{cell(min(ratios))} to {cell(max(ratios))}",
        ]

    lines = [line(mode) for mode in MODES if mode in results]
    return f"{setting(results)}:\n\n{table(['Function', *FAMILIES, 'single cases'], lines)}"


def with_mean(results: Results, section: str, **columns: str) -> str:
    mean = geometric_mean(row["ratio"] for row in results[section])
    rows = listing(results, section, **columns)
    return f"{rows}\n\nThe geometric mean of the ratios is {cell(mean)}."


def never_slower(*devices: Results) -> str:
    header = ["Device", "Points", "Under 0.95x", "Worst", "Geometric mean"]
    return table(header, ([setting(own), *own["never_slower"][0].values()] for own in devices))


def plot(results: Results) -> None:
    figure, axes = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")
    for panel, (sweep, (title, axis)) in zip(axes.flat, SWEEPS.items(), strict=False):
        for index, (peer, label) in enumerate(PEERS.items()):
            points = [(row["point"], row[peer]) for row in results[sweep] if row[peer]]
            if points:
                style = "--" if peer == "floor" else "o-"
                panel.loglog(*zip(*points, strict=True), style, c=f"C{index}", ms=3, label=label)
        panel.set(title=title, xlabel=axis, ylabel="microseconds")
        panel.grid(alpha=0.3)
    axes[1, 2].axis("off")
    axes[1, 2].legend(
        *axes[0, 0].get_legend_handles_labels(), loc="center", title=results["hardware"]
    )
    figure.savefig(ROOT / "docs" / "sweeps.png", dpi=90)


def main() -> None:
    gpu, cpu = results_with("cuda", "operator"), results_with("cpu", "operator")
    points = {"point": "Input", **PEERS, "ratio": "Over stock"}
    blocks = {
        "headline": headline(gpu, cpu),
        "cuda cases": cases(gpu),
        "cuda modes": modes(gpu),
        "cuda merge": listing(gpu, "merge_groups", case="Pairs", ours="Ours"),
        "cuda awkward": listing(gpu, "awkward", **points),
        "cuda thresholds": listing(
            gpu, "thresholds", point="Input and slices", ours="Ours", stock="Stock"
        ),
        "cuda tenfold": with_mean(
            gpu, "tenfold", case="Case", ours="10 million", ten_times="100 million", ratio="Ratio"
        ),
        "cuda blind": listing(
            gpu, "blind", case="Case", ours="Usual", blind="Blind", ratio="Ratio"
        ),
        "cuda long lookup": listing(gpu, "long_lookup", case="Eight slices of", ours="Ours"),
        "never slower": never_slower(gpu, cpu),
        "cpu cases": cases(cpu),
        "cpu modes": modes(cpu),
        "cpu merge": listing(cpu, "merge_groups", case="Pairs", ours="Ours", scipy="SciPy"),
        "cpu growth": with_mean(
            cpu, "growth", case="Case", ours="Ours", ten_times="Ten times the slices", ratio="Ratio"
        ),
        "cpu threads": with_mean(
            results_with("cpu", "threads"),
            "threads",
            case="Case",
            one="One thread",
            ours="All threads",
            ratio="Ratio",
        ),
        "ranks": listing(
            results_with("cpu", "ranks"),
            "ranks",
            case="Input",
            ranks="Ranks",
            ms="Milliseconds",
            local_unique="Local unique slices",
            sent_mib="MiB sent",
            sent_per_unique="Bytes per local unique slice",
            peak_mib="Peak MiB",
            share="Share",
        ),
    }
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        page.write_text(
            re.sub(
                r"<!-- ([a-z ]+) -->\n.*?<!-- /\1 -->",
                lambda found: f"<!-- {found[1]} -->\n{blocks[found[1]]}\n<!-- /{found[1]} -->",
                page.read_text(),
                flags=re.DOTALL,
            )
        )
    plot(gpu)


if __name__ == "__main__":
    main()
