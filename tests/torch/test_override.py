"""The switch, and how the override compares and coexists with other kernels."""

import itertools
import sys
from functools import partial

import pytest
import torch
from support import DTYPES, FLOATS, ISIN_DTYPES, OPERATOR_DTYPES, run_script

import flaggems_cpp


def served():
    return flaggems_cpp.info()["calls_served"]


def outcome(call):
    try:
        result = call()
    except Exception as error:
        return type(error), str(error)
    tensors = result if isinstance(result, tuple) else [result]
    return [t if t is None else (t.shape, t.dtype, t.device, t.tolist()) for t in tensors]


def assert_same_with_override(call):
    stock = outcome(call)
    with flaggems_cpp.enabled():
        assert outcome(call) == stock


def test_the_switch(device):
    x = torch.ones(2, 2, device=device)
    for switch, on in [(flaggems_cpp.enable, True)] * 2 + [(flaggems_cpp.disable, False)] * 2:
        switch()
        before = served()
        torch.unique(x, dim=0)
        torch.unique_consecutive(x, dim=0)
        torch.ops.aten.unique_dim_consecutive(x, 0)
        torch.unique(x)
        x.unique()
        torch.isin(x, x)
        assert served() - before == 6 * on
        assert flaggems_cpp.is_enabled() == flaggems_cpp.info()["live"] == on


CALLS = {
    "unique_dim": lambda x: torch.unique(x, dim=0),
    "unique": torch.unique,
    "unique_consecutive": lambda x: torch.unique_consecutive(x, dim=0),
    "isin": lambda x: torch.isin(x, x),
    "coalesce": lambda x: torch.sparse_coo_tensor(
        x.new_zeros(1, 5000).long(),
        x.new_ones(5000, dtype=None if len(x) else torch.int64),
        check_invariants=True,
    ).coalesce(),
    "index_put": lambda x: x.new_ones(1, 999).index_put((ids_like(x),), x.new_ones(1), True),
    "embedding_backward": lambda x: torch.ops.aten.embedding_dense_backward(
        x.new_ones(2500 * len(x), 2), ids_like(x), 1, -1, False
    ),
}


def ids_like(x):
    return x.new_zeros(2500 * len(x), dtype=torch.int64)


@pytest.mark.parametrize("chosen", CALLS)
def test_only_the_named_operators_are_served_and_counted(device, chosen):
    before = flaggems_cpp.info()["calls"]
    with flaggems_cpp.enabled(operators=[chosen]):
        for call in CALLS.values():
            call(torch.ones(2, 2, device=device))
            call(torch.ones(0, 2, device=device))
        assert flaggems_cpp.info()["live"]
    before[chosen] = {key: count + 1 for key, count in before[chosen].items()}
    assert list(before[chosen]) == ["served", "passed_on"]
    assert flaggems_cpp.info()["calls"] == before


def test_the_context_restores_the_operators():
    flaggems_cpp.enable(operators=["isin"])
    with flaggems_cpp.enabled(operators=["unique"]):
        pass
    before = served()
    torch.unique(torch.ones(2))
    assert served() == before
    torch.isin(torch.ones(2), torch.ones(2))
    assert served() == before + 1


def test_an_unknown_operator_is_named_and_changes_nothing():
    with pytest.raises(ValueError, match="no operator 'sort'"):
        flaggems_cpp.enable(operators=["unique", "sort"])
    assert not flaggems_cpp.is_enabled()


def test_the_context_nests_and_restores_on_an_exception():
    with flaggems_cpp.enabled("cpu"):
        with pytest.raises(KeyError), flaggems_cpp.enabled():  # noqa: PT012
            assert flaggems_cpp.info()["enabled"] == flaggems_cpp.info()["backends"]
            flaggems_cpp.disable()
            raise KeyError
        assert flaggems_cpp.info()["enabled"] == ["cpu"]
    assert not flaggems_cpp.is_enabled()


