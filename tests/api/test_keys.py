"""Keys as users have them: tuples, jagged sequences, mixed dtypes, and joins."""

import itertools
import math
from unittest import mock

import key_oracle as plain
import numpy as np
import oracle
import pytest
import torch
from support import DTYPES, SCALES, forced

import flaggems_cpp as fg
from flaggems_cpp import _jagged

native = pytest.mark.native


def jagged(rows, device, dtype=torch.int32):
    offsets = torch.tensor([0, *itertools.accumulate(map(len, rows))], device=device)
    tokens = torch.tensor(list(itertools.chain(*rows)), dtype=dtype, device=device)
    return torch.nested.nested_tensor_from_jagged(tokens, offsets)


def lists(outputs):
    return [output.tolist() for output in outputs]


@native
@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("check", plain.CHECKS, ids=lambda check: check.__name__)
def test_random_cases_agree_with_plain_python(device, check, seed):
    rng = np.random.default_rng(seed)
    with forced(device, "hash_collides" if seed % 9 == 8 else "auto", SCALES[seed % len(SCALES)]):
        check(rng, int(1500 ** rng.random() ** 0.5), device)


@pytest.mark.parametrize("special", [-0.0, math.nan])
def test_many_rows_with_and_without_a_nan(device, special):
    """Their floats are packed as integers if that changes nothing."""
    parts = torch.randint(9, (70_000,), device=device), torch.randint(-2, 3, (70_000,)).half()
    parts[1][::1000] = special
    plain.assert_unique((parts[0], parts[1].to(device)), 0, True, False)


def test_no_part_is_cast(device):
    ids = torch.tensor([2**24 + 1, 2**24, 2**24 + 1], device=device)
    values, counts = fg.unique((ids, torch.ones(3, device=device)), return_counts=True)
    assert lists([*values, counts]) == [[2**24, 2**24 + 1], [1, 1], [1, 2]]


def test_a_tuple_of_elements_keeps_their_shape(device):
    a = torch.tensor([[1, 0], [1, 1]], device=device)
    b = torch.tensor([[0.5, 2], [0.5, -1]], device=device)
    assert fg.unique_all((a, b)).inverse_indices.tolist() == [[2, 0], [2, 1]]
    assert fg.group_by((a, b), None).to("cpu").reduce(a.cpu(), "sum").tolist() == [0, 1, 2]
    assert fg.index_of((a, b), (a[1], b[1]), None).tolist() == [[0, -1], [0, 1]]
    assert lists(fg.unique((a[0, 0], b[0, 0]))) == [[1], [0.5]]


def test_parts_without_slices_or_elements(device):
    hollow, ids = torch.empty(3, 0, device=device), torch.tensor([4, 2, 4], device=device)
    assert fg.unique_all((hollow, ids), 0).counts.tolist() == [1, 2]
    assert fg.unique_all((hollow, hollow), 0).counts.tolist() == [3]
    assert lists(fg.unique((hollow[:0], ids[:0]), dim=0)) == [[], []]
    assert lists(fg.unique_padded((ids[:0], ids[:0]), 1, fill_value=(5, 6)).values) == [[5], [6]]
    assert lists(fg.join((ids[:0],), (ids,))) == lists(fg.join(ids, ids[:0])) == [[], []]


@pytest.mark.parametrize("dim", [None, 2])
def test_batches_of_tuples_and_vmap(device, dim):
    parts = (
        torch.randint(2, (4, 2, 9), device=device),
        torch.randint(2, (4, 2, 9), device=device) / 2,
    )

    def call(*own, batch_dims=0):
        along = dim and dim - 1 + batch_dims
        return fg.unique_padded(own, 5, along, fill_value=(-1, 0.25), batch_dims=batch_dims)

    each = [call(*own) for own in zip(*parts, strict=True)]
    expected = torch.utils._pytree.tree_map(lambda *own: torch.stack(own), *each)
    torch.testing.assert_close(call(*parts, batch_dims=1), expected)
    torch.testing.assert_close(torch.vmap(call)(*parts), expected)


