"""The operator's schema, outputs and errors."""

import pytest
import torch
from support import EXTRA_DTYPES, strategies_used, unique_dim

import flaggems_cpp

BAD_INPUTS = [
    ((), torch.float32, 0, IndexError),
    ((2, 3), torch.float32, 2, IndexError),
    ((2, 3), torch.float32, -3, IndexError),
    ((0, 3), torch.float32, 1, RuntimeError),
    ((0, 0), torch.float32, 0, RuntimeError),
    *[((2, 3), dtype, 0, NotImplementedError) for dtype in EXTRA_DTYPES],
]


def test_schemas_are_those_that_exported_programs_hold():
    stock = str(torch.ops.aten.unique_dim.default._schema)
    assert str(unique_dim.default._schema) == stock.replace("aten::", "flaggems_cpp::")
    private = {
        "_unique": "(Tensor input, int? dim, bool sorted, bool equal_nan, bool return_index, "
        "bool return_inverse, bool return_counts) -> (Tensor, Tensor, Tensor, Tensor)",
        "_unique_padded": "(Tensor input, SymInt size, int? dim, bool sorted, bool equal_nan, "
        "Scalar fill_value, int batch_dims=0) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
        "_group_by": "(Tensor input, int dim, bool sorted, bool equal_nan) "
        "-> (Tensor, Tensor, Tensor, Tensor)",
        "_index_of": "(Tensor queries, Tensor table, int dim, bool equal_nan) -> Tensor",
        "_merge_groups": "(Tensor pairs, SymInt num_items) -> Tensor",
    }
    for name, signature in private.items():
        schema = getattr(torch.ops.flaggems_cpp, name).default._schema
        assert str(schema) == f"flaggems_cpp::{name}{signature}"


def test_it_always_sorts_and_leaves_unrequested_outputs_empty(device):
    values, inverse, counts = unique_dim(torch.tensor([[2], [1], [2]], device=device), 0, False)
    assert values.tolist() == [[1], [2]]
    for output in (inverse, counts):
        assert (output.shape, output.dtype, output.device.type) == ((0,), torch.int64, device)


def test_no_slices(device):
    outputs = unique_dim(torch.ones(3, 0, device=device), 1, True, True, True)
    assert [output.shape for output in outputs] == [(3, 0), (0,), (0,)]


@pytest.mark.parametrize(("shape", "dtype", "dim", "error"), BAD_INPUTS)
def test_bad_input_gets_stocks_error(device, shape, dtype, dim, error):
    x = torch.zeros(shape, dtype=dtype, device=device)
    with pytest.raises(error) as stock:
        torch.unique(x, dim=dim)
    with pytest.raises(error) as direct:
        unique_dim(x, dim)
    with flaggems_cpp.enabled(), pytest.raises(error) as overridden:
        torch.unique(x, dim=dim)
    for ours in (direct, overridden):
        assert (ours.type, str(ours.value)) == (stock.type, str(stock.value))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: unique_dim(x, 0),
        lambda x: flaggems_cpp.unique(x),
        lambda x: flaggems_cpp.unique_padded(x, 4, 0),
        lambda x: flaggems_cpp.group_by(x),
        lambda x: flaggems_cpp.isin(x[:1], x),
        lambda x: flaggems_cpp.union(x[:1], x),
    ],
)
def test_too_many_slices_raise_at_once(device, call):
    with pytest.raises(RuntimeError, match=r"fewer than 2\^31"):
        call(torch.zeros(1, 1, dtype=torch.uint8, device=device).expand(2**31, 1))


def test_a_result_that_cannot_fit_is_refused_before_any_work(device):
    long = torch.zeros(1, 1, device=device).expand(2, 2**40)
    crossed = torch.zeros(1, 2, 1, device=device).expand(2, 2, 2**39)
    # Torch's allocator would refuse these too, but only where the system does not overcommit.
    cause = "of memory and swap" if device == "cpu" else "out of memory"
    for call in (
        lambda: unique_dim(long, 0),
        lambda: flaggems_cpp.group_by(long, 0),
        lambda: flaggems_cpp.unique_padded(long, 0, 0),
        lambda: flaggems_cpp.unique_padded(torch.zeros(9, 2, device=device), 2**40, 0),
        lambda: flaggems_cpp.unique_padded(torch.zeros(0, 2, device=device), 2**40, 0),
        lambda: flaggems_cpp.unique_padded(long[:, :9], 2**40, batch_dims=1),
        lambda: unique_dim(crossed, 0),
    ):

        def refused(call=call):
            with pytest.raises(torch.OutOfMemoryError, match=cause):
                call()

        assert strategies_used(refused) == []
    assert flaggems_cpp.index_of(long, long).tolist() == [0, 0]


def test_torch_func_differentiates_past_the_inverse(device):
    def loss(x):
        return (x.sum(1) * unique_dim(x, 0, True, True)[1]).sum()

    x = torch.tensor([[5.0], [2.0], [5.0]], device=device)
    assert torch.func.grad(loss)(x).tolist() == [[1], [0], [1]]
    with pytest.raises(NotImplementedError, match="the derivative for 'unique_dim' is not"):
        torch.func.grad(lambda x: unique_dim(x, 0)[0].sum())(x)


def test_backward_raises_as_stocks_does(device):
    x = torch.ones(3, 2, device=device, requires_grad=True)
    values, inverse, _ = unique_dim(x, 0, True, True)
    assert not inverse.requires_grad
    with pytest.raises(NotImplementedError, match="the derivative for 'unique_dim' is not"):
        values.sum().backward()


def test_inference_mode(device):
    with torch.inference_mode():
        x = torch.tensor([[2.0, 1.0, 2.0]], device=device)
        values = unique_dim(x, 1)[0]
        with flaggems_cpp.enabled():
            assert torch.unique(x, dim=1).tolist() == values.tolist() == [[1, 2]]
    assert values.is_inference()