@pytest.mark.cuda
def test_only_the_named_devices_are_served():
    flaggems_cpp.enable([torch.device("cuda:0")])
    before = served()
    torch.unique(torch.ones(2, 2), dim=0)
    assert served() == before
    torch.unique(torch.ones(2, 2, device="cuda"), dim=0)
    assert served() == before + 1


def test_an_unknown_device_is_named_and_changes_nothing():
    with pytest.raises(ValueError, match="no back end for 'mps'"):
        flaggems_cpp.enable(["cpu", "mps"])
    assert not flaggems_cpp.is_enabled()


@pytest.mark.parametrize("shape", [(), (5,), (0,), (5, 2), (0, 3), (3, 0), (0, 0), (3, 1, 4)])
def test_every_combination_of_outputs_matches_stock(device, shape):
    x = torch.randint(2, shape, device=device)
    aten = torch.ops.aten
    for dim, *flags in itertools.product([0, 1, -1, 5], [False, True], [False, True]):
        assert_same_with_override(lambda: aten.unique_dim(x, dim, True, *flags))  # noqa: B023
        assert_same_with_override(lambda: aten.unique_dim_consecutive(x, dim, *flags))  # noqa: B023
        assert_same_with_override(lambda: aten.unique_consecutive(x, *flags, dim))  # noqa: B023


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0), (9,), (4, 1, 5), (15_000, 2)])
def test_flat_calls_match_stock(device, shape, dtype):
    base = torch.randint(3, shape, device=device).to(dtype)
    aten = torch.ops.aten
    for x, *flags in itertools.product(
        [base, base.permute(list(range(len(shape)))[::-1])], *[[False, True]] * 2
    ):
        assert_same_with_override(partial(aten._unique2, x, True, *flags))
        assert_same_with_override(partial(aten.unique_consecutive, x, *flags))


@pytest.mark.parametrize("dtype", DTYPES)
def test_isin_matches_stock_across_dtypes(device, dtype):
    # Among these are values that differ only before promotion, and only after it.
    pool = torch.tensor([0, 1, -1, 255, 256, 257, 2049, 2**24, 2**24 + 1], device=device)
    shapes = [
        ((), ()),
        ((), (9,)),
        ((9,), ()),
        ((0,), (3,)),
        ((3,), (0,)),
        ((4, 5), (3,)),
        ((40,), (2, 45)),
    ]
    for other, (shape, test_shape), *flags in itertools.product(
        DTYPES, shapes, *[[False, True]] * 2
    ):
        elements = pool[torch.randint(9, shape)].to(dtype)
        tests = (
            pool[torch.randint(9, (1,)) + torch.randint(5, test_shape) - 9]
            .view(test_shape)
            .to(other)
        )
        call = partial(torch.isin, test_elements=tests, assume_unique=flags[0], invert=flags[1])
        promoted = elements
        if dtype in ISIN_DTYPES[:5] and other in FLOATS and shape and test_shape and not flags[0]:
            promoted = elements.to(other)  # Or stock finds the integers that round alike.
        stock = outcome(partial(call, promoted))
        with flaggems_cpp.enabled():
            assert outcome(partial(call, elements)) == stock


def test_integers_that_round_to_one_float_are_not_found_for_that(device):
    elements = torch.tensor([2**24, 2**24 + 1, 7], device=device)
    with flaggems_cpp.enabled():
        assert torch.isin(elements, torch.arange(99.0, device=device)).tolist() == [0, 0, 1]


