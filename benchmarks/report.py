"""Rewrites the manual's tables and its plot from benchmarks/results/.

python benchmarks/report.py
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import measure
from measure import Row, cell, family_means, geometric_mean, mean_ratio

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
FAMILIES = ["small", "narrow", "wide", "random", "all", "awkward"]
FLAT = {"flat_values": "values only", "flat_inverse": "inverse and counts", "flat_isin": "`isin`"}
MODES = {
    "values": "Values only: time over the operator's with inverse and counts",
    "unique_all": "`unique_all`: time over the operator's",
    "unsorted": "The same with `sorted=False`",
    "group_by": "`group_by`: time over the operator's",
    "padded": "`unique_padded` at the true size: speed over stock `unique`",
    "consecutive": "`unique_consecutive(dim=)`: speed over stock",
    "isin": "`isin` between the halves: speed over `cat` and stock `unique`",
}


def all_with(device: str, section: str) -> list[Results]:
    stored = (json.loads(path.read_text()) for path in sorted(measure.RESULTS.glob("*.json")))
    return [results for results in stored if results["device"] == device and section in results]


def results_with(device: str, section: str) -> Results:
    if found := all_with(device, section):
        return found[0]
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


def headline(*devices: Results) -> str:
    def line(results: Results) -> list[str]:
        means = family_means(results["operator"])
        sections = ["operator", *SWEEPS, "awkward", "thresholds"]
        rows = [row for section in sections for row in results.get(section, [])]
        rows += [row for row in results.get("cliffs", []) if row["function"] == "unique(dim=)"]
        ratios = [*(means[family] for family in FAMILIES), min(row["ratio"] for row in rows)]
        return [setting(results), *(f"{cell(ratio)}x" for ratio in ratios)]

    families = ["all 32" if family == "all" else family for family in FAMILIES]
    return table(["Speed over stock", *families, "worst case"], map(line, devices))


def flat_headline(*devices: Results) -> str:
    lines = (
        [setting(own), *(f"{cell(mean_ratio(own[name]))}x" for name in FLAT)] for own in devices
    )
    return table(["Speed over stock", *FLAT.values()], lines)


def flat(results: Results) -> str:
    peers = {"stock": "Stock", "numpy": "NumPy", "ours": "Ours", "ratio": "Over stock"}
    if results["device"] != "cpu":
        del peers["numpy"]
    pairs = zip(results["flat_values"], results["flat_inverse"], strict=True)
    unique = table(
        ["Input", *(f"{name}{extra}" for extra in ("", ", all") for name in peers.values())],
        ([pair[0]["case"], *(row[key] for row in pair for key in peers)] for pair in pairs),
    )
    isin = table(
        ["`isin`: elements; tests; range", *peers.values()],
        ([row["case"], *map(row.get, peers)] for row in results["flat_isin"]),
    )
    means = ", ".join(f"{cell(mean_ratio(results[name]))}x for {FLAT[name]}" for name in FLAT)
    return (
        f'{setting(results)}. "All" adds the inverse and counts.\n\n{unique}\n\n{isin}\n\n'
        f"The geometric means are {means}."
    )


def against_numpy(results: Results) -> str:
    columns = {"unique": "`numpy.unique`", "sort": "`numpy.sort` and a mask", "ours": "Ours"}
    return with_mean(results, "flat_numpy", case="Input", **columns, ratio="Over the faster")


def reductions(results: Results) -> str:
    def times(row: Row) -> list[float]:
        return [min(row["scatter"], row["segments"]), row["ours"], row["ratio"]]

    rows, means = results["reduce"], family_means(results["reduce"])
    header = ["Input", "Stock", "Ours", "Over stock", "Stock with backward", "Ours", "Over stock"]
    pairs = zip(rows[::2], rows[1::2], strict=True)
    lines = ([forward["case"], *times(forward), *times(both)] for forward, both in pairs)
    return (
        f"{setting(results)}:\n\n{table(header, lines)}\n\nThe geometric means are "
        f"{cell(means['forward'])}x forward and {cell(means['with backward'])}x with backward."
    )


def index(results: Results) -> str:
    columns = {"case": "Keys", "build": "Build", "index_of": "`index_of`", "stock": "Stock"}
    (add,) = results["add"]
    return (
        f"{with_mean(results, 'find', **columns, ours='`find`', ratio='Over stock')} Adding "
        f"{add['case']} edges batch by batch takes {cell(add['ours'])} µs, which is "
        f"{cell(add['ratio'])} times one `unique_all(sorted=False)` of them all."
    )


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
    rows = listing(results, section, **columns)
    return f"{rows}\n\nThe geometric mean of the ratios is {cell(mean_ratio(results[section]))}."


def sharing(results: Results) -> str:
    neighbours = dict.fromkeys(row["neighbour"] for row in results["sharing"])
    lines: dict[str, list[object]] = {}
    for row in results["sharing"]:
        lines.setdefault(row["case"], [row["case"], row["alone"]]).append(row["ratio"])
    header = ["Call", "Alone", *map(str.capitalize, neighbours)]
    return f"{setting(results)}:\n\n{table(header, lines.values())}"


def pivoted(
    results: Results, section: str, title: str, across: str, text: Callable[[Row], str]
) -> str:
    """A line for each case, and a column for each value of `across`."""
    cells = {(row["case"], row[across]): text(row) for row in results[section]}
    cases, columns = (list(dict.fromkeys(keys)) for keys in zip(*cells, strict=True))
    lines = ([case, *(cells.get((case, column)) for column in columns)] for case in cases)
    return f"{setting(results)}:\n\n{table([title, *map(cell, columns)], lines)}"


def cliffs(results: Results) -> str:
    header = ["Function", "Points", "Aim", "Under it", "Worst", "At"]
    rows = (list(row.values()) for row in results["cliffs"])
    return f"{setting(results)}:\n\n{table(header, rows)}"


def swept(least: float) -> dict[str, str]:
    """The columns of a sweep's summary."""
    names = ("Points", "Geometric mean", f"Under {least}x", "Worst", "At")
    return dict(zip(("points", "mean", "under", "ratio", "point"), names, strict=True))


