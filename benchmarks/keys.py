"""Times tuples, jagged sequences, joins and an Index that removes, against the ways around them.

python benchmarks/keys.py [--device cpu] [--save]
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import measure
import torch
from jobs.common import Inputs, float_bits, hashed
from jobs.graphs import kg_join
from jobs.models import padded_by_index, token_sequences
from jobs.tables import four_columns
from measure import Call, Row
from torch import Tensor

import flaggems_cpp as fg


def jagged(tokens: Tensor, lengths: Tensor) -> Tensor:
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    return torch.nested.nested_tensor_from_jagged(tokens, offsets)


def tuple_calls(make: Inputs) -> tuple[Call, Call]:
    columns = user, day, price, flag = four_columns(make, 8_000_000)

    def stacked() -> Tensor:
        rows = torch.stack([user, day.long(), float_bits(price), flag.long()], 1)
        return fg.unique_all(rows, 0).inverse_indices

    return lambda: fg.unique_all(columns, 0).inverse_indices, stacked


def jagged_calls(make: Inputs, sorted: bool) -> tuple[Call, Call]:
    tokens, lengths = token_sequences(make)
    sequences = jagged(tokens, lengths)

    def padded() -> Tensor:
        return fg.unique_all(padded_by_index(tokens, lengths), 0, sorted=sorted).inverse_indices

    return lambda: fg.unique_all(sequences, 0, sorted=sorted).inverse_indices, padded


def one_long_calls(make: Inputs) -> tuple[Call, Call]:
    """As many tokens and sequences on both sides."""
    count, long = make.size(1_000_000), make.size(100_000_000)
    even = torch.full((count,), 10 + long // count, device=make.device)
    uneven = torch.full_like(even, 10)
    uneven[0] += long
    tokens = make.uniform(50_000, int(even.sum())).int()
    calls = (partial(fg.unique, jagged(tokens, own), dim=0) for own in (uneven, even))
    return tuple(calls)  # type: ignore[return-value]


def long_slice_calls(make: Inputs) -> tuple[Call, Call]:
    table = make.normal(8, make.size(4_000_000))
    index, queries = fg.Index(table), table[[5, 2]]
    return lambda: index.find(queries), lambda: (queries[:, None] == table).all(2).byte().argmax(1)


def churn_calls(make: Inputs) -> tuple[Call, Call]:
    """Each of 1,000 rounds removes a tenth of the index, and adds as much."""
    count = make.size(1_000_000)
    indices = [fg.Index(hashed(make.arange(count))) for _ in range(2)]
    held = []
    for step in range(1000):
        oldest = make.arange(step * count // 10, (step + 1) * count // 10)
        indices[0].remove(hashed(oldest))
        indices[0].add(hashed(oldest + count))
        held.append(torch.cuda.memory_allocated() if make.device == "cuda" else 0)
    assert (held[-1], int(indices[0].ids[-1])) == (held[0], count - 1), "it has grown"
    half_present = make.shuffled(count) + count // 2
    later, first = hashed(half_present + 100 * count), hashed(half_present)
    return partial(indices[0].find, later), partial(indices[1].find, first)


def rows(device: str) -> Iterator[Row]:
    torch.manual_seed(0)
    make = Inputs(device, 1 if device == "cuda" else 0.05)
    join = kg_join(make)
    for case, other, calls, same in (
        ("A tuple of four dtypes", "Stacking them", tuple_calls, True),
        ("Jagged tokens, unsorted", "Padding them", partial(jagged_calls, sorted=False), True),
        ("Jagged tokens, sorted", "Padding them", partial(jagged_calls, sorted=True), True),
        ("One very long sequence", "Equally long ones", one_long_calls, False),
        ("join", "Stock's sort and search", lambda _: (join.rewrite, join.stock[0]), True),
        ("find among 8 long slices", "Comparing them all", long_slice_calls, True),
        ("find after churn", "A fresh index", churn_calls, False),
    ):
        ours, theirs = calls(make)  # type: ignore[operator]
        if same:
            torch.testing.assert_close(ours(), theirs())
        times = measure.in_turns({"other": theirs, "ours": ours}, device)
        yield {"case": case, "against": other, **times, "ratio": times["other"] / times["ours"]}


def main() -> None:
    arguments = measure.parser(__doc__).parse_args()
    torch.set_num_threads(arguments.threads)
    shown = measure.show(measure.median_run(partial(rows, arguments.device), arguments.device))
    if arguments.save:
        measure.save(arguments.device, "keys", shown)


if __name__ == "__main__":
    main()
