"""What the Python functions add to the operator: flat mode, more dtypes, gradients, and errors."""

import doctest
import importlib
import itertools
import warnings

import inputs
import numpy as np
import oracle
import pytest
import torch
from support import DTYPES

import flaggems_cpp
from flaggems_cpp import group_by, unique, unique_all, unique_padded

VALUES_OF = {
    "unique": lambda x, dim: unique(x, dim=dim),
    "unsorted": lambda x, dim: unique_all(x, dim, sorted=False).values,
    "padded": lambda x, dim: unique_padded(x, 14, dim, fill_value=3).values,
    "group_by": lambda x, dim: group_by(x, dim).values,
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "strided"])
def test_without_a_dim_each_element_is_a_slice(device, dtype, layout):
    flat = inputs.tensor(np.random.default_rng(0), dtype, (60,), 0, specials=0.2).to(device)
    values, indices, inverse, counts = unique_all(inputs.laid_out(flat.view(3, 4, 5), layout, 0))
    assert inverse.shape == (3, 4, 5)
    oracle.assert_groups(
        flat, 0, oracle.grouping(flat, 0), values, indices, inverse.flatten(), counts
    )


def test_scalars_and_empty_tensors(device):
    def shapes(outputs):
        return [tuple(output.shape) for output in outputs]

    assert shapes(unique_all(torch.tensor(3, device=device))) == [(1,), (1,), (), (1,)]
    empty = torch.ones(0, 3, device=device)
    assert shapes(unique_all(empty)) == [(0,), (0,), (0, 3), (0,)]
    assert shapes(unique_all(empty, 0)) == [(0, 3), (0,), (0,), (0,)]
    assert [output.tolist() for output in group_by(empty)] == [[], [], [], [0]]
    padded = unique_padded(empty, 1, 0, fill_value=7)
    assert [output.tolist() for output in padded] == [[[7, 7, 7]], [-1], [], [0], 0]


def test_lazy_conjugates_and_negations_are_resolved(device):
    x = torch.tensor([1 + 1j, 1 - 2j, 1 + 1j], device=device).conj()
    assert unique(x).tolist() == [1 - 1j, 1 + 2j]
    assert unique(x.imag).tolist() == [-1, 2]


def tensor_of(array):
    if array.dtype.name == "bfloat16":
        return torch.tensor(array.astype(np.float32)).bfloat16()
    return torch.tensor(array)


def test_onnx_node_tests(device):
    from onnx.backend.test.case import node
    from onnx.helper import get_attribute_value

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module("onnx.backend.test.case.node.unique")
    cases = [case for case in node._NodeTestCases if case.name.startswith("test_unique_")]
    assert len(cases) >= 6
    for case in cases:
        options = {a.name: get_attribute_value(a) for a in case.model.graph.node[0].attribute}
        [([x], expected)] = case.data_sets
        x = tensor_of(x).to(device)
        actual = unique_all(
            x, options.get("axis"), sorted=bool(options.get("sorted", 1)), equal_nan=True
        )
        actual = actual._replace(inverse_indices=actual.inverse_indices.flatten())  # As in ONNX.
        requested = itertools.compress(actual, case.model.graph.node[0].output)
        for output, wanted in zip(requested, expected, strict=True):
            assert output.tolist() == tensor_of(wanted).tolist(), case.name


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("dim", [None, 0, -1])
@pytest.mark.parametrize("name", VALUES_OF)
def test_derivatives_match_finite_differences(device, name, dim, dtype):
    x = torch.randn(4, 3, dtype=dtype, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: VALUES_OF[name](x, dim), x, check_forward_ad=True, nondet_tol=1e-12
    )
    assert torch.equal(VALUES_OF[name](x, dim), VALUES_OF[name](x.detach(), dim))


