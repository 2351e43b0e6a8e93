"""Tuples, jagged sequences, joins and a changing Index, against plain Python on seeded cases."""

import itertools
import math

import inputs
import oracle
import support
import torch

import flaggems_cpp as fg
from flaggems_cpp._dtypes import take

NAN = (1, 0)


def _numbers(x):
    """Each number as a pair that sorts as it should. Python compares ints and floats exactly."""
    x = oracle.as_real(x.detach().cpu().resolve_conj())
    x = x.double() if x.is_floating_point() else oracle.bits(x) if x.dtype == torch.bool else x
    return [NAN if number != number else (0, number) for number in x.flatten().tolist()]


def keys_of(slices, dim=0):
    """A key for each slice of a tensor, a tuple or a jagged tensor."""
    if isinstance(slices, tuple):
        return [sum(own, ()) for own in zip(*(keys_of(p, dim) for p in slices), strict=True)]
    if slices.is_nested:
        starts = slices.offsets().tolist()
        lengths = (
            slices.offsets().diff() if slices.lengths() is None else slices.lengths()
        ).tolist()
        tokens = keys_of(slices.values())
        return [
            tuple(itertools.chain(*tokens[s : s + n]))
            for s, n in zip(starts, lengths, strict=False)
        ]
    numbers, count = _numbers(slices.movedim(dim, 0)), slices.size(dim)
    width = len(numbers) // max(count, 1)
    return [tuple(numbers[i * width : (i + 1) * width]) for i in range(count)]


def grouping(keys, sort, equal_nan):
    members = {}
    for i, key in enumerate(keys):
        members.setdefault((key, i if NAN in key and not equal_nan else -1), []).append(i)
    return oracle.grouping_of([members[key] for key in (sorted(members) if sort else members)])


def matches(a, b, equal_nan):
    """For each key of `a`, the positions of its equals in `b`."""
    known = {}
    for j, key in enumerate(b):
        known.setdefault(key, []).append(j)
    return [known.get(key, []) if equal_nan or NAN not in key else [] for key in a]


def assert_lookups(a, b, dim, equal_nan, joins=True):
    found = matches(keys_of(a, dim), keys_of(b, dim), equal_nan)
    oracle.assert_longs(fg.index_of(a, b, dim, equal_nan=equal_nan), [(*m, -1)[0] for m in found])
    assert fg.isin(a, b, dim, equal_nan=equal_nan).tolist() == [bool(m) for m in found]
    if joins:
        left, right = fg.join(a, b, dim, equal_nan=equal_nan)
        oracle.assert_longs(left, [i for i, own in enumerate(found) for _ in own])
        oracle.assert_longs(right, list(itertools.chain(*found)))


def assert_unique(x, dim, sort, equal_nan):
    """Returns the values, and the positions that they must come from."""
    expected = grouping(keys_of(x, dim), sort, equal_nan)
    values, *others = fg.unique_all(x, dim, sorted=sort, equal_nan=equal_nan)
    for actual, wanted in zip(others, expected, strict=False):
        oracle.assert_longs(actual, wanted)
    groups = fg.group_by(x, dim, sorted=sort, equal_nan=equal_nan)
    oracle.assert_longs(groups.order, expected.order)
    oracle.assert_longs(groups.counts, expected.counts)
    assert keys_of(groups.values, dim) == keys_of(values, dim)
    return values, expected.indices


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_tuple(rng, count, dim, device):
    parts = []
    for _ in range(_pick(rng, [1, 2, 2, 3, 4, 10])):
        shape = list(_pick(rng, [(), (), (3,), (2, 2), (17,)])) or [1] * dim
        shape.insert(dim, count)
        pattern = _pick(rng, ["small", "levels", "repeated", "equal", "sparse_bits"])
        dtypes = _pick(rng, [support.DTYPES, [torch.bool, *support.INTEGERS]])
        part = inputs.tensor(rng, _pick(rng, dtypes), shape, dim, pattern, _pick(rng, [0, 0.05]))
        parts.append(inputs.laid_out(part.to(device), _pick(rng, inputs.LAYOUTS[:5]), dim))
    picks = torch.from_numpy(rng.integers(0, count, count)).to(device)
    return tuple(take(part, dim, picks) for part in parts) if rng.random() < 0.5 else tuple(parts)