def test_set_functions_of_tuples(device):
    a = torch.tensor([3, 1, 3], device=device), torch.tensor([0.5, 1, 2], device=device)
    b = torch.tensor([3, 0], device=device).int(), torch.tensor([2, 9], device=device)
    assert lists(fg.union(a, b, sorted=False)) == [[3, 1, 3, 0], [0.5, 1, 2, 9]]
    assert lists(fg.intersection(a, b)) == [[3], [2]]
    assert lists(fg.difference(a, b, None)) == [[1, 3], [1, 0.5]]


def test_gradients_go_to_the_first_occurrences(device):
    scores = torch.tensor([1.0, 2, 1], device=device, requires_grad=True)
    fg.unique((torch.zeros(3, device=device).long(), scores))[1].sum().backward()
    assert scores.grad.tolist() == [1, 1, 0]
    offsets = torch.arange(4, device=device)
    values = fg.unique(torch.nested.nested_tensor_from_jagged(scores, offsets), dim=0)
    assert torch.autograd.grad(values.values().sum(), scores)[0].tolist() == [1, 1, 0]


def edge_values(dtype, device):
    """Those of a common list that the dtype holds."""
    numbers = [0, 1, -1, 0.5, 1j, 1 + 0.1j, 0.1, 1e300, math.inf, -math.inf, math.nan, 449, 65520]
    numbers += [
        s * (2**k + d) for k in (7, 8, 11, 24, 31, 53, 63, 64) for d in (-1, 0, 1) for s in (1, -1)
    ]
    if dtype.is_complex:
        return torch.tensor([complex(n) for n in numbers], dtype=torch.cdouble).to(device, dtype)
    real = [n for n in numbers if not isinstance(n, complex)]
    if dtype.is_floating_point:
        return torch.tensor([float(n) for n in real], dtype=torch.double).to(dtype).to(device)
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    whole = [n for n in real if isinstance(n, int) and low <= n <= high]
    return torch.tensor(whole, dtype=dtype, device=device)


def exact_values(x):
    numbers = (x.cpu().double() if x.is_floating_point() else x).tolist()
    return ["NaN" if number != number else number for number in numbers]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_pair_of_dtypes_is_compared_by_exact_value(device, dtype):
    table = edge_values(dtype, device)
    known = exact_values(table)
    index = fg.Index(table, equal_nan=True)
    held = exact_values(index.values)
    for other in DTYPES:
        queries = edge_values(other, device)
        sought = exact_values(queries)
        positions = [known.index(value) if value in known else -1 for value in sought]
        assert fg.index_of(queries, table, equal_nan=True).tolist() == positions, other
        assert fg.index_of((queries,), (table,), equal_nan=True).tolist() == positions, other
        assert index.find(queries).tolist() == [held.index(v) if v in held else -1 for v in sought]
        pairs = [
            (i, j) for i, a in enumerate(sought) for j, b in enumerate(known) if a == b != "NaN"
        ]
        assert list(zip(*lists(fg.join(queries, table)), strict=True)) == pairs, other


def test_a_value_that_would_change_is_refused(device):
    longs = torch.tensor([[1, 2**24 + 1]], device=device)
    floats = torch.tensor([[1, 2.0**24]], device=device)
    assert fg.union(longs - 1, floats).tolist() == [[0, 2**24], [1, 2**24]]
    with pytest.raises(ValueError, match=f"a holds {2**24 + 1}, which torch.float32 cannot hold"):
        fg.union(longs, floats)
    index = fg.Index(floats)
    with pytest.raises(ValueError, match=f"slices holds {2**24 + 1}, which torch.float32"):
        index.add(longs)
    assert index.remove(longs).tolist() == [-1]
    assert index.add(longs - 1).tolist() == [1]
    assert index.remove(torch.cat([longs, floats.long()])[None]).tolist() == [[-1, 0]]
    assert fg.difference(longs.t(), floats.t(), 1).dtype == torch.int64


