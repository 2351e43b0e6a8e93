"""Times torch.unique without a dim, and torch.isin, through the override against stock.

python benchmarks/flat.py [--device cpu] [--save] [sections]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import measure
import numpy as np
import torch
from measure import Call, Row
from numpy.typing import NDArray
from torch.utils._pytree import tree_leaves
from workloads import FLAT, Case, Draw

import flaggems_cpp

# Elements, test elements, and the range of the random int64 in both.
ISIN = [
    (1000, 4, 50_000),
    (10**6, 10, 50_000),
    (10**5, 10**4, 10**6),
    (10**7, 10**5, 10**8),
    (10**7, 10**7, 2**62),
]

# Sizes between those where the host's time decides and those where the GPU's does.
MIDDLE = [
    Case(f"{count:,} {name}", "middle", count, 0, make)
    for name, make in (
        ("floats", lambda draw, n: draw.normal(n)),
        ("ids", lambda draw, n: draw.skewed(10**7, n)),
    )
    for count in (8_000, 30_000, 120_000, 250_000, 1_000_000)
]


def compare(call: Call, peer: Call | None, device: str) -> Row:
    expected = tree_leaves(call())
    with flaggems_cpp.enabled():
        assert all(map(torch.equal, tree_leaves(call()), expected))
    row = measure.in_turns({"stock": call, "numpy": peer, "ours": call}, device, overridden="ours")
    return row | {"ratio": row["stock"] / row["ours"]}


def sort_and_mask(array: NDArray[Any]) -> NDArray[Any]:
    ordered = np.sort(array)
    starts = np.empty(len(ordered), bool)
    starts[0] = True
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return ordered[starts]


def numpy_row(case: Case) -> Row:
    """The values alone, against NumPy's better route, on one thread as it is."""
    x = case.build("cpu", case.cpu_scale)
    # NumPy has no bfloat16. It sorts the same bits as integers, which is no more work.
    array = (x.view(torch.int16) if x.dtype == torch.bfloat16 else x).numpy()
    assert np.array_equal(sort_and_mask(array), np.unique(array))
    calls: dict[str, Call] = {
        "unique": partial(np.unique, array),
        "sort": partial(sort_and_mask, array),
        "ours": partial(torch.unique, x),
    }
    row = measure.in_turns(calls, "cpu", overridden="ours")
    return {"case": case.name} | row | {"ratio": min(row["unique"], row["sort"]) / row["ours"]}


def unique_row(case: Case, device: str, extras: bool) -> Row:
    x = case.build(device, case.cpu_scale if device == "cpu" else 1.0)
    peer = None
    if device == "cpu" and x.dtype != torch.bfloat16:
        peer = partial(np.unique, x.numpy(), False, extras, extras)
    return {"case": case.name} | compare(
        partial(torch.unique, x, True, extras, extras), peer, device
    )


def isin_row(elements: int, tests: int, values: int, device: str) -> Row:
    draw = Draw(device, 0)
    a, b = (draw.ints(0, values, measure.scaled(count, device)) for count in (elements, tests))
    peer = partial(np.isin, a.numpy(), b.numpy()) if device == "cpu" else None
    name = f"{len(a):,}; {len(b):,}; {values:.0e}"
    return {"case": name} | compare(partial(torch.isin, a, b), peer, device)


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("sections", nargs="*", help="such as flat_values or flat_numpy")
    arguments = parser.parse_args()
    device = arguments.device
    sections: dict[str, Callable[[], Iterator[Row]]] = {
        "flat_values": lambda: (unique_row(case, device, False) for case in FLAT),
        "flat_inverse": lambda: (unique_row(case, device, True) for case in FLAT),
        "flat_middle": lambda: (unique_row(case, device, True) for case in MIDDLE),
        "flat_isin": lambda: (isin_row(*sizes, device) for sizes in ISIN),
    }
    if device == "cpu":
        sections["flat_numpy"] = lambda: map(numpy_row, FLAT)
    for section in arguments.sections or sections:
        torch.set_num_threads(1 if section == "flat_numpy" else arguments.threads)
        print(f"\n{section} on {measure.hardware(device)}, torch {torch.__version__}")
        rows = measure.show(measure.median_run(sections[section], device))
        print("geometric mean of the ratios:", measure.mean_ratio(rows))
        if arguments.save:
            measure.save(device, section, rows)


if __name__ == "__main__":
    main()