def jobs(results: Results) -> str:
    columns = {"stock": "Stock", "enabled": "Speed under `enable()`", "ours": "Rewritten"}
    counted = [row for row in results["jobs"] if row["in_mean"]]
    return (
        f"{listing(results, 'jobs', case='Job', **columns, ratio='Its speed')}\n\n"
        f"The geometric means of {len(counted)} jobs are "
        f"{cell(geometric_mean(row['enabled'] for row in counted))}x under `enable()`, and "
        f"{cell(mean_ratio(counted))}x rewritten."
    )


def never_slower(*devices: Results) -> str:
    header = ["Device", "Calls", "Points", "Under 0.95x", "Worst", "Geometric mean"]
    rows = ([setting(own), *row.values()] for own in devices for row in own["never_slower"])
    return table(header, rows)


def plot(results: Results) -> None:
    figure, axes = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")
    for panel, (sweep, (title, axis)) in zip(axes.flat, SWEEPS.items(), strict=False):
        for colour, (peer, label) in enumerate(PEERS.items()):
            points = [(row["point"], row[peer]) for row in results[sweep] if row[peer]]
            if points:
                style = "--" if peer == "floor" else "o-"
                panel.loglog(*zip(*points, strict=True), style, c=f"C{colour}", ms=3, label=label)
        panel.set(title=title, xlabel=axis, ylabel="microseconds")
        panel.grid(alpha=0.3)
    axes[1, 2].axis("off")
    axes[1, 2].legend(
        *axes[0, 0].get_legend_handles_labels(), loc="center", title=results["hardware"]
    )
    figure.savefig(ROOT / "docs" / "sweeps.png", dpi=90)


def main() -> None:
    gpu, cpu = results_with("cuda", "operator"), results_with("cpu", "operator")
    many_cores = results_with("cpu", "threads")
    against = {"stock": "Stock", "ours": "Ours", "ratio": "Over stock"}
    points = {"point": "Input", **PEERS, "ratio": "Over stock"}
    blocks = {
        "headline": headline(gpu, *all_with("cpu", "operator")),
        "flat headline": flat_headline(gpu, *all_with("cpu", "flat_values")),
        "cuda cases": cases(gpu),
        "cuda modes": modes(gpu),
        "cuda merge": pivoted(
            gpu, "merge_groups", "Pairs; items", "items", lambda row: cell(row["ours"])
        ),
        "cuda awkward": listing(gpu, "awkward", **points),
        "cuda thresholds": listing(
            gpu, "thresholds", point="Input and slices", ours="Ours", stock="Stock"
        ),
        "cuda tenfold": pivoted(
            gpu,
            "tenfold",
            "Input",
            "function",
            lambda row: f"{cell(row['ours'])} x {cell(row['ratio'])}",
        ),
        "cuda libraries": with_mean(
            gpu, "libraries", case="Case", jax="JAX", cub="CUB", ours="Ours", ratio="Over CUB"
        ),
        "cliffs": cliffs(gpu),
        "cuda jobs": jobs(gpu),
        "cuda reduce sweep": listing(gpu, "reduce_sweep", width="Width", **swept(0.9)),
        "sums sweep": "\n\n".join(
            listing(own, "sums_sweep", operator="Operator", **swept(0.97), extra_mib="Extra MiB")
            for own in (gpu, cpu)
        ),
        "cuda blind": listing(
            gpu, "blind", case="Case", ours="Usual", blind="Blind", ratio="Ratio"
        ),
        "cuda long lookup": listing(gpu, "long_lookup", case="Eight slices of", ours="Ours"),
        "cuda sharing": sharing(gpu),
        "cuda middle": with_mean(gpu, "flat_middle", case="Input", **against),
        "never slower": never_slower(gpu, cpu),
        "cpu cases": cases(cpu),
        "cpu modes": modes(cpu),
        "cpu merge": listing(cpu, "merge_groups", case="Pairs", ours="Ours", scipy="SciPy"),
        "cpu growth": with_mean(
            cpu, "growth", case="Case", ours="Ours", ten_times="Ten times the slices", ratio="Ratio"
        ),
        "cpu numpy": against_numpy(cpu),
        "cpu numpy wide": against_numpy(many_cores),
        "cpu threads": with_mean(
            many_cores,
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
    for own in (gpu, cpu):
        blocks |= {
            f"{own['device']} flat": flat(own),
            f"{own['device']} reduce": reductions(own),
            f"{own['device']} groups": listing(
                own, "groups", case="Operation", family="Ids", **against
            ),
            f"{own['device']} sums": listing(own, "sums", case="Operator and ids", **against),
            f"{own['device']} keys": listing(
                own,
                "keys",
                case="Case",
                against="Against",
                other="That",
                ours="Ours",
                ratio="Ratio",
            ),
            f"{own['device']} index": index(own),
            f"{own['device']} batches": with_mean(
                own, "batches", case="Rows x length; range", **against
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
