"""Times unique within each row against sorting each row.

python benchmarks/batches.py [--device cpu] [--save]
"""

from __future__ import annotations

import measure
import torch
from measure import Row
from torch import Tensor

import flaggems_cpp

# Rows, their length, and the range of the random int64 in them.
INPUTS = [(64, 1024, 500), (4096, 512, 50_000), (100_000, 64, 100), (32, 262_144, 100_000)]


def by_sorting(x: Tensor) -> tuple[Tensor, Tensor]:
    """The padded values and the inverse. Ours also gives first indices and counts."""
    ordered, order = x.sort()
    changes = torch.zeros_like(x, dtype=torch.bool)
    torch.ne(ordered[:, 1:], ordered[:, :-1], out=changes[:, 1:])
    groups = changes.cumsum(1)
    values = torch.zeros_like(x).scatter_(1, groups, ordered)
    return values, torch.empty_like(x).scatter_(1, order, groups)


def row(device: str, rows: int, length: int, values: int) -> Row:
    rows = max(2, measure.scaled(rows * length, device) // length)
    x = torch.randint(values, (rows, length), device=device)

    def call() -> tuple[Tensor, Tensor]:
        result = flaggems_cpp.unique_padded(x, length, batch_dims=1)
        return result.values, result.inverse_indices

    assert all(map(torch.equal, call(), by_sorting(x)))
    times = measure.in_turns({"stock": lambda: by_sorting(x), "ours": call}, device)
    case = f"{rows:,} x {length:,}; {values:,}"
    return {"case": case} | times | {"ratio": times["stock"] / times["ours"]}


def main() -> None:
    arguments = measure.parser(__doc__).parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    device = arguments.device
    rows = measure.show(
        measure.median_run(lambda: (row(device, *shape) for shape in INPUTS), device)
    )
    print("geometric mean of the ratios:", measure.mean_ratio(rows))
    if arguments.save:
        measure.save(device, "batches", rows)


if __name__ == "__main__":
    main()
