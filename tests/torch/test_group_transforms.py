"""Working with groups under autograd, vmap, opcheck and the compiler."""

import group_oracle as loop
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from flaggems_cpp import GroupBy

ops = torch.ops.flaggems_cpp

IDS = [3, 0, -1, 3, 3, 0, 1, 3, 1]  # Group 2 is empty.


def reducing(name):
    return lambda groups, x: groups.reduce(x, name, 1, fill_value=0)


# Each takes values of shape (2, slices, 3).
SMOOTH = {name: reducing(name) for name in loop.REDUCTIONS if not name.startswith("arg")} | {
    "softmax": lambda groups, x: groups.softmax(x, 1),
    "log_softmax": lambda groups, x: groups.log_softmax(x, -2).clamp_min(-99),
    "cumsum": lambda groups, x: groups.cumsum(x, 1),
    "sorted_cumsum": lambda groups, x: groups.sort_by(x[0, :, 0].real).cumsum(x, 1),
    "broadcast": lambda groups, x: groups.broadcast(x[:, :4], 1),
    "topk": lambda groups, x: groups.topk(x[1, :, 2], 3).values,
    "vector_median": lambda groups, x: groups.reduce(x[1, :, 2], "median"),
}
FUNCTIONS = SMOOTH | {
    "argmin": lambda groups, x: groups.reduce(x, "argmin", 1),
    "leaders": lambda groups, x: groups.topk(x[1, :, 2], 3, largest=False).indices,
    "order": lambda groups, x: groups.sort_by(x[0, :, 0], descending=True).order,
    "ranks": lambda groups, x: groups.sort_by(x[0, :, 0]).ranks,
    "indices": lambda groups, x: groups.sort_by(x[0, :, 0]).indices,
}


def sample(device, *batch, dtype=torch.float64):
    return torch.randn(*batch, 2, len(IDS), 3, dtype=dtype, device=device)


def groups_on(device):
    return GroupBy.from_ids(torch.tensor(IDS, device=device), 4)


def assert_differentiable(function, x):
    assert gradcheck(function, x.requires_grad_(), check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, x, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives(device, name):
    groups = groups_on(device)
    assert_differentiable(lambda x: SMOOTH[name](groups, x), sample(device))
    if name in ("prod", "var", "std", "logsumexp", "cumsum", "broadcast"):
        assert_differentiable(
            lambda x: SMOOTH[name](groups, x), sample(device, dtype=torch.cdouble)
        )


def test_the_derivatives_of_a_product_with_zeros(device):
    x = sample(device)
    x[0, 0, :], x[0, 3, 1:], x[0, 4, 2] = 0, 0, 0
    assert_differentiable(lambda x: groups_on(device).reduce(x, "prod", 1), x)


@pytest.mark.parametrize("name", [name for name in SMOOTH if name != "broadcast"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_a_slice_in_no_group_has_no_gradient_whatever_it_holds(device, name, dtype):
    x = sample(device, dtype=dtype)
    exact = x.double().requires_grad_()
    x[:, IDS.index(-1)] = torch.nan
    for leaf in (x.requires_grad_(), exact):
        SMOOTH[name](groups_on(device), leaf).square().sum().backward()
    slack = 50 * torch.finfo(dtype).eps
    torch.testing.assert_close(x.grad, exact.grad.to(dtype), rtol=slack, atol=slack)
    assert not x.grad[:, IDS.index(-1)].any()


def test_equal_members_have_a_deviation_with_no_gradient(device):
    x = torch.ones(len(IDS), device=device, requires_grad=True)
    groups_on(device).reduce(x, "std").sum().backward()
    assert not x.grad.any()


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("mapped", [(None, 0), (0, None), (1, 0)], ids=str)
def test_vmap_agrees_with_a_loop(device, name, mapped):
    def function(ids, x):
        groups = GroupBy.from_ids(ids, 4, check=False)
        if name not in SMOOTH:
            return FUNCTIONS[name](groups, x)
        return torch.func.grad_and_value(lambda x: SMOOTH[name](groups, x).sin().sum())(x)

    all_ids, all_x = torch.randint(-1, 5, (5, len(IDS)), device=device), sample(device, 5)
    entries = [
        function(all_ids[0 if mapped[0] is None else k], all_x[0 if mapped[1] is None else k])
        for k in range(5)
    ]
    ids = all_ids[0] if mapped[0] is None else all_ids.movedim(0, mapped[0])
    result = torch.vmap(function, mapped)(ids, all_x[0] if mapped[1] is None else all_x)
    expected = torch.utils._pytree.tree_map(lambda *parts: torch.stack(parts), *entries)
    torch.testing.assert_close(result, expected, equal_nan=True)


def test_vmap_checks_ids(device):
    counts = torch.vmap(lambda ids: GroupBy.from_ids(ids, 2).counts)
    assert counts(torch.tensor([[0, 0], [1, -1]], device=device)).tolist() == [[2, 0], [0, 1]]
    with pytest.raises(IndexError, match="ids holds 2"):
        counts(torch.tensor([[0, 0], [1, 2]], device=device))


def test_opcheck(device):
    ids = torch.tensor(IDS, device=device)
    _, *grouping = groups_on(device)
    x = sample(device).requires_grad_()
    scores = x.detach()[0, :, 0].requires_grad_()
    calls = [
        (ops._from_ids, ids.view(3, 3), 4),
        (ops._from_checked_ids, ids, 4),
        (ops._from_offsets, grouping[2], 9),
        (ops._from_checked_offsets, grouping[2], 9),
        (ops._ranks, *grouping),
        (ops._softmax, x, *grouping, 1, False),
        (ops._softmax_backward, x.detach(), x.detach().exp(), *grouping, 1, True),
        (ops._cumsum, x, *grouping, 1),
        (ops._cumsum, ids.int(), *grouping, 0),
        (ops._sort_by, scores, *grouping, True),
        (ops._topk, scores, *grouping, 2, True),
        *(
            (ops._reduce, x, *grouping, name, 1, True)
            for name in ("prod", "std", "median", "argmax")
        ),
    ]
    for operator, *arguments in calls:
        assert set(torch.library.opcheck(operator, tuple(arguments)).values()) == {"SUCCESS"}


class Everything(torch.nn.Module):
    def forward(self, ids, x):
        groups = GroupBy.from_ids(ids, 4)
        consecutive = GroupBy.from_offsets(groups.offsets, ids.size(0), check=False)
        return [function(groups, x) for function in FUNCTIONS.values()] + list(consecutive)


def test_they_compile_whole_with_their_gradients(device):
    torch.compiler.reset()
    compiled = torch.compile(Everything(), fullgraph=True, backend="aot_eager", dynamic=True)
    for repeats in (2, 3):
        ids = torch.tensor(IDS * repeats, device=device)
        x = torch.randn(2, len(ids), 3, device=device, requires_grad=True)
        results = []
        for function in (compiled, Everything()):
            outputs = function(ids, x)
            loss = sum(output.sin().sum() for output in outputs if output.requires_grad)
            results.append((outputs, torch.autograd.grad(loss, x)))
        torch.testing.assert_close(*results)


@pytest.mark.parametrize("strict", [False, True])
def test_they_export(device, strict):
    ids, x = torch.tensor(IDS, device=device), sample(device)
    program = torch.export.export(Everything(), (ids, x), strict=strict).module()
    torch.testing.assert_close(program(ids.flip(0), x), Everything()(ids.flip(0), x))
