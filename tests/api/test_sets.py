"""Lookup and set operations against Python's dicts, and merge_groups against SciPy."""

import inputs
import numpy as np
import oracle
import pytest
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from support import DTYPES, EMULATED, INTEGERS, forced

from flaggems_cpp import difference, index_of, intersection, isin, merge_groups, union

pytestmark = pytest.mark.native
BINARY = [index_of, isin, union, intersection, difference]


@pytest.mark.parametrize("equal_nan", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_against_dicts(device, dtype, equal_nan):
    rng = np.random.default_rng([DTYPES.index(dtype), equal_nan])
    for cut in (0, 1, 0.3, 0.6, 0.9):
        shape, dim = inputs.random_shape(rng, 400, 20_000)
        both = inputs.tensor(rng, dtype, shape, dim, "repeated", rng.choice([0, 0.05])).to(device)
        size = int(cut * shape[dim])
        a, b = (
            inputs.laid_out(part, rng.choice(inputs.LAYOUTS[:-1]), dim)
            for part in both.split([size, shape[dim] - size], dim)
        )
        keys = oracle.keys(both, dim, equal_nan)
        in_a, in_b = {}, {}
        for i, key in enumerate(keys):
            (in_a if i < size else in_b).setdefault(key, i)

        positions = [in_b.get(key, size - 1) - size for key in keys[:size]]
        oracle.assert_longs(index_of(a, b, dim, equal_nan=equal_nan), positions)
        assert isin(a, b, dim, equal_nan=equal_nan).tolist() == [p >= 0 for p in positions]
        for function, kept in [
            (union, in_a | {key: i for key, i in in_b.items() if key not in in_a}),
            (intersection, {key: i for key, i in in_a.items() if key in in_b}),
            (difference, {key: i for key, i in in_a.items() if key not in in_b}),
        ]:
            for sort in (True, False):
                values = function(a, b, dim, sorted=sort, equal_nan=equal_nan)
                oracle.assert_picked(
                    values, both, dim, [kept[k] for k in (sorted(kept) if sort else kept)]
                )
                oracle.assert_well_formed(a, values)


@pytest.mark.parametrize("function", BINARY)
def test_both_may_be_empty(device, function):
    empty = torch.ones(0, 3, device=device)
    assert len(function(empty, empty)) == 0


@pytest.mark.parametrize("function", BINARY)
@pytest.mark.parametrize(
    ("other", "text"),
    [
        (torch.ones(2, 3, device="meta"), "device, but got cpu and meta"),
        (torch.ones(2, 4), r"slice shape, but got \(2, 3\) and \(2, 4\)"),
        (torch.ones(2, 3, 1), r"slice shape, but got \(2, 3\) and \(2, 3, 1\)"),
    ],
)
def test_a_mismatch_names_both(function, other, text):
    with pytest.raises(ValueError, match=text):
        function(torch.ones(2, 3), other)


@pytest.mark.parametrize("function", BINARY)
def test_a_bad_dim(function):
    with pytest.raises(IndexError, match="out of range"):
        function(torch.ones(2, 3), torch.ones(2, 3), 2)


def components(pairs, items):
    graph = coo_array((np.ones(pairs.size(1), bool), tuple(pairs.long().numpy())), (items, items))
    numbers = {}
    return [numbers.setdefault(c, len(numbers)) for c in connected_components(graph, False)[1]]


@pytest.mark.parametrize("scale", [0, 1])
@pytest.mark.parametrize(
    ("items", "count"), [(1, 0), (9, 0), (1, 3), (50, 1), (5000, 2600), (3000, 9000)]
)
def test_merge_groups_against_scipy(device, items, count, scale):
    pairs = torch.randint(items, (count, 2)).t()
    with forced(device, "auto", scale):
        oracle.assert_longs(merge_groups(pairs.to(device), items), components(pairs, items))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_merge_groups_takes_any_integers(device, dtype):
    pairs = torch.randint(120, (2, 70))
    oracle.assert_longs(merge_groups(pairs.to(dtype).to(device), 120), components(pairs, 120))


@pytest.mark.parametrize("shape", ["shuffled", "ascending", "descending", "star"])
def test_merge_groups_on_long_chains_and_stars(device, shape):
    items = 20_000 if EMULATED else 10_000_000 if device == "cuda" else 1_000_000
    steps = torch.randperm(items) if shape == "shuffled" else torch.arange(items)
    steps = steps.flip(0) if shape != "ascending" else steps
    pairs = torch.stack([steps[1:], steps[:1].expand(items - 1) if shape == "star" else steps[:-1]])
    labels = merge_groups(pairs.to(device), items + 1)
    assert (int(labels[:-1].max()), int(labels[-1])) == (0, 1)


@pytest.mark.parametrize(
    ("item", "dtype", "items"),
    [(5, torch.int64, 5), (-1, torch.int8, 300), (2**32, torch.int64, 5), (0, torch.int32, 0)],
)
def test_merge_groups_refuses_an_item_out_of_range(device, item, dtype, items):
    with pytest.raises(IndexError, match=f"out of range for num_items={items}"):
        merge_groups(torch.tensor([[0, 1], [2, item]], dtype=dtype, device=device), items)
    assert merge_groups(torch.tensor([[0], [2]], device=device), 3).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("pairs", "items", "error", "text"),
    [
        (torch.zeros(3, 2, dtype=torch.int64), 1, ValueError, r"shape \(2, E\), but got \[3, 2\]"),
        (torch.zeros(2, 2), 1, TypeError, "pairs must hold integers"),
        (torch.zeros(2, 2, dtype=torch.int64), -1, ValueError, "num_items must not be negative"),
        (torch.zeros(2, 2, dtype=torch.int64), 2**31, ValueError, r"below 2\^31"),
    ],
)
def test_merge_groups_names_a_wrong_argument(pairs, items, error, text):
    with pytest.raises(error, match=text):
        merge_groups(pairs, items)


def test_an_error_without_a_dim_names_none():
    with pytest.raises(ValueError, match=r"same device, but got cpu and meta$"):
        isin(torch.ones(2, 2), torch.arange(3, device="meta"), None)