@pytest.mark.parametrize("name", VALUES_OF)
def test_the_gradient_goes_to_the_first_occurrence(device, name):
    x = torch.tensor([[2.0], [1.0], [2.0], [1.0]], device=device, requires_grad=True)
    VALUES_OF[name](x, 0).square().sum().backward()
    assert x.grad.tolist() == [[4], [2], [0], [0]]
    VALUES_OF[name](x[:0], 0).sum().backward()
    assert x.grad.tolist() == [[4], [2], [0], [0]]


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        (torch.bool, True),
        (torch.int8, -128),
        (torch.int32, 3.0),
        (torch.uint64, 2**64 - 1),
        (torch.float16, -0.0),
        (torch.float32, 2**70),
        (torch.bfloat16, float("inf")),
        (torch.float64, float("nan")),
        (torch.float8_e4m3fn, -448),
        (torch.complex64, 1 - 2j),
        (torch.complex128, 1 - 2j),
    ],
)
@pytest.mark.parametrize("slices", [0, 2])
def test_fill_values(device, dtype, fill, slices):
    x = torch.zeros(3, slices, dtype=dtype, device=device)
    padding = unique_padded(x, 4, 1, fill_value=fill).values[:, 1:]
    expected = torch.tensor(
        [[float(fill) if dtype.is_floating_point else fill] * 3] * 3, dtype=dtype
    )
    assert torch.equal(oracle.bits(padding), oracle.bits(expected))


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        (torch.bool, 2),
        (torch.uint8, -1),
        (torch.int8, 128),
        (torch.int64, 2**63),
        (torch.int32, 0.5),
        (torch.int32, float("nan")),
        (torch.float16, 1e6),
        (torch.float8_e4m3fn, float("inf")),
        (torch.float32, 1j),
        (torch.complex64, 1e300j),
    ],
)
def test_a_fill_value_that_does_not_fit_is_named(dtype, fill):
    with pytest.raises(ValueError, match=f"fill_value .* does not fit in {dtype}"):
        unique_padded(torch.zeros(2, dtype=dtype), 3, fill_value=fill)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: unique_padded(x, -1), ValueError, "size must not be negative"),
        (lambda x: unique_padded(x, 2.0), TypeError, "size must be an int"),
        (lambda x: unique_padded(x, 2, fill_value="0"), TypeError, "fill_value must be"),
        (lambda x: unique(x.to_sparse()), ValueError, "input must be a dense tensor.*sparse_coo"),
        (lambda x: group_by(x.tolist()), TypeError, "input must be a Tensor or a tuple of them"),
        (lambda x: unique_all(x, 2), IndexError, "Dimension out of range"),
        (lambda x: unique(x.view(torch.float8_e5m2fnuz)), NotImplementedError, "Float8_e5m2fnuz"),
    ],
)
def test_a_wrong_argument_is_named(device, call, error, text):
    x = torch.ones(2, 2, device=device)
    with pytest.raises(error, match=text):
        call(x)
    assert unique(x).tolist() == [1]


def test_a_size_that_overflows_is_named(device):
    x = torch.ones(2, 2, device=device)
    with pytest.raises(RuntimeError, match="of memory and swap" if device == "cpu" else "overflow"):
        unique_padded(x, 2**62, 0)
    assert unique(x).tolist() == [1]


@pytest.mark.parametrize("name", flaggems_cpp.__all__)
def test_docstring_example(name):
    public = getattr(flaggems_cpp, name)
    function = public.unique_all if name == "distributed" else public
    namespace = {"torch": torch, **vars(importlib.import_module(function.__module__))}
    example = doctest.DocTestParser().get_doctest(function.__doc__, namespace, name, None, 0)
    result = doctest.DocTestRunner(verbose=False).run(example)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize("kind", [flaggems_cpp.GroupBy, flaggems_cpp.Index])
def test_the_docstring_examples_of_methods(kind):
    namespace = {"torch": torch, **vars(flaggems_cpp)}
    texts = [member.__doc__ or "" for member in vars(kind).values() if callable(member)]
    example = doctest.DocTestParser().get_doctest("\n\n".join(texts), namespace, "", None, 0)
    result = doctest.DocTestRunner(verbose=False).run(example)
    assert result.attempted > 0
    assert result.failed == 0
