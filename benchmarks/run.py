"""Times the 32 cases of workloads.py and the awkward ones. Times are in microseconds.

python benchmarks/run.py                     the operator against its peers
python benchmarks/run.py --mode all --save   every function, kept in benchmarks/results/
python benchmarks/run.py narrow masks        only the cases or families with these names
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import measure
import peers
import torch
from measure import Row, in_turns, microseconds
from torch import Tensor
from workloads import Case, Draw, cases_named

import flaggems_cpp


def operator(x: Tensor, dim: int) -> Row:
    device = x.device.type
    row: Row = peers.compare(x, dim)
    if device == "cpu":
        row["numpy"] = microseconds(peers.numpy(x, dim), device, fewest=0)
    outputs = sum(output.nbytes for output in peers.ours(x, dim)())
    peak = measure.peak_bytes(peers.ours(x, dim), device)
    allowed = 48 * x.size(dim) + (64 << 20) + (x.nbytes if dim != 0 else 0)
    row |= {"peak_mib": peak / 2**20, "scratch_share": (peak - outputs) / allowed}
    return row | {"ratio": row["stock"] / row["ours"]}


def libraries(x: Tensor, dim: int) -> Row:
    row: Row = peers.compare(x, dim, peers.cub, peers.jax, budget=0.01)
    return row | {"ratio": row["cub"] and row["cub"] / row["ours"]}


def over_operator(function: Callable[[Tensor, int], object]) -> Callable[[Tensor, int], Row]:
    def mode(x: Tensor, dim: int) -> Row:
        calls = {"ours": lambda: function(x, dim), "operator": peers.ours(x, dim)}
        row = in_turns(calls, x.device.type)
        return row | {"ratio": row["ours"] / row["operator"]}

    return mode


def over_stock(own: measure.Call, stock: measure.Call, device: str, overridden: str = "") -> Row:
    row = in_turns({"ours": own, "stock": stock}, device, overridden=overridden)
    return row | {"ratio": row["stock"] / row["ours"]}


def padded(x: Tensor, dim: int) -> Row:
    expected = peers.stock(x, dim)()
    size = len(expected[2])
    values, _, inverse, counts, _ = flaggems_cpp.unique_padded(x, size, dim)
    peers.check_same((values, inverse, counts), expected)
    return over_stock(
        lambda: flaggems_cpp.unique_padded(x, size, dim), peers.stock(x, dim), x.device.type
    )


def consecutive(x: Tensor, dim: int) -> Row:
    def call() -> tuple[Tensor, ...]:
        return tuple(torch.unique_consecutive(x, True, True, dim))

    expected = call()
    with flaggems_cpp.enabled():
        peers.check_same(call(), expected)
    return over_stock(call, call, x.device.type, overridden="ours")


def isin(x: Tensor, dim: int) -> Row:
    a, b = (half.contiguous() for half in x.chunk(2, dim))

    def stock() -> Tensor:
        inverse: Tensor = torch.unique(torch.cat([a, b], dim), return_inverse=True, dim=dim)[1]
        return inverse

    expected = torch.isin(*stock().split([a.size(dim), b.size(dim)]))
    peers.check_same([flaggems_cpp.isin(a, b, dim)], [expected])
    return over_stock(lambda: flaggems_cpp.isin(a, b, dim), stock, x.device.type)


MODES: dict[str, Callable[[Tensor, int], Row]] = {
    "operator": operator,
    **{name: over_operator(function) for name, function in peers.VARIANTS.items()},
    "padded": padded,
    "consecutive": consecutive,
    "isin": isin,
    "libraries": libraries,
}
# The modes that take only some families.
FAMILIES = {"isin": ("narrow", "wide"), "libraries": ("narrow",)}


def case_rows(mode: str, cases: list[Case], device: str) -> Iterator[Row]:
    for case in cases:
        if mode not in FAMILIES or case.family in FAMILIES[mode]:
            x = case.build(device, case.cpu_scale if device == "cpu" else 1.0)
            yield {"case": case.name, "family": case.family} | MODES[mode](x, case.dim)


MERGE_ITEMS = {"cpu": [10**7], "cuda": [150_000, 10**6, 10**7]}


def merge_rows(device: str, items: int) -> Iterator[Row]:
    """Beside SciPy on the CPU, its matrix construction included."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    draw = Draw(device, 0)
    steps = torch.arange(items, device=device)
    shuffled = draw.shuffle(steps)
    graphs = {
        "random": draw.ints(0, items, 2, 2 * items),
        "shuffled_chain": draw.shuffle(torch.stack([shuffled[1:], shuffled[:-1]], 1)).t(),
        "ordered_chain": torch.stack([steps[1:], steps[:-1]]),
        "reversed_chain": torch.stack([steps[1:], steps[:-1]]).flip(1),
        "star": torch.stack([shuffled, torch.full_like(steps, items - 1)]),
    }

    def row(pairs: Tensor) -> Row:
        def scipy() -> object:
            edges = (torch.ones(pairs.size(1), dtype=torch.bool).numpy(), tuple(pairs.numpy()))
            return connected_components(coo_array(edges, shape=(items, items)), directed=False)[1]

        labels = flaggems_cpp.merge_groups(pairs, items)
        peers.check_same([labels[pairs[0]]], [labels[pairs[1]]])
        return {
            "ours": microseconds(lambda: flaggems_cpp.merge_groups(pairs, items), device),
            "scipy": microseconds(scipy, device) if device == "cpu" else None,
        }

    for name, pairs in graphs.items():
        yield {"case": name, "items": items} | row(pairs.contiguous())


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("names", nargs="*", help="parts of case or family names")
    parser.add_argument("--mode", action="append", choices=[*MODES, "merge_groups", "all"])
    arguments = parser.parse_args()
    cases = cases_named(arguments.names)
    if not cases:
        parser.error(f"no case matches {arguments.names}")
    if arguments.save and arguments.names:
        parser.error("--save keeps whole runs only")
    torch.set_num_threads(arguments.threads)
    modes = arguments.mode or ["operator"]
    for mode in [*MODES, "merge_groups"] if "all" in modes else modes:
        if mode == "libraries" and arguments.device != "cuda":
            continue
        print(f"\n{mode} on {measure.hardware(arguments.device)}, torch {torch.__version__}")
        if mode == "merge_groups":
            rows = measure.show(
                row
                for items in MERGE_ITEMS[arguments.device]
                for row in merge_rows(arguments.device, items)
            )
        elif rows := measure.show(
            measure.median_run(partial(case_rows, mode, cases, arguments.device), arguments.device)
        ):
            means = ", ".join(
                f"{name} {mean:.2f}" for name, mean in measure.family_means(rows).items()
            )
            print(f"geometric mean of the ratios: {means}")
        if arguments.save:
            measure.save(arguments.device, mode, rows)


if __name__ == "__main__":
    main()
