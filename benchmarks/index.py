"""Times Index.find against sorted keys, and Index.add in batches against one unique_all.

python benchmarks/index.py [--device cpu] [--save]
"""

from __future__ import annotations

import measure
import torch
from measure import Row, microseconds
from torch import Tensor
from workloads import Draw, graph_edges

import flaggems_cpp

KEYS = [100_000, 1_000_000, 4_000_000, 20_000_000]
BATCHES, BATCH = 64, 131_072


def find_row(device: str, count: int) -> Row:
    """Random int64 keys, and as many queries, half of them present."""
    drawn = torch.randint(2**62, (count + count // 2,), device=device)
    keys = drawn[:count]
    queries = drawn[count // 2 :][torch.randperm(count, device=device)]
    index = flaggems_cpp.Index(keys)
    ordered, order = keys.sort()

    def search() -> Tensor:
        at = torch.searchsorted(ordered, queries).clamp_max(count - 1)
        return torch.where(ordered[at] == queries, at, -1)

    at = search()
    assert torch.equal(index.find(queries), torch.where(at >= 0, order[at], -1))
    stock, ours = microseconds(search, device), microseconds(lambda: index.find(queries), device)
    return {
        "case": f"{count:,}",
        "stock": stock,
        "index_of": microseconds(lambda: flaggems_cpp.index_of(queries, keys), device),
        "build": microseconds(lambda: flaggems_cpp.Index(keys), device),
        "ours": ours,
        "ratio": stock / ours,
    }


def add_row(device: str) -> Row:
    edges = graph_edges(Draw(device, 0), BATCHES * BATCH).t().contiguous()
    batches = edges.split(BATCH)

    def stream() -> list[Tensor]:
        index = flaggems_cpp.Index(edges[:0])
        return [index.add(batch) for batch in batches]

    def at_once() -> Tensor:
        return flaggems_cpp.unique_all(edges, 0, sorted=False).inverse_indices

    assert torch.equal(torch.cat(stream()), at_once())
    times = measure.in_turns({"at_once": at_once, "ours": stream}, device)
    return {"case": f"{BATCHES} x {BATCH:,}", **times, "ratio": times["ours"] / times["at_once"]}


def main() -> None:
    arguments = measure.parser(__doc__).parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    device = arguments.device
    finds = measure.show(find_row(device, measure.scaled(count, device)) for count in KEYS)
    print("geometric mean of the ratios:", measure.mean_ratio(finds))
    adds = measure.show(measure.median_run(lambda: [add_row(device)], device))
    if arguments.save:
        measure.save(device, "find", finds)
        measure.save(device, "add", adds)


if __name__ == "__main__":
    main()
