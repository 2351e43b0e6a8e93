"""An Index that is an attribute of a module is saved, loaded and moved with it."""

import copy
import io

import pytest
import torch

from flaggems_cpp import Index


class Model(torch.nn.Module):
    def __init__(self, slices, **options):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2)
        self.vocabulary = Index(slices, **options)

    def forward(self, x):
        return self.linear(x)


def pairs(count, device="cpu"):
    return torch.arange(2.0 * count, device=device).view(count, 2) + 2049


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize(("stored", "present"), [(5, 0), (5, 9), (0, 3)])
def test_it_comes_back_whatever_its_size(device, stored, present):
    state = saved(torch.nn.Sequential(Model(pairs(stored), equal_nan=True)).state_dict())
    assert all(isinstance(value, torch.Tensor) for value in state.values())
    model = Model(-pairs(present, device))
    index = model.vocabulary
    torch.nn.Sequential(model).load_state_dict(state)
    assert index.values.device.type == device
    assert index.find(pairs(6, device)).tolist() == [*range(stored), *[-1] * (6 - stored)]
    assert index.add(torch.full((2, 2), torch.nan, device=device)).tolist() == [stored] * 2


def test_it_follows_moves_but_no_casts(device):
    model = Model(pairs(4)).half().to(device, torch.bfloat16)
    assert torch.equal(model.vocabulary.values, pairs(4, device))
    assert torch.equal(model.cpu().to("meta").vocabulary.values, pairs(4))


def test_a_checkpoint_without_it_loads_with_a_warning():
    model = Model(pairs(4))
    with pytest.warns(UserWarning, match="no entries for the Index 'vocabulary'"):
        model.load_state_dict({f"linear.{k}": v for k, v in model.linear.state_dict().items()})
    assert len(model.vocabulary) == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": None}, "Missing key.*vocabulary.values"),
        ({"values": pairs(3).half()}, "torch.float32, but the checkpoint has.*torch.float16"),
        ({"values": pairs(3)[:, :1]}, r"shape \(2,\).*checkpoint has \(1,\)"),
        ({"values": torch.ones(3, 2)}, "only 1 of its 3 slices are distinct"),
        ({"format": torch.tensor(9)}, "format 9, which is newer"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(change, message):
    state = Model(pairs(3)).state_dict() | {f"vocabulary.{k}": v for k, v in change.items()}
    model = Model(pairs(5))
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict({key: value for key, value in state.items() if value is not None})
    assert torch.equal(model.vocabulary.values, pairs(5))


def test_whole_modules_are_copied_with_it():
    model = Model(pairs(3))
    for other in (copy.deepcopy(model), saved(model, weights_only=False)):
        other.vocabulary.add(pairs(4))
        assert other.state_dict()["vocabulary.size"] == 4
    assert len(model.vocabulary) == 3


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_it_does_not_keep_a_parent_from_being_scripted():
    model = Model(pairs(3))
    assert torch.equal(torch.jit.script(model)(pairs(1)), model(pairs(1)))