def test_compiled_isin_is_served_whatever_was_compiled_before(device, tmp_path):
    run_script(
        f"""
        import torch, flaggems_cpp
        x = torch.tensor([1, torch.nan, 17, 99], device="{device}")
        tests = torch.tensor([*range(30), *[torch.nan] * 40], device="{device}")
        compiled = torch.compile(lambda x, tests: torch.isin(x, tests), fullgraph=True)
        compiled(x, tests)
        flaggems_cpp.enable()
        assert compiled(x, tests).tolist() == [True, False, True, False]
        assert flaggems_cpp.info()["calls"]["isin"]["served"] == 1
        assert compiled(x, tests[28:32] - 11).tolist() == [False, False, True, False]

        class Model(torch.nn.Module):
            def forward(self, x, tests):
                return torch.isin(x, tests)

        exported = torch.export.export(Model(), (x, tests)).run_decompositions()
        assert "flaggems" not in str(exported.graph)
        """,
        TORCHINDUCTOR_CACHE_DIR=str(tmp_path),
    )


def test_an_interrupt_while_entering_leaves_the_earlier_state():
    def enter_but_interrupt_at(step):
        steps = itertools.count()

        def trace(frame, event, _):
            ours = "/flaggems_cpp/" in frame.f_code.co_filename
            if event == "line" and ours and next(steps) == step:
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            with flaggems_cpp.enabled():
                sys.settrace(None)
        finally:
            sys.settrace(None)

    interrupted = 0
    for step in range(60):
        try:
            enter_but_interrupt_at(step)
        except KeyboardInterrupt:
            interrupted += 1
            assert not flaggems_cpp.is_enabled()
    assert 5 < interrupted < 60


def test_the_context_is_a_decorator_too():
    assert flaggems_cpp.enabled()(flaggems_cpp.is_enabled)()
    assert not flaggems_cpp.is_enabled()


def test_isin_of_strided_input_and_in_its_other_forms(device):
    x = torch.randint(9, (6, 7), device=device).t()
    for tests in (x[:2, ::3], x.repeat(9, 1)[:, ::2] * 2):
        stock = torch.isin(x.contiguous(), tests.contiguous())
        with flaggems_cpp.enabled():
            found = torch.isin(x, tests)
        assert found.is_contiguous()
        assert torch.equal(found, stock)
        assert_same_with_override(partial(torch.isin, x, tests, out=torch.empty_like(stock)))
    assert_same_with_override(partial(torch.isin, x, 3))
    assert_same_with_override(partial(torch.isin, 3, x))


@pytest.mark.cuda
@pytest.mark.parametrize("shape", [(), (3,), (90,)])
def test_isin_across_devices_matches_stock(shape):
    a, b = torch.randint(4, shape), torch.randint(4, (5,), device="cuda")
    assert_same_with_override(partial(torch.isin, a, b))
    assert_same_with_override(partial(torch.isin, b, a))


def test_flat_calls_under_inductor_and_export(device):
    class Model(torch.nn.Module):
        def forward(self, x):
            values, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True)
            runs = torch.unique_consecutive(x, return_counts=True)
            known = torch.isin(inverse, inverse[0] * 2)
            return values, inverse + 1, counts * 2, torch.unique(x), *runs, known

    x, other = (torch.randint(high, (150, 6), device=device).t() for high in (4, 90))
    expected = outcome(partial(Model(), other))
    with flaggems_cpp.enabled():
        exported = torch.export.export(Model(), (x,)).module()
        for model in (exported, torch.compile(Model(), fullgraph=True)):
            model(x)
            before = served()
            assert outcome(partial(model, other)) == expected
            assert served() >= before + 2


