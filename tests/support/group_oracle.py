"""What working with groups must give, from a loop over the groups, and seeded random checks."""

import itertools

import inputs
import numpy as np
import oracle
import support
import torch

from flaggems_cpp import GroupBy

REDUCTIONS = ["sum", "mean", "prod", "amin", "amax", "argmin", "argmax", "first", "last"]
REDUCTIONS += ["var", "std", "median", "logsumexp"]
WITHIN = ["softmax", "log_softmax", "cumsum"]
ORDERED_DTYPES = [dtype for dtype in support.DTYPES if not dtype.is_complex]
OF_NONE = {"prod": 1, "logsumexp": -torch.inf, "argmin": -1, "argmax": -1}


def members_of(groups):
    order, offsets = groups.order.cpu(), groups.offsets.tolist()
    return [order[begin:end] for begin, end in itertools.pairwise(offsets)]


def _of_members(own, members, name, correction):
    if name in ("first", "last"):
        return own[0 if name == "first" else -1]
    if name.startswith("arg"):
        return members[getattr(own, name)(0)]
    if name in ("var", "std"):
        # torch warns where there is no degree of freedom.
        variance = (own - own.mean(0)).abs().square().sum(0) / max(len(own) - correction, 0)
        return variance if name == "var" else variance.sqrt()
    return own.median(0).values if name == "median" else getattr(own, name)(0)


def reduced(groups, values, name, dim=0, correction=1):
    values = values.cpu().movedim(dim, 0)
    like = _of_members(values.new_ones(2, *values.shape[1:]), torch.arange(2), name, 1)
    none = torch.full_like(like, OF_NONE.get(name, 0))
    rows = [
        _of_members(values[members], members, name, correction) if len(members) else none
        for members in members_of(groups)
    ]
    return torch.stack([none, *rows])[1:].movedim(0, dim)


def within(groups, values, name, dim=0):
    values = values.cpu().movedim(dim, 0)
    result = torch.full_like(getattr(values, name)(0), -torch.inf if name == "log_softmax" else 0)
    for members in members_of(groups):
        result[members] = getattr(values[members], name)(0)
    return result.movedim(0, dim)


def _ranks_of(scores):
    """Integers in the scores' order, with NaN as the largest."""
    return torch.tensor(oracle.grouping(scores, 0, equal_nan=True).inverse, dtype=torch.int64)


def sorted_members(members, ranks, descending):
    return members[ranks[members].sort(stable=True, descending=descending).indices]


def assert_picks(picked, positions, scores):
    """The picks are the scores at these positions, bit for bit, or 0 for -1."""
    padded = torch.nn.functional.pad(oracle.bits(scores), (0, 1))
    assert picked.dtype == scores.dtype
    assert torch.equal(oracle.bits(picked), padded[positions])


def assert_sorts(groups, scores, descending, k):
    ranks, lists = _ranks_of(scores), members_of(groups)
    order, places = groups.order.cpu().clone(), torch.full_like(ranks, -1)
    leaders = torch.full((len(lists), k), -1)
    for group, (members, start) in enumerate(zip(lists, groups.offsets.tolist(), strict=False)):
        own = order[start : start + len(members)] = sorted_members(members, ranks, descending)
        places[own] = torch.arange(len(own))
        leaders[group, : len(own)] = sorted_members(members.sort().values, ranks, descending)[:k]
    result = groups.sort_by(scores, descending=descending)
    oracle.assert_longs(result.order, order)
    oracle.assert_longs(result.ranks.flatten(), places)
    top = groups.topk(scores, k, largest=descending)
    oracle.assert_longs(top.indices, leaders)
    oracle.assert_well_formed(scores, result.order, *top)
    assert_picks(top.values, leaders, scores)


