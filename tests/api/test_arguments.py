"""Calls that people try first: odd shapes, NumPy's numbers, dim=None, wrong types, subclasses."""

import inspect

import numpy as np
import oracle
import pytest
import torch
from support import DTYPES, unique_dim

import flaggems_cpp as fg

X = torch.tensor([[1, 2], [3, 4], [1, 2]])
GOOD = {"size": 2, "num_items": 5, "pairs": X[:2], "reduce": "sum"}
FUNCTIONS = [
    *(fg.unique, fg.unique_all, fg.unique_padded, fg.group_by, fg.index_of, fg.isin, fg.union),
    *(fg.intersection, fg.difference, fg.join, fg.merge_groups, fg.group_by(X).reduce),
    *(fg.Index(X).add, fg.Index(X).find, fg.Index(X).contains, fg.Index),
]
PARAMETERS = [
    pytest.param(function, name, id=f"{function.__qualname__}-{name}")
    for function in FUNCTIONS
    for name in inspect.signature(function).parameters
]


def call(function, tensor=X, **changes):
    parameters = inspect.signature(function).parameters.values()
    required = {p.name: GOOD.get(p.name, tensor) for p in parameters if p.default is p.empty}
    return function(**required | changes)


def lists(outputs):
    return [output.tolist() for output in outputs]


@pytest.mark.parametrize(("shape", "dim"), [((3, 0), 0), ((0, 3, 2), -2)])
def test_slices_without_elements_are_all_equal(device, shape, dim):
    x = torch.empty(shape, device=device, requires_grad=True)
    one, none = x.narrow(dim, 0, 1).shape, x.narrow(dim, 0, 0)
    values, *others = fg.unique_all(x, dim)
    assert (values.shape, lists(others)) == (one, [[0], [0, 0, 0], [3]])
    values, *others = fg.unique_padded(x, 3, dim)
    assert (values.shape, lists(others)) == (shape, [[0, -1, -1], [0, 0, 0], [3, 0, 0], 1])
    assert lists(fg.group_by(x, dim)[1:]) == [[0, 0, 0], [0, 1, 2], [0, 3]]
    assert fg.index_of(x, x, dim).tolist() == [0, 0, 0]
    assert fg.isin(x, none, dim).tolist() == [False] * 3
    assert fg.unique(none, dim=dim).shape == fg.difference(x, x, dim).shape == none.shape
    assert fg.union(x, x, dim).shape == fg.intersection(x, x, dim).shape == one
    with pytest.raises(RuntimeError, match="0 sized dimensions"):
        unique_dim(x, dim)


def test_a_tensor_fills_one_slice(device):
    x = torch.tensor([[6, 2], [1, 8]], device=device)
    fill = torch.tensor([-1, 9])
    assert fg.unique_padded(x, 3, 0, fill_value=fill).values.tolist() == [[1, 8], [6, 2], [-1, 9]]
    assert fg.unique_padded(x, 3, 1, fill_value=fill).values.tolist() == [[2, 6, -1], [8, 1, 9]]
    assert fg.unique_padded(x, 5, fill_value=fill[1]).values.tolist() == [1, 2, 6, 8, 9]
    batched = fg.unique_padded(torch.stack([x, x * 0]), 2, 2, fill_value=fill, batch_dims=1)
    assert batched.values.tolist() == [[[2, 6], [8, 1]], [[0, -1], [0, 9]]]
    with pytest.raises(ValueError, match=r"shape \(3,\) does not broadcast to a slice, \(2,\)"):
        fg.unique_padded(x, 3, 0, fill_value=torch.arange(3))
    with pytest.raises(ValueError, match=r"torch.float32 does not fit in torch.int64"):
        fg.unique_padded(x, 3, 0, fill_value=fill / 2)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_tensor_fills_every_dtype(device, dtype):
    expected = torch.tensor([[0, 0], [1, 0]]).to(dtype).to(device)
    actual = fg.unique_padded(expected[:1], 2, 0, fill_value=expected[1]).values
    assert torch.equal(oracle.bits(actual), oracle.bits(expected))


@pytest.mark.parametrize(("function", "name"), PARAMETERS)
def test_a_wrong_type_names_the_function_and_the_argument(function, name):
    integer = name in ("dim", "size", "num_items", "batch_dims")
    for wrong in [["no"], *([0.0, np.float32(0), torch.tensor(0.0)] if integer else [])]:
        with pytest.raises(TypeError, match=rf"^{function.__qualname__}\(\): {name} must be"):
            call(function, **{name: wrong})
    if integer:
        value = GOOD.get(name, 0)
        torch.testing.assert_close(
            call(function, **{name: np.int32(value)}), call(function, **{name: value})
        )
        with pytest.raises(ValueError, match=f"{name} must fit in 64 bits"):
            call(function, **{name: 2**70})


def test_numpy_scalars_fill():
    assert fg.unique_padded(X, 5, fill_value=np.int8(-7)).values.tolist() == [1, 2, 3, 4, -7]


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize("function", FUNCTIONS[:4], ids=lambda function: function.__name__)
def test_no_error_names_a_private_operator(function):
    quantized = torch.quantize_per_tensor(X.float(), 1, 0, torch.qint8)
    with pytest.raises(NotImplementedError, match=f"Could not run '{function.__name__}'") as caught:
        call(function, quantized)
    assert "::_" not in str(caught.value)


def test_without_a_dim_each_element_is_a_slice(device):
    a = torch.tensor([[1, 2], [3, 4]], device=device)
    b = torch.tensor([1, 4, 2, 9, 4], device=device)
    assert torch.equal(fg.isin(a, b, None), torch.isin(a, b))
    assert torch.equal(fg.isin(a, b, None, invert=True), torch.isin(a, b, invert=True))
    assert fg.index_of(a.t(), b, None).tolist() == [[0, -1], [2, 1]]
    assert fg.index_of(a[1, 1], b, None).tolist() == 1
    assert fg.union(a, b, None).tolist() == [1, 2, 3, 4, 9]
    assert fg.intersection(b, a, None, sorted=False).tolist() == [1, 4, 2]
    assert fg.difference(a, b, None).tolist() == [3]
    groups = fg.group_by(a % 2, None)
    assert lists(groups) == [[0, 1], [[1, 0], [1, 0]], [1, 3, 0, 2], [0, 2, 4]]
    assert groups.reduce(a.flatten(), "sum").tolist() == [6, 4]


@pytest.mark.parametrize("function", FUNCTIONS[:-1], ids=lambda function: function.__qualname__)
def test_a_subclass_intercepts_the_call(function):
    seen = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    changes = {"pairs": X[:2].as_subclass(Logged)} if function is fg.merge_groups else {}
    actual, expected = call(function, X.as_subclass(Logged), **changes), call(function)
    assert seen == [getattr(function, "__func__", function)]
    outputs = actual if isinstance(actual, tuple) else [actual]
    assert {type(output) for output in outputs} == {Logged}
    assert type(actual) is (type(expected) if isinstance(expected, tuple) else Logged)
    torch.testing.assert_close(actual, expected)
