"""Fake kernels, torch.compile and torch.export."""

import io

import pytest
import torch
from support import unique_dim
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves

import flaggems_cpp as fg


def other(x, dim):
    return x.narrow(dim, 0, 2).flip(dim)


def pooled(groups, x, dim):
    return (
        groups.reduce(x, "mean", dim),
        groups.reduce(x, "max", dim),
        groups.counts,
        groups.indices,
    )


CALLS = {
    "operator": lambda x, dim: unique_dim(x, dim, True, True, True),
    "operator_values": lambda x, dim: unique_dim(x, dim),
    "unique": lambda x, dim: fg.unique(x, False, False, True, dim, return_index=True),
    "unique_flat": lambda x, dim: fg.unique(x, return_inverse=True),
    "unique_all": lambda x, dim: fg.unique_all(x, dim, equal_nan=True),
    "unique_padded": lambda x, dim: fg.unique_padded(x, 9, dim, fill_value=-1),
    "unique_padded_flat": lambda x, dim: fg.unique_padded(x, x.size(0)),
    "unique_batched": lambda x, dim: fg.unique_padded(x, 4, dim or None, batch_dims=1),
    "tensor_fill": lambda x, dim: fg.unique_padded(x, 9, dim, fill_value=x.select(dim, 0)),
    "isin_flat": lambda x, dim: fg.isin(x, other(x, dim), None, invert=True),
    "group_by": lambda x, dim: fg.group_by(x, dim),
    "reduce": lambda x, dim: pooled(fg.group_by(x, dim), x, dim),
    "index_of": lambda x, dim: fg.index_of(x, other(x, dim), dim),
    "isin": lambda x, dim: fg.isin(x, other(x, dim), dim),
    "union": lambda x, dim: fg.union(x, other(x, dim) + 1, dim),
    "intersection": lambda x, dim: fg.intersection(x, other(x, dim), dim),
    "difference": lambda x, dim: fg.difference(x, other(x, dim), dim, sorted=False),
    "tuple": lambda x, dim: fg.unique_all((x.long(), x), dim),
    "tuple_padded": lambda x, dim: fg.unique_padded((x > 0, x), 5, dim, fill_value=(True, 2)),
    "tuple_groups": lambda x, dim: fg.group_by((x.int(), x.long()), dim),
    "tuple_union": lambda x, dim: fg.union((x, x.long()), (x + 1, x), dim),
    "join": lambda x, dim: fg.join((x, x.long()), (other(x, dim).int(), other(x, dim)), dim),
    "merge_groups": lambda x, dim: fg.merge_groups(x[:2].long().flatten(1), x.size(1)),
}


class Everything(torch.nn.Module):
    def forward(self, x):
        return [leaf + 1 for call in CALLS.values() for leaf in tree_leaves(call(x, 1))]


def sample(device, columns=12):
    return torch.randint(2, (3, columns, 1), device=device).float()


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        yield


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("name", CALLS)
def test_fake_metadata_is_the_real_one(device, name, dim):
    x = torch.randint(2, (5, 4, 6), device=device).float().transpose(0, 2)
    reals = tree_leaves(CALLS[name](x, dim))
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        fakes = tree_leaves(CALLS[name](mode.from_tensor(x, static_shapes=True), dim))
    known = {}
    for fake, real in zip(fakes, reals, strict=True):
        assert (fake.dtype, fake.device, fake.dim()) == (real.dtype, real.device, real.dim())
        for size, actual in zip(fake.shape, real.shape, strict=True):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                known.setdefault(size.node.expr, actual)

        def resolved(sizes):
            return tuple(s if isinstance(s, int) else int(s.node.expr.subs(known)) for s in sizes)

        assert resolved(fake.shape) == real.shape
        assert real.numel() == 0 or resolved(fake.stride()) == real.stride()


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_every_function_compiles_whole(device, backend, dynamic):
    compiled = torch.compile(Everything(), fullgraph=True, backend=backend, dynamic=dynamic)
    for columns in (12, 20 if dynamic else 12):
        x = sample(device, columns)
        torch.testing.assert_close(compiled(x), Everything()(x), rtol=0, atol=0)


def test_the_override_compiles_along_a_later_dim(device):
    def function(x):
        values, inverse = torch.unique(x, dim=1, return_inverse=True)
        return values * 2, inverse, torch.unique_consecutive(x, dim=1) + 1

    x = sample(device)
    expected = function(x)
    before = fg.info()["calls_served"]
    with fg.enabled():
        torch.testing.assert_close(torch.compile(function, fullgraph=True)(x), expected)
    assert fg.info()["calls_served"] >= before + 2


def test_gradients_compile(device):
    def loss(x):
        parts = (fg.unique(x, dim=1), fg.unique_padded(x, 9, 1).values, fg.group_by(x, 1).values)
        parts += pooled(fg.group_by(x, 1), x * 2, 1)[:2]
        return sum(part.exp().sum() for part in parts)

    x = sample(device).requires_grad_()
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(x), x), torch.autograd.grad(loss(x), x))


@pytest.mark.parametrize("strict", [False, True])
def test_every_function_exports_and_reloads(device, strict):
    shapes = {"x": {1: torch.export.Dim.DYNAMIC}}
    program = torch.export.export(
        Everything(), (sample(device),), dynamic_shapes=shapes, strict=strict
    )
    stored = io.BytesIO()
    torch.export.save(program, stored)
    stored.seek(0)
    x = sample(device, 30)
    torch.testing.assert_close(
        torch.export.load(stored).module()(x), Everything()(x), rtol=0, atol=0
    )