@pytest.mark.parametrize("name", ["unique", "unique_consecutive", "isin"])
def test_pytorchs_own_samples(device, name):
    pytest.importorskip("expecttest", reason="PyTorch's OpInfo samples need expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    op = next(op for op in op_db if op.name == name)
    before = served()
    for dtype in set(OPERATOR_DTYPES) & set(op.supported_dtypes(device)):
        for sample in op.sample_inputs(device, dtype):
            assert_same_with_override(partial(op, sample.input, *sample.args, **sample.kwargs))
    for error in op.error_inputs(device) if op.error_inputs_func else []:
        sample = error.sample_input
        assert_same_with_override(partial(op, sample.input, *sample.args, **sample.kwargs))
    assert served() > before + (10 if name == "isin" else 100)


def test_panoptic_quality_is_served_and_unchanged(device):
    from torchmetrics.functional.detection import panoptic_quality

    target = torch.randint(4, (2, 6, 6, 2), device=device).repeat_interleave(8, 1)
    noisy = torch.where(torch.rand(2, 48, 6, 1, device=device) < 0.1, 1, target)
    stock = panoptic_quality(noisy, target, things={0, 1}, stuffs={2, 3})
    before = served()
    with flaggems_cpp.enabled():
        assert panoptic_quality(noisy, target, things={0, 1}, stuffs={2, 3}) == stock > 0
    assert served() > before


def test_importing_and_enabling_are_silent_and_touch_no_gpu():
    result = run_script("""
        import torch, flaggems_cpp
        torch.unique(torch.ones(2, 2), dim=0)
        assert not flaggems_cpp.is_enabled() and flaggems_cpp.info()["calls_served"] == 0
        assert "flaggems" not in torch._C._dispatch_dump("aten::unique_dim")
        flaggems_cpp.enable()
        torch.unique(torch.ones(2, 2), dim=0)
        assert flaggems_cpp.info()["live"]
        assert not torch.cuda.is_initialized()
        import os
        if (child := os.fork()) == 0:
            if torch.cuda.is_available() and "cuda" in flaggems_cpp.info()["backends"]:
                torch.unique(torch.ones(2, 2, device="cuda"), dim=0)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)
    assert result.stdout + result.stderr == ""


def test_it_coexists_with_a_python_override():
    run_script("""
        import torch, flaggems_cpp

        def register():
            library = torch.library.Library("aten", "IMPL")
            library.impl("unique_dim", lambda x, *_: (x[:0], x[:0], x[:0]), "CPU")
            return library

        def expect(who, shadowed=()):
            before = flaggems_cpp.info()["calls_served"]
            values = torch.unique(torch.ones(2, 2), dim=0)
            info = flaggems_cpp.info()
            ours = info["calls_served"] > before
            assert who == ("ours" if ours else "stock" if len(values) else "theirs")
            assert info["live"] == ours and info["shadowed"] == list(shadowed)

        earlier = register()
        expect("theirs")
        flaggems_cpp.enable()
        expect("ours")
        flaggems_cpp.disable()
        expect("theirs")
        earlier._destroy()
        expect("stock")
        flaggems_cpp.enable()
        expect("ours")
        later = register()
        expect("theirs", ["cpu"])
        later._destroy()
        expect("ours")
        later = register()
        flaggems_cpp.enable()
        expect("ours")
        flaggems_cpp.disable()
        expect("theirs")
        later._destroy()
        expect("stock")
        flaggems_cpp.enable()
        expect("ours")
        left_at_exit = register()
    """)


def test_a_kernel_that_calls_ours_may_lie_between_two_of_ours():
    run_script("""
        import torch, flaggems_cpp
        flaggems_cpp.enable()
        ours, calls = torch.library.get_kernel("aten::unique_dim", "CPU"), []

        def wrapper(keys, *arguments):
            calls.append(1)
            return ours.call_boxed(keys, *arguments)

        library = torch.library.Library("aten", "IMPL")
        library.impl("unique_dim", wrapper, "CPU", with_keyset=True)
        flaggems_cpp.enable()
        flaggems_cpp.disable()
        assert torch.unique(torch.ones(2, 2), dim=0).tolist() == [[1, 1]] and len(calls) == 1
    """)


def test_another_librarys_override_is_still_reported():
    """As far as torch itself has not used up that warning, which newer versions do on import."""
    source = """
        import torch, flaggems_cpp
        {}
        library = torch.library.Library("aten", "IMPL")
        library.impl("tril", lambda x, *_: x, "CPU")
    """
    stock, ours = (run_script(source.format(line)).stderr for line in ("", "flaggems_cpp.enable()"))
    assert ("aten::tril" in ours) == ("aten::tril" in stock)
    assert "unique" not in ours
