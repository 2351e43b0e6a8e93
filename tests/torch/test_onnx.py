"""Exported ONNX models, in ONNX Runtime, on other data than they were traced with."""

import itertools

import onnxruntime
import pytest
import torch
from support import run_script, unique_dim

import flaggems_cpp


def assert_exports(function, example, other, error=0):
    class Model(torch.nn.Module):
        def forward(self, x):
            return function(x)

    program = torch.onnx.export(
        Model().eval(),
        (example,),
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
        custom_translation_table=flaggems_cpp.onnx.translations(),
        verbose=False,
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    outputs = session.run(None, {session.get_inputs()[0].name: other.numpy()})
    # The runtime's uint64 is NumPy's `ulonglong`, which torch knows only by its other name.
    tensors = [torch.from_numpy(output.view(output.dtype.str)) for output in outputs]
    torch.testing.assert_close(tensors, function(other), rtol=error, atol=error, equal_nan=True)
    return session


def every_mode(x):
    outputs = [*unique_dim(x, 0, False, True), *flaggems_cpp.unique(x, return_counts=True)]
    for dim, order, equal in itertools.product([None, 0, 1, -1], *[[True, False]] * 2):
        outputs += flaggems_cpp.unique_all(x, dim, sorted=order, equal_nan=equal)
    return outputs


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_every_mode(dtype):
    example, other = (torch.randint(-1, 2, (size, 3, 2)).to(dtype) for size in (4, 300))
    other[:, 2] = other[:, 0]
    assert_exports(every_mode, example, other)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int32, torch.uint64, torch.float16], ids=str
)
def test_dtypes_that_the_runtime_lacks(dtype):
    example, other = (torch.randint(-2, 3, (size, 2)).to(dtype) for size in (4, 50))
    assert_exports(lambda x: list(flaggems_cpp.unique_all(x, 0)), example, other)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_nans_infinities_and_zeros(dtype):
    pool = torch.tensor([torch.nan, -torch.nan, torch.inf, -torch.inf, 0.0, -0.0, 1], dtype=dtype)
    other = pool[torch.randint(7, (150, 1, 2))].repeat(1, 3, 1)
    assert_exports(every_mode, torch.zeros(4, 3, 2, dtype=dtype), other)


@pytest.mark.parametrize("values", [[torch.nan, 1, 2, torch.nan, 3], [torch.nan], []])
def test_a_vector(values):
    def call(x):
        return [*flaggems_cpp.unique_all(x), *flaggems_cpp.unique_all(x, 0, equal_nan=True)]

    assert_exports(call, torch.zeros(4), torch.tensor(values))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int32], ids=str)
def test_pooling(dtype):
    def pool(x):
        outputs = []
        for groups in (
            flaggems_cpp.group_by(x[:, :2], sorted=False),
            flaggems_cpp.GroupBy.from_ids(x[:, 0].long(), 9),
            flaggems_cpp.GroupBy.from_ids(x[:, 1].long(), 2, check=False),
        ):
            pooled = [groups.reduce(x.t(), name, -1) for name in ("sum", "mean", "amin", "max")]
            outputs += [*groups, *pooled, groups.broadcast(pooled[2], 1)]
            outputs += [groups.softmax(x), groups.log_softmax(x)] if x.is_floating_point() else []
        return outputs

    example, other = (torch.randint(-2, 5, (size, 4)).to(dtype) for size in (6, 200))
    if dtype.is_floating_point:
        other[:6, 3] = torch.tensor([torch.nan, torch.inf, -torch.inf] * 2)
    session = assert_exports(pool, example, other, 1e-3 if dtype == torch.float16 else 1e-6)
    other[0, 0] = 9
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {session.get_inputs()[0].name: other.numpy()})


def test_it_is_imported_on_demand():
    script = """
        import sys
        sys.modules["onnxscript"] = None
        import flaggems_cpp
        try:
            flaggems_cpp.onnx
        except ImportError as error:
            print(error)
    """
    assert "needs the extra [onnx]" in run_script(script).stdout
