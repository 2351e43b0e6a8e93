"""The right answers, from NumPy and from plain Python, and how results are compared with them."""

import itertools
from typing import NamedTuple

import numpy as np
import torch

SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def as_real(x):
    return torch.view_as_real(x) if x.is_complex() else x


def bits(x):
    """A tensor's exact contents as integers on the CPU. Any true byte counts as 1."""
    x = as_real(x.detach().resolve_conj())
    raw = x.view(SIGNED[x.element_size()]).cpu()
    return (raw != 0).to(torch.int8) if x.dtype == torch.bool else raw


def _matrix(x, dim):
    """A row per slice, in a dtype that NumPy has and that loses nothing."""
    x = as_real(x.detach().cpu().movedim(dim, 0))
    if x.dtype == torch.bool:
        x = bits(x)
    return (x.double() if x.is_floating_point() else x).unsqueeze(-1).flatten(1).numpy()


def keys(x, dim, equal_nan=False):
    """A tuple per slice that sorts as the slices should, and is equal just when they are."""
    matrix = _matrix(x, dim)
    if matrix.dtype != np.float64:
        return list(map(tuple, matrix.tolist()))
    nan = np.isnan(matrix)
    pairs = np.stack([nan, np.where(nan, 0, matrix)], 2).reshape(len(matrix), 2 * matrix.shape[1])
    alone = (nan.any(1) & (not equal_nan)).tolist()
    return [(*row, i + 1 if alone[i] else 0) for i, row in enumerate(pairs.tolist())]


class Grouping(NamedTuple):
    indices: list
    inverse: list
    counts: list
    order: list


def grouping_of(members):
    inverse = [0] * sum(map(len, members))
    for group, slices in enumerate(members):
        for i in slices:
            inverse[i] = group
    order = list(itertools.chain(*members))
    return Grouping([m[0] for m in members], inverse, [len(m) for m in members], order)


def grouping(x, dim, sort=True, equal_nan=False):
    members = {}
    for i, key in enumerate(keys(x, dim, equal_nan)):
        members.setdefault(key, []).append(i)
    return grouping_of([members[key] for key in (sorted(members) if sort else members)])


def runs(x, dim):
    all_keys = keys(x, dim)
    return grouping_of(
        [list(run) for _, run in itertools.groupby(range(len(all_keys)), all_keys.__getitem__)]
    )


def numpy_grouping(x, dim):
    _, indices, inverse, counts = np.unique(
        _matrix(x, dim), True, True, True, axis=0, equal_nan=False
    )
    return Grouping(indices.tolist(), inverse.flatten().tolist(), counts.tolist(), None)


def sorted_grouping(x, dim, sort=True):
    """For inputs too large for Python: a stable sort by each column, on the input's device."""
    columns = x.movedim(dim, 0).flatten(1).t()
    order = torch.arange(x.size(dim), device=x.device)
    for column in columns.flip(0):
        own = column[order]
        own = torch.where(own.isnan(), torch.nan, own + 0.0) if x.is_floating_point() else own
        order = order[own.sort(stable=True).indices]
    rows = columns[:, order]
    starts = torch.cat([order[:1] >= 0, (rows[:, 1:] != rows[:, :-1]).any(0)])
    indices, inverse = order[starts], torch.empty_like(order)
    inverse[order] = starts.cumsum(0) - 1
    if not sort:
        indices, moved = indices.sort()
        inverse = moved.argsort()[inverse]
    return Grouping(indices, inverse, inverse.bincount(), inverse.sort(stable=True).indices)


def reduced(values, inverse, name, dim=0):
    """scatter_reduce on the CPU in float64. It starts from NaN, which ties with no extreme."""
    values = values.cpu().double().movedim(dim, 0)
    inverse = torch.as_tensor(inverse).cpu()
    index = inverse.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    start = values.new_full((int(inverse.max()) + 1, *values.shape[1:]), torch.nan)
    return start.scatter_reduce(0, index, values, name, include_self=False).movedim(0, dim)


def assert_well_formed(x, *outputs):
    for output in outputs:
        assert output.device == x.device
        assert output.is_contiguous()
        assert output.untyped_storage().nbytes() == output.nbytes  # All of it would be saved.
        assert (
            output.numel() == 0
            or output.untyped_storage().data_ptr() != x.untyped_storage().data_ptr()
        )


def assert_longs(actual, expected):
    assert actual.dtype == torch.int64
    np.testing.assert_array_equal(
        actual.cpu().numpy(), np.asarray(expected).astype(np.int64), strict=True
    )


def assert_picked(values, x, dim, indices):
    """The values are the slices at these positions, bit for bit."""
    expected = bits(x).index_select(dim % x.dim(), torch.tensor(indices, dtype=torch.int64))
    assert values.dtype == x.dtype
    np.testing.assert_array_equal(bits(values).numpy(), expected.numpy(), strict=True)


def assert_groups(x, dim, expected, values, indices=None, inverse=None, counts=None):
    assert_picked(values, x, dim, expected.indices)
    assert_well_formed(x, values)
    for actual, wanted in zip((indices, inverse, counts), expected, strict=False):
        if actual is not None:
            assert_longs(actual, wanted)
            assert_well_formed(x, actual)