def assert_selects(groups, scores):
    """The positions of the extremes, and the median, of a vector of any dtype."""
    ranks = _ranks_of(scores)
    nan = scores.cpu().double().isnan()
    expected = {"argmin": [], "argmax": [], "median": []}
    for members in members_of(groups):
        first_nan, own = members[nan[members]][:1].tolist(), ranks[members]
        by_rank = sorted_members(members.sort().values, ranks, False)
        picks = (-1, -1, -1)
        if first_nan:
            picks = (*first_nan, *first_nan, by_rank[-1])
        elif len(members):
            picks = (members[own.argmin()], members[own.argmax()], by_rank[(len(own) - 1) // 2])
        for found, pick in zip(expected.values(), picks, strict=True):
            found.append(int(pick))
    for name in ("argmin", "argmax"):
        oracle.assert_longs(groups.reduce(scores, name), expected[name])
    assert_picks(groups.reduce(scores, "median"), torch.tensor(expected["median"]).long(), scores)


def assert_close(result, expected, dtype, slack=40):
    """Floats may be off by one rounding to `dtype`, and some more of the type that adds them."""
    assert result.dtype == dtype
    if not (dtype.is_floating_point or dtype.is_complex):
        assert torch.equal(result.cpu(), expected)
        return
    error = (
        torch.finfo(dtype).eps + slack * torch.finfo(torch.promote_types(dtype, torch.float)).eps
    )
    torch.testing.assert_close(
        result.cpu(), expected.to(dtype), rtol=error, atol=error, equal_nan=True
    )


def random_groups(rng, count, device):
    """Groups from ids or offsets, with empty ones and slices in none. It checks their fields."""
    number = int(rng.choice([1, 2, 7, 256, 300, 1500]))
    if rng.random() < 0.25:
        offsets = np.sort(rng.integers(0, count + 1, number + 1))
        offsets[[0, -1]] = (0, count) if rng.random() < 0.5 else offsets[[0, -1]]
        groups = GroupBy.from_offsets(torch.from_numpy(offsets).to(device), count)
        order = np.arange(count)
        inverse = np.where(order < offsets[-1], np.searchsorted(offsets, order, "right") - 1, -1)
    else:
        skewed = np.minimum(rng.zipf(1.2, count), number + 1) - 2
        ids = rng.integers(-1, number + 2, count) if rng.random() < 0.5 else skewed
        dtype = support.INTEGERS[rng.integers(1, 4)]
        own = inputs.laid_out(torch.from_numpy(ids).to(device, dtype), "strided", 0)
        groups = GroupBy.from_ids(own, number, check=bool(ids.max(initial=0) < number))
        inverse = np.where(ids < number, ids, -1)
        labels = np.where(inverse < 0, number, inverse)
        order = labels.argsort(kind="stable")
        offsets = np.searchsorted(labels[order], np.arange(number + 1))
    for field, expected in zip(groups, (np.arange(number), inverse, order, offsets), strict=True):
        oracle.assert_longs(field, expected)
    return groups


def check_arithmetic(groups, rng):
    def pick(choices):
        return choices[rng.integers(len(choices))]

    count, name = len(groups.order), pick([*REDUCTIONS, *WITHIN, "broadcast"])
    shape = [int(pick([1, 1, 2])), int(pick([1, 3, 4, 8, 13]))]
    shape.insert(
        dim := int(pick([0, 0, 1, 2])), groups.num_groups if name == "broadcast" else count
    )
    numbers = rng.choice([-1, 1, 1, 1.0005, 0.9995], shape) if name == "prod" else rng.random(shape)
    values = torch.from_numpy(numbers)
    if pick([False, False, True]):
        values[torch.from_numpy(rng.random(shape) < 0.003)] = pick([np.nan, np.inf, -np.inf])
    values = values.to(groups.order.device, dtype := pick(support.FLOATS))
    if values.numel():
        values = inputs.laid_out(values, pick(inputs.LAYOUTS), dim)
    if name == "broadcast":
        result = groups.broadcast(values, dim)
        rows = torch.nn.functional.pad(values.movedim(dim, -1), (0, 1))
        expected = rows[..., groups.inverse_indices].movedim(-1, dim).cpu()
    elif name in WITHIN:
        result = getattr(groups, name)(values, dim)
        expected = within(groups, values.double(), name, dim)
    else:
        result = groups.reduce(values, name, dim, correction=(correction := pick([0, 1, 2.5])))
        expected = reduced(groups, values.double(), name, dim, correction)
    oracle.assert_well_formed(values, result)
    slack = 40 + count * (name == "prod")
    assert_close(result, expected, torch.int64 if name.startswith("arg") else dtype, slack)


def check_groups(rng, count, device):
    groups = random_groups(rng, count, device)
    dtype, pattern = ORDERED_DTYPES[rng.integers(len(ORDERED_DTYPES))], rng.choice(inputs.PATTERNS)
    scores = inputs.tensor(rng, dtype, (count,), 0, pattern, rng.choice([0, 0.002, 0.3])).to(device)
    if rng.random() < 0.3:
        groups = groups.sort_by(torch.from_numpy(rng.random(count)).to(device))
    assert_sorts(groups, scores, bool(rng.random() < 0.5), int(rng.choice([1, 3, 10, 300, 2500])))
    assert_selects(groups, scores)
    for _ in range(3):
        check_arithmetic(groups, rng)
