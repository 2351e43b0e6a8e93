"""Autocast changes no result."""

import oracle
import pytest
import torch
import torch.distributed as dist
from support import FLOATS
from torch.utils._pytree import tree_leaves

import flaggems_cpp as fg


def assert_unchanged(call, device, autocast):
    expected = tree_leaves(call())
    with torch.autocast(device, autocast):
        results = tree_leaves(call())
    for own, other in zip(results, expected, strict=True):
        assert own.dtype == other.dtype
        assert torch.equal(oracle.bits(own), oracle.bits(other))


@pytest.mark.parametrize("autocast", FLOATS[:2], ids=str)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_function(device, dtype, autocast):
    x = torch.randint(3, (30, 2), device=device).to(dtype).requires_grad_()

    def call():
        groups = fg.group_by(x)
        with fg.enabled():
            overridden = [x.detach().unique(dim=0), torch.isin(x.detach(), x.detach()[0])]
        return [
            overridden,
            [f(x, x[:4]) for f in (fg.union, fg.intersection, fg.difference, fg.index_of)],
            [fg.unique_all(x, 0), fg.unique_padded(x, 20, 0, fill_value=x[0])],
            [fg.unique_padded(x[:0], 2, 0), fg.unique_padded(x, 2, batch_dims=1)],
            [groups, [groups.reduce(x, name) for name in ("sum", "mean", "amax", "last")]],
            fg.Index(x).values,
        ]

    assert_unchanged(call, device, autocast)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e5m2], ids=str)
def test_across_ranks(dtype, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    x = torch.randint(3, (30, 2)).to(dtype)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert_unchanged(lambda: fg.distributed.unique_all(x), "cpu", torch.bfloat16)
    finally:
        dist.destroy_process_group()
