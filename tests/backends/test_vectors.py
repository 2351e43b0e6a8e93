"""The CPU's instruction sets give the same bits."""

import inputs
import numpy as np
import oracle
import pytest
import torch
from support import EMULATED, FLOATS

import flaggems_cpp
from flaggems_cpp._tuning import tuned

pytestmark = [pytest.mark.native, pytest.mark.skipif(EMULATED, reason="it tests the CPU back end")]
WIDEST = {"AVX512": 64, "AVX2": 32}.get(torch.backends.cpu.get_cpu_capability(), 16)


@pytest.mark.parametrize("vector_bytes", [32, 64])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_reductions_and_their_gradients(dtype, vector_bytes):
    if vector_bytes > WIDEST:
        pytest.skip("this processor lacks those instructions")
    rng = np.random.default_rng(0)
    groups = flaggems_cpp.group_by(torch.from_numpy(rng.zipf(1.5, 3000)))

    def results(values, size):
        with tuned("cpu", vector_bytes=size):
            for name in ("sum", "mean", "amin", "amax"):
                result = groups.reduce(values, name)
                yield from (result, *torch.autograd.grad(result, values, result.detach()))

    for width in (1, 2, 3, 4, 7, 37, 64):
        values = inputs.tensor(rng, dtype, (3000, width), 0, "random", 0.02).requires_grad_()
        plain = [oracle.bits(result.detach()) for result in results(values, 16)]
        wide = [oracle.bits(result.detach()) for result in results(values, vector_bytes)]
        assert all(map(torch.equal, plain, wide))