def check_tuples(rng, count, device):
    dim, sort, equal_nan = (int(flag) for flag in rng.random(3) < (0.3, 0.7, 0.5))
    parts = random_tuple(rng, count, dim, device)
    values, indices = assert_unique(parts, dim, bool(sort), bool(equal_nan))
    padded = fg.unique_padded(parts, 5, dim, sorted=bool(sort), equal_nan=bool(equal_nan))
    for own, front, part in zip(values, padded.values, parts, strict=True):
        oracle.assert_picked(own, part, dim, indices)
        oracle.assert_picked(front.narrow(dim, 0, min(len(indices), 5)), part, dim, indices[:5])
    few = tuple(part.narrow(dim, count // 2, min(count // 3, 100)) for part in parts)
    assert_lookups(*((parts, few) if rng.random() < 0.5 else (few, parts)), dim, bool(equal_nan))


def jagged_of(tokens, starts, lengths, with_holes):
    if with_holes:
        offsets = torch.cat([starts, starts.new_full((1,), len(tokens))]).to(tokens.device)
        return torch.nested.nested_tensor_from_jagged(tokens, offsets, lengths.to(tokens.device))
    places = [
        p for s, n in zip(starts.tolist(), lengths.tolist(), strict=True) for p in range(s, s + n)
    ]
    joined = take(tokens, 0, torch.tensor(places, dtype=torch.int64, device=tokens.device))
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).to(tokens.device)
    return torch.nested.nested_tensor_from_jagged(joined, offsets)


def check_jagged(rng, count, device):
    """Sequences that share a few starts are often equal, or prefixes of one another."""
    count = min(count, 1500)
    longest = _pick(rng, [1, 3, 20, 20_000 // count + 2])
    shape = (2 * longest + 5, *_pick(rng, [(), (), (), (2,), (1, 3)]))
    pattern, specials = _pick(rng, ["small", "equal", "levels", "random"]), _pick(rng, [0, 0.1])
    tokens = inputs.tensor(rng, _pick(rng, support.DTYPES), shape, 0, pattern, specials).to(device)
    starts = torch.from_numpy(rng.choice(rng.integers(0, longest + 5, 6), count))
    lengths = torch.from_numpy(rng.choice(rng.integers(0, longest + 1, 30), count))
    sort, equal_nan, with_holes = (bool(flag) for flag in rng.random(3) < (0.6, 0.5, 0.3))
    x = jagged_of(tokens, starts, lengths, with_holes)
    values, indices = assert_unique(x, 0, sort, equal_nan)
    expected = jagged_of(tokens, starts[indices], lengths[indices], False)
    assert torch.equal(values.offsets(), expected.offsets())
    assert torch.equal(oracle.bits(values.values()), oracle.bits(expected.values()))
    assert_lookups(x, jagged_of(tokens, starts[::7], lengths[::7], False), 0, equal_nan, False)


class Model:
    """What an Index is, as a dict from ids to keys."""

    def __init__(self, equal_nan):
        self.keys, self.ids, self.equal_nan = {}, {}, equal_nan

    def find(self, keys):
        return [self.ids.get(key, -1) for key in keys]

    def add(self, keys):
        free, ids = (id for id in itertools.count() if id not in self.keys), []
        for key in keys:
            ids.append(self.ids[key] if key in self.ids else next(free))
            self.keys[ids[-1]] = key
            if self.equal_nan or NAN not in key:
                self.ids[key] = ids[-1]
        return ids

    def remove(self, keys):
        ids = self.find(keys)
        for id in set(ids) - {-1}:
            del self.ids[self.keys.pop(id)]
        return ids


def check_changing_index(rng, count, device):
    count = min(count, 600)
    if rng.random() < 0.3:
        pool = random_tuple(rng, count, 0, device)
    else:
        shape = (count, *_pick(rng, [(), (2,), (3, 3), (70,)]))
        pattern, dtype = _pick(rng, ["random", "small"]), _pick(rng, support.DTYPES)
        pool = inputs.tensor(rng, dtype, shape, 0, pattern, _pick(rng, [0, 0.02])).to(device)

    def some(size):
        picks = torch.from_numpy(rng.integers(0, count, size)).to(device)
        return (
            tuple(take(p, 0, picks) for p in pool)
            if isinstance(pool, tuple)
            else take(pool, 0, picks)
        )

    model = Model(equal_nan := bool(rng.random() < 0.5))
    index = fg.Index(some(0), equal_nan=equal_nan)
    for _ in range(12):
        batch = some(math.ceil(count ** rng.random() ** 0.5))
        keys, step = keys_of(batch), rng.random()
        if step < 0.5:
            absent = [id < 0 for id in model.find(keys)]
            ids, new = (
                index.add(batch, return_new=True) if step < 0.25 else (index.add(batch), None)
            )
            oracle.assert_longs(ids, model.add(keys))
            assert new is None or new.tolist() == absent
        elif step < 0.9:
            oracle.assert_longs(index.remove(batch), model.remove(keys))
        else:
            index = fg.Index.from_state_dict(index.state_dict())
        oracle.assert_longs(index.find(pool), model.find(keys_of(pool)))
        oracle.assert_longs(index.ids, ids := sorted(model.keys))
        assert len(index) == len(ids)
    assert keys_of(index.values) == [model.keys[id] for id in ids]
    assert keys_of(index[ids[::-2]]) == [model.keys[id] for id in ids[::-2]]


CHECKS = [check_tuples, check_jagged, check_changing_index]