def test_a_prefix_sorts_first_and_sequences_may_be_empty(device):
    rows = [[2, -(2**31)], [], [2], [2, -(2**31), 0], [], [-5, 9]]
    values, *others = fg.unique_all(jagged(rows, device), 0)
    assert lists(values.unbind()) == [[], [-5, 9], [2], [2, -(2**31)], [2, -(2**31), 0]]
    assert lists(others) == [[1, 5, 2, 0, 3], [3, 0, 2, 4, 0, 1], [2, 1, 1, 1, 1]]
    for few in ([], [[]], [[], []]):
        plain.assert_unique(jagged(few, device), 0, True, False)
        plain.assert_lookups(jagged(few, device), jagged(rows, device), 0, False, False)
        plain.assert_lookups(jagged(rows, device), jagged(few, device), 0, False, False)
    queries = jagged([[2.0], [2.5], [-5, 9]], device, torch.float32)
    assert fg.index_of(queries, jagged(rows, device)).tolist() == [2, -1, 5]


@native
def test_long_sequences_beside_short_ones(device):
    long = [7] * 30_000
    rows = [[*long, 1], [7], long, *([k % 9] for k in range(5000)), [*long, 0], *[[]] * 5000, long]
    plain.assert_unique(jagged(rows, device), 0, True, False)


