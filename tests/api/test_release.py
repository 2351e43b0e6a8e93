"""What earlier releases promised. Each folder in released/ holds what one of them recorded."""

import inspect
import json
import operator

import pytest
import torch
from support import ROOT
from torch.utils._pytree import tree_leaves

import flaggems_cpp


@pytest.fixture(params=sorted((ROOT / "tests" / "released").iterdir()), ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def api(release):
    return json.loads((release / "api.json").read_text())


def test_calls_that_worked_still_bind(api):
    for name, recorded in api["functions"].items():
        now = inspect.signature(operator.attrgetter(name)(flaggems_cpp)).parameters
        for position, (parameter, kind, default) in enumerate(recorded):
            assert (now[parameter].kind.name, repr(now[parameter].default)) == (kind, default), name
            assert kind == "KEYWORD_ONLY" or list(now)[position] == parameter, name
        for added in now.keys() - {parameter for parameter, _, _ in recorded}:
            variadic = now[added].kind.name.startswith("VAR_")
            assert variadic or now[added].default is not inspect.Parameter.empty, name
    assert set(api["info"]) <= set(flaggems_cpp.info())


def test_the_schemas_still_hold(api):
    for name, recorded in api["schemas"].items():
        schema = getattr(torch.ops.flaggems_cpp, name).default._schema
        assert schema.is_backward_compatible_with(torch._C.parse_schema(recorded)), name


def test_an_exported_program_gives_the_same_outputs(release, api):
    program = torch.export.load(release / "program.pt2").module()
    outputs = tree_leaves(program(torch.tensor(api["input"])))
    assert [output.tolist() for output in outputs] == api["outputs"]


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/released/*/index-*.pt")), ids=lambda path: path.name
)
def test_a_saved_index_opens(path, device):
    stored = torch.load(path, device, weights_only="state" in path.name)
    index = flaggems_cpp.Index.from_state_dict(stored) if "state" in path.name else stored
    queries = torch.tensor([[5, 1], [2, 9], [7, 7], [0, 3]], device=device)
    assert index.find(queries).tolist() == [0, 1, -1, 2]


def test_an_exported_sum_keeps_the_dtype_that_it_was_traced_with():
    _, *grouping = flaggems_cpp.group_by(torch.zeros(3))
    values = torch.full((3,), 110, dtype=torch.uint8)
    result, _ = torch.ops.flaggems_cpp._reduce(values, *grouping, "sum", 0, False)
    assert (result.dtype, result.item()) == (torch.uint8, 74)
