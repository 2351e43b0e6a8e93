"""Every "yes" in the manual's table of functions against PyTorch's features."""

import warnings

import pytest
import torch
from support import ROOT, unique_dim
from torch.utils._pytree import tree_leaves

import flaggems_cpp as fg
from flaggems_cpp import GroupBy


def promised(feature):
    lines = (ROOT / "docs" / "pytorch.md").read_text().splitlines()
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")] for line in lines if "| " in line
    )
    names = [row[1].replace("`", "") for row in rows if row[header.index(feature)] == "yes"]
    assert names
    return names


class Calls(torch.nn.Module):
    """The rows that have a "yes" for a feature, on inputs of shape (8, 2)."""

    def __init__(self, feature, device):
        super().__init__()
        self.names = promised(feature)
        self.index = fg.Index(torch.eye(2, device=device))
        self.growing = fg.Index(torch.cartesian_prod(*[torch.arange(3.0, device=device)] * 2))
        for name, tensor in fg.group_by(torch.arange(8, device=device) % 3)._asdict().items():
            self.register_buffer(f"group_{name}", tensor)

    def row(self, name, x):
        if name == "The operator":
            return [unique_dim(x, 0, True, True, True)[k] for k in range(3)]
        if name == "unique, unique_all":
            return [fg.unique(x, dim=0), fg.unique_all(x, 0, sorted=False).inverse_indices]
        if name == "unique_padded":
            return [fg.unique_padded(x, 5, 0).values, fg.unique_padded(x, 2, batch_dims=1).values]
        if name == "group_by":
            return [fg.group_by(x).values, fg.group_by(x).order]
        if name == "GroupBy.from_ids":
            return [GroupBy.from_ids(x.long(), 2, check=False).order]
        if name.startswith("GroupBy."):
            fields = (self.group_inverse_indices, self.group_order, self.group_offsets)
            groups = GroupBy(self.group_values, *fields)
            if "reduce" in name:
                counted = groups.reduce(x.int(), "sum")
                return [groups.broadcast(groups.reduce(x, "amax")), groups.softmax(x * 0), counted]
            return [groups.sort_by(x[:, 1]).cumsum(x), groups.topk(x[:, 0], 2).values]
        if name == "join":
            return [fg.join((x, x.long()), (x[:3], x[:3]))[k] for k in range(2)]
        if name == "index_of, isin":
            return [fg.index_of(x, x[:3]), fg.isin(x, x[:3], invert=True)]
        if name == "union, intersection, difference":
            return [call(x, x[:3]) for call in (fg.union, fg.intersection, fg.difference)]
        if name == "merge_groups":
            return [fg.merge_groups(x.t().long(), 3)]
        if name == "Index.find, contains":
            return [self.index.find(x), self.index.contains(x)]
        assert name == "Index.add, remove, values"
        return [self.growing.add(x), self.growing.remove(x + 9), self.growing.values]

    def forward(self, x):
        return [output for name in self.names for output in self.row(name, x)]


def sample(device, *batch):
    return torch.randint(3, (*batch, 8, 2), device=device).float()


def assert_same(actual, expected):
    torch.testing.assert_close(tree_leaves(actual), expected, rtol=0, atol=0)


def test_compile(device):
    torch.compiler.reset()
    calls, x = Calls("compile", device), sample(device)
    assert_same(torch.compile(calls, fullgraph=True, backend="aot_eager")(x), calls(x))


def test_export(device):
    calls, x = Calls("export", device), sample(device)
    assert_same(torch.export.export(calls, (sample(device),)).module()(x), calls(x))


def test_aot_inductor(device, tmp_path, monkeypatch):
    # torch 2.11 keys a cache by the address of a bound method, and then by chance omits a variable.
    def uncached(self, array, writeline, known_statically=False, graph=None):
        return self._codegen_int_array_var_impl(array, writeline, known_statically)

    monkeypatch.setattr(
        "torch._inductor.codegen.cpp_wrapper_cpu.CppWrapperCpu.codegen_int_array_var", uncached
    )
    calls, x = Calls("AOTInductor", device), sample(device)
    package = torch._inductor.aoti_compile_and_package(
        torch.export.export(calls, (sample(device),)), package_path=str(tmp_path / "model.pt2")
    )
    assert_same(torch._inductor.aoti_load_package(package)(x), calls(x))


@pytest.mark.cuda
def test_cuda_graphs():
    calls, x = Calls("CUDA graphs", "cuda"), sample("cuda")
    calls(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = calls(x)
    x.copy_(sample("cuda"))
    graph.replay()
    assert_same(outputs, calls(x))


def test_vmap(device):
    calls, x = Calls("vmap", device), sample(device, 3)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "There is a performance drop")
        outputs = torch.vmap(calls)(x)
    assert_same(outputs, [torch.stack(own) for own in zip(*map(calls, x), strict=True)])


def test_autograd(device):
    calls = Calls("autograd", device)
    x = torch.randn(8, 2, dtype=torch.float64, device=device, requires_grad=True)
    for name in calls.names:
        assert calls.row(name, x)[0].requires_grad
    assert torch.autograd.gradcheck(
        lambda x: [output for output in calls(x) if output.is_floating_point()], x, nondet_tol=1e-12
    )


def test_onnx():
    calls, x = Calls("ONNX", "cpu").eval(), sample("cpu")
    table = fg.onnx.translations()
    program = torch.onnx.export(calls, (x * 0,), custom_translation_table=table, verbose=False)
    assert_same(list(program(x)), calls(x))


def test_fx(device):
    calls, x = Calls("FX", device), sample(device)
    traced = torch.fx.symbolic_trace(calls)
    assert_same(traced(x), calls(x))
    targets = {node.target for node in traced.graph.nodes}
    assert {fg.unique, fg.unique_padded, fg.isin, fg.union, fg.merge_groups} <= targets
