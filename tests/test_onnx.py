"""Exported ONNX models, in ONNX Runtime, on other data than they were traced with."""

import itertools

import onnxruntime
import pytest
import torch
from support import run_script, unique_dim

import flaggems_cpp


def assert_exports(function, example, other):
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
    torch.testing.assert_close(tensors, function(other), rtol=0, atol=0)


def every_mode(x):
    outputs = [*unique_dim(x, 0, False, True), *flaggems_cpp.unique(x, return_counts=True)]
    for dim, order in itertools.product([None, 0, 1, -1], [True, False]):
        outputs += flaggems_cpp.unique_all(x, dim, sorted=order)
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
