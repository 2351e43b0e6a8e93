"""unique_padded with batch dims, and torch.vmap."""

import warnings
from functools import partial

import inputs
import numpy as np
import pytest
import torch
from differential import assert_batches
from support import DTYPES

from flaggems_cpp import Index, group_by, index_of, isin, unique_padded


@pytest.fixture(autouse=True)
def _no_loops():
    """vmap warns when it falls back on a loop."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "There is a performance drop")
        yield


def looped(function, *batches):
    results = [function(*entry) for entry in zip(*batches, strict=True)]
    if isinstance(results[0], torch.Tensor):
        return torch.stack(results)
    return tuple(map(torch.stack, zip(*results, strict=True)))


def test_unique_within_each_row(device):
    x = torch.tensor([[7, 3, 7, 1], [2, 2, 2, 2]], device=device)
    assert [output.tolist() for output in unique_padded(x, 2, fill_value=-1, batch_dims=1)] == [
        [[1, 3], [2, -1]],
        [[3, 1], [0, -1]],
        [[-1, 1, -1, 0], [0, 0, 0, 0]],
        [[1, 1], [4, 0]],
        [3, 1],
    ]


@pytest.mark.native
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("width", [1, 2, 9])
def test_every_dtype(device, dtype, width):
    rng = np.random.default_rng(width)
    x = inputs.tensor(rng, dtype, (3 * 70, width), 0, "skewed", 0.1).to(device).view(3, 70, width)
    assert_batches(x, 75, 1, 1, fill_value=1)
    assert_batches(x, 9, 1, 1, sorted=False, equal_nan=True)


@pytest.mark.native
@pytest.mark.parametrize("length", [1, 2, 8, 9, 33, 1024, 2047, 2048, 2049, 4096, 9001])
@pytest.mark.parametrize("pattern", ["random", "repeated", "outlier", "equal"])
def test_every_length(device, length, pattern):
    batches = 40 if length < 99 else 3
    rng = np.random.default_rng(length)
    x = inputs.tensor(rng, torch.int64, (batches * length,), 0, pattern, 0.05).to(device)
    assert_batches(x.view(batches, length), length, None, 1, sorted=pattern != "repeated")


@pytest.mark.parametrize("shape", [(70_000, 3), (5, 70_001), (2, 2**20 + 1)])
def test_many_and_long_batches_against_a_sort(device, shape):
    x = torch.randint(shape[1], shape, device=device)
    result = unique_padded(x, shape[1], batch_dims=1)
    ordered, order = x.sort(stable=True)
    groups = (ordered.diff(prepend=ordered[:, :1]) != 0).cumsum(1)
    assert torch.equal(result.inverse_indices.gather(1, order), groups)
    assert torch.equal(result.values.gather(1, groups), ordered)
    assert torch.equal(result.num_unique, groups[:, -1] + 1)
    assert torch.equal(result.counts, torch.zeros_like(x).scatter_add(1, groups, x * 0 + 1))


@pytest.mark.parametrize("layout", inputs.LAYOUTS)
@pytest.mark.parametrize(("dim", "batch_dims"), [(None, 1), (None, 4), (1, 1), (2, 1), (-1, 2)])
def test_dims_and_layouts(device, layout, dim, batch_dims):
    x = inputs.laid_out(torch.randint(2, (2, 3, 4, 2), device=device), layout, 1)
    assert_batches(x, 3, dim, batch_dims)


@pytest.mark.parametrize("dim", [None, 1, 2])
@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2), (2, 3, 0), (2, 0, 0)])
def test_empty_dims(device, shape, dim):
    assert_batches(torch.ones(shape, device=device), 2, dim, 1, fill_value=5)


@pytest.mark.parametrize(("dim", "batch_dims"), [(None, 1), (None, 3), (1, 1), (2, 1), (2, 2)])
def test_derivatives(device, dim, batch_dims):
    x = torch.randn(2, 3, 2, dtype=torch.float64, device=device, requires_grad=True)

    def values(x):
        return unique_padded(x, 4, dim, fill_value=2, batch_dims=batch_dims).values

    assert torch.equal(values(x), values(x.detach()))
    assert torch.autograd.gradcheck(values, x, check_forward_ad=True, nondet_tol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"dim": 0, "batch_dims": 1}, ValueError, "dim must lie past the 1 batch dims, but got 0"),
        ({"dim": 2, "batch_dims": 1}, IndexError, "out of range"),
        ({"batch_dims": 3}, ValueError, "batch_dims must be from 0 to 2"),
        ({"batch_dims": -1}, ValueError, "batch_dims must not be negative"),
    ],
)
def test_a_wrong_dim_is_named(device, arguments, error, text):
    with pytest.raises(error, match=text):
        unique_padded(torch.ones(2, 2, device=device), 1, **arguments)


@pytest.mark.parametrize("dim", [None, 0, -1])
@pytest.mark.parametrize("mapped", [0, 2])
def test_vmap_over_unique_padded(device, dim, mapped):
    x = torch.randint(2, (3, 4, 2, 3), device=device)
    inner = partial(unique_padded, size=3, dim=dim, sorted=False)
    actual = torch.vmap(torch.vmap(inner), mapped)(x)
    expected = looped(partial(looped, inner), x.unbind(mapped))
    torch.testing.assert_close(tuple(actual), expected)


@pytest.mark.parametrize("function", [index_of, isin])
@pytest.mark.parametrize("dim", [None, 0, -1])
@pytest.mark.parametrize("mapped", [(0, 0), (0, None), (None, 0)])
@pytest.mark.parametrize("equal_nan", [False, True])
def test_vmap_over_lookups(device, function, dim, mapped, equal_nan):
    levels = torch.tensor([0, 1, torch.nan], device=device)
    sets = [levels[torch.randint(3, (9, size, 2))] for size in (7, 4)]
    sets = [x.mT if dim == -1 else x for x in sets]
    call = partial(function, dim=dim, equal_nan=equal_nan)
    given = [x[0] if at is None else x for x, at in zip(sets, mapped, strict=True)]
    expected = looped(call, *(x.expand(9, -1, -1) for x in given))
    assert torch.equal(torch.vmap(call, mapped)(*given), expected)


def test_vmap_over_empty_tables_and_an_index(device):
    x = torch.arange(12, device=device).view(2, 3, 2)
    assert torch.vmap(index_of)(x, x[:, :0]).tolist() == [[-1] * 3] * 2
    assert torch.vmap(Index(x[1]).find, 1)(x).tolist() == [[-1, 0], [-1, 1], [-1, 2]]


@pytest.mark.parametrize("name", ["sum", "mean", "amax", "last"])
def test_vmap_over_reduce_and_its_gradient(device, name):
    groups = group_by(torch.randint(3, (8,), device=device))
    values = torch.randint(3, (4, 8, 2), device=device).double()
    pool = partial(groups.reduce, reduce=name)
    for function in (pool, torch.func.grad(lambda x: pool(x).square().sum())):
        torch.testing.assert_close(torch.vmap(function)(values), looped(function, values))
    jacobian = torch.autograd.functional.jacobian(pool, values[0])
    torch.testing.assert_close(torch.func.jacrev(pool)(values[0]), jacobian)
