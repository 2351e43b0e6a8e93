"""Times torch.unique without a dim, and torch.isin, through the override against stock.

python benchmarks/flat.py [--device cpu] [--save]
"""

from __future__ import annotations

from functools import partial

import measure
import numpy as np
import torch
from measure import Call, Row, microseconds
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
    expected, stock = tree_leaves(call()), microseconds(call, device)
    with flaggems_cpp.enabled():
        assert all(map(torch.equal, tree_leaves(call()), expected))
        ours = microseconds(call, device)
    numpy = microseconds(peer, device) if peer else None
    return {"stock": stock, "numpy": numpy, "ours": ours, "ratio": stock / ours}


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
    arguments = measure.parser(__doc__).parse_args()
    torch.set_num_threads(arguments.threads)
    device = arguments.device
    sections = {
        "flat_values": (unique_row(case, device, False) for case in FLAT),
        "flat_inverse": (unique_row(case, device, True) for case in FLAT),
        "flat_middle": (unique_row(case, device, True) for case in MIDDLE),
        "flat_isin": (isin_row(*sizes, device) for sizes in ISIN),
    }
    for section, coming in sections.items():
        print(f"\n{section} on {measure.hardware(device)}, torch {torch.__version__}")
        rows = measure.show(coming)
        print("geometric mean of the ratios:", measure.mean_ratio(rows))
        if arguments.save:
            measure.save(device, section, rows)


if __name__ == "__main__":
    main()
