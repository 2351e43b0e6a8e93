"""Times calls on a GPU at 10 and at 100 million slices.

python benchmarks/growth.py [--save]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import kinds
import measure
import peers
import torch
from measure import Row
from torch import Tensor
from workloads import CASES, Draw

import flaggems_cpp

# Each makes n slices, and has their dim.
Inputs = dict[str, tuple[Callable[[Draw, int], Tensor], int]]

NARROW: Inputs = {case.name: (case.make, case.dim) for case in CASES if case.family == "narrow"}
FLAT: Inputs = {
    "random int64": (kinds.ELEMENTS["random"], 0),
    "dense int64": (kinds.ELEMENTS["dense"], 0),
    "skewed ids": (lambda draw, n: draw.skewed(n // 50, n), 0),
    "normal floats": (lambda draw, n: draw.normal(n), 0),
}
FUNCTIONS: dict[str, tuple[Callable[[Tensor, int], object], Inputs]] = {
    "operator": (lambda x, dim: peers.ours(x, dim)(), NARROW),
    "group_by": (flaggems_cpp.group_by, NARROW | FLAT),
    "flat unique": (lambda x, _: torch.unique(x, return_inverse=True, return_counts=True), FLAT),
    "isin": (lambda x, _: torch.isin(x, x[: len(x) // 2]), FLAT),
}


def rows() -> Iterator[Row]:
    for case, (make, dim) in (NARROW | FLAT).items():
        tensors = [make(Draw("cuda", 0), n) for n in (10**7, 10**8)]
        for name, (function, inputs) in FUNCTIONS.items():
            if case in inputs:
                small, large = (
                    measure.microseconds(partial(function, x, dim), "cuda", 0.01) for x in tensors
                )
                row: Row = {"case": case, "function": name, "ours": small, "ten_times": large}
                yield row | {"ratio": large / small}


def main() -> None:
    arguments = measure.parser(__doc__).parse_args()
    with flaggems_cpp.enabled():
        shown = measure.show(rows())
    if arguments.save:
        measure.save("cuda", "tenfold", shown)


if __name__ == "__main__":
    main()