@native
@pytest.mark.parametrize("longest", [1, 5, 12, 30, 70, 150, 1100])
def test_sequences_of_every_typical_length(device, longest):
    """On a GPU, a warp's steps hold a part of one sequence, or many whole ones."""
    rng = np.random.default_rng(longest)
    rows = [
        rng.integers(2, size=rng.integers(longest + 1)).tolist() for _ in range(3000 // longest)
    ]
    x = jagged(rows * 2, device)
    plain.assert_unique(x, 0, True, False)
    plain.assert_lookups(jagged([[*row[:-1], 1] for row in rows], device), x, 0, False, False)


@pytest.mark.parametrize(
    "rows", [[[1, 2], [1, 3], [1, 2]], [[1], [1, 0]], [[math.nan]] * 2], ids=str
)
def test_sequences_whose_hashes_collide_are_told_apart(device, rows):
    real, x = _jagged._hash, jagged(rows, device, torch.float32)

    def colliding(*arguments):
        return real(*arguments) * (arguments[-2] != _jagged._FIRST_SEED)

    with mock.patch.object(_jagged, "_hash", side_effect=colliding) as hashes:
        plain.assert_unique(x, 0, False, False)
        plain.assert_lookups(x, x, 0, False, False)
    assert hashes.call_count == 12


@native
@pytest.mark.parametrize("sorted", [False, True])
def test_offsets_may_leave_out_tokens_at_both_ends(device, sorted):
    tokens = torch.arange(40_000, device=device) % 7
    offsets = torch.arange(20_000, 20_600, 5, device=device)
    x = torch.nested.nested_tensor_from_jagged(tokens, offsets)
    values, first, inverse, _ = fg.unique_all(x, 0, sorted=sorted)
    rows = tokens[20_000:20_595].view(-1, 5)
    expected = fg.unique_all(rows, 0, sorted=sorted)
    assert torch.equal(values.values().view(-1, 5), expected.values)
    assert torch.equal(first, expected.indices)
    assert torch.equal(inverse, expected.inverse_indices)


@native
@pytest.mark.parametrize("wrong", [-1, 0, 3001, 2**62, -(2**63)])
@pytest.mark.parametrize("at", [1, 500, -1])
def test_comparing_sequences_notices_wrong_offsets(device, at, wrong):
    """A GPU follows them before they are checked."""
    tokens, offsets = torch.arange(3000, device=device), torch.arange(3, 3001, 3, device=device)
    own, partners = (tokens, offsets[:-1], offsets, 3000), torch.arange(999, device=device)
    assert not _jagged._differ(*own, False, *own[:3], partners)
    offsets[at] = wrong
    assert _jagged._hash(*own, False, 1, 0).shape == (999,)
    assert _jagged._differ(*own, False, *own[:3], partners)
    for sorted in (False, True):
        with pytest.raises(ValueError, match="offsets of input must not fall"):
            fg.unique(torch.nested.nested_tensor_from_jagged(tokens, offsets), sorted, dim=0)


def test_a_join_too_large_for_memory_is_refused_at_once(device):
    same = torch.zeros(2_000_000, dtype=torch.uint8, device=device)
    with pytest.raises(torch.OutOfMemoryError, match="the join has 4000000000000 pairs"):
        fg.join(same, same)


def test_errors_name_their_cause(device):
    ids, rows = torch.arange(3, device=device), jagged([[1], [2, 3]], device)
    nested = torch.nested.nested_tensor_from_jagged
    falling, beyond = (nested(ids, torch.tensor(o, device=device)) for o in ([0, 3, 2], [0, 1, 4]))
    index = fg.Index((ids, ids))
    for error, message, call in [
        (ValueError, r"input\[0\] has 3 and input\[1\] has 2", lambda: fg.unique((ids, ids[1:]))),
        (ValueError, r"input\[1\] on meta", lambda: fg.group_by((ids, ids.to("meta")))),
        (TypeError, r"input\[1\] must be a Tensor", lambda: fg.unique_all((ids, 3))),
        (ValueError, "empty tuple", lambda: fg.unique(())),
        (IndexError, "Dimension out of range", lambda: fg.unique((ids[None], ids), dim=1)),
        (ValueError, "got 2 parts and no tuple", lambda: fg.isin((ids, ids), ids)),
        (ValueError, r"a\[0\] and b\[0\] .* slice shape", lambda: fg.join((ids,), (ids[None],))),
        (ValueError, "fill_value has 1", lambda: fg.unique_padded((ids, ids), 1, fill_value=(0,))),
        (ValueError, "must be a tuple of 2 tensors", lambda: index.find(ids)),
        (ValueError, r"slices\[1\] has 2", lambda: index.add((ids, ids[1:]))),
        (ValueError, "must not fall.* 1 goes from 3 to 2", lambda: fg.unique(falling, dim=0)),
        (ValueError, "its 3 tokens, but sequence 1", lambda: fg.isin(rows, beyond)),
        (ValueError, "jagged, so it needs dim=0", lambda: fg.unique(rows)),
        (ValueError, "both be jagged, or neither", lambda: fg.index_of(rows, ids)),
        (ValueError, "must be a dense tensor", lambda: fg.join(rows, rows)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_opcheck(device):
    ids, ops = torch.randint(3, (6, 2), device=device), torch.ops.flaggems_cpp
    for parts in (
        [ids],
        [ids > 0, ids.half(), ids.byte()],
        [ids.cdouble(), ids[:, :0], *[ids > 1] * 9],
    ):
        torch.library.opcheck(ops._pack, (parts,))
        torch.library.opcheck(ops._unpack, (ops._pack(parts), parts))
    torch.library.opcheck(ops._convert, (ids.t(), "float16"))
    torch.library.opcheck(ops._convert_checked, (ids.t(), "uint8", "ids"))
    torch.library.opcheck(ops._join, (ids, ids.flip(0), None, 0, False))


def test_a_compiler_keeps_the_rounding_that_decides_a_match(device):
    queries = torch.tensor([2049, 2048], device=device)
    table = torch.tensor([2048.0], device=device).half()
    assert torch.compile(fg.index_of, fullgraph=True)(queries, table).tolist() == [-1, 0]


def test_what_a_tuple_index_gives_back_keeps_its_bits(device):
    parts = [edge_values(dtype, device)[:2] for dtype in DTYPES]
    parts.append(torch.tensor([-0.0, 1e-45], device=device))
    for own, part in zip(fg.Index(tuple(parts)).values, parts, strict=True):
        assert own.dtype == part.dtype
        assert torch.equal(oracle.bits(own), oracle.bits(part))
