"""Compares every function on every back end with the oracle, on seeded random cases.

python tests/support/differential.py --cases 20000 --workers 8
"""

import argparse
import itertools
import multiprocessing

import group_oracle
import inputs
import key_oracle
import numpy as np
import oracle
import support
import torch

import flaggems_cpp
from flaggems_cpp._tuning import tuned


def check_unique_all(x, dim, options, expected, _rng):
    oracle.assert_groups(x, dim, expected, *flaggems_cpp.unique_all(x, dim, **options))


def check_unique(x, dim, options, expected, rng):
    index, inverse, counts = wanted = (rng.random(3) < 0.4).tolist()
    result = flaggems_cpp.unique(
        x, return_inverse=inverse, return_counts=counts, dim=dim, return_index=index, **options
    )
    outputs = iter(result if any(wanted) else [result])
    oracle.assert_groups(x, dim, expected, *(next(outputs) if w else None for w in [True, *wanted]))


def check_padded(x, dim, options, expected, rng):
    groups = len(expected.indices)
    size = int(rng.choice([0, groups // 2, groups, groups + 3, 2 * groups]))
    kept = min(size, groups)
    result = flaggems_cpp.unique_padded(x, size, dim, fill_value=1, **options)
    oracle.assert_well_formed(x, *result)
    values, padding = result.values.split([kept, size - kept], dim)
    oracle.assert_picked(values, x, dim, expected.indices[:kept])
    assert torch.equal(oracle.bits(padding), oracle.bits(torch.ones(padding.shape, dtype=x.dtype)))
    oracle.assert_longs(result.indices, expected.indices[:kept] + [-1] * (size - kept))
    oracle.assert_longs(result.counts, expected.counts[:kept] + [0] * (size - kept))
    oracle.assert_longs(result.inverse_indices, [g if g < size else -1 for g in expected.inverse])
    oracle.assert_longs(result.num_unique, groups)


def assert_batches(x, size, dim, batch_dims, **options):
    """A batched call gives, bit for bit, what a call for each batch gives."""
    result = flaggems_cpp.unique_padded(x, size, dim, batch_dims=batch_dims, **options)
    oracle.assert_well_formed(x, *result)
    within = None if dim is None else dim % x.dim() - batch_dims
    assert result.num_unique.shape == x.shape[:batch_dims]
    for batch in np.ndindex(*x.shape[:batch_dims]):
        expected = flaggems_cpp.unique_padded(x[batch], size, within, **options)
        for actual, wanted in zip(result, expected, strict=True):
            assert actual.dtype == wanted.dtype
            assert torch.equal(oracle.bits(actual[batch]), oracle.bits(wanted))


def check_batches(x, dim, options, _expected, rng):
    batches = min(int(rng.integers(1, 9)), x.size(dim))
    length = x.size(dim) // batches
    dim %= x.dim()
    x = x.narrow(dim, 0, batches * length).unflatten(dim, (batches, length)).movedim(dim, 0)
    size = int(rng.choice([0, 3, length, length + 5]))
    assert_batches(x, size, dim + 1, 1, fill_value=1, **options)


def check_group_by(x, dim, options, expected, _rng):
    result = flaggems_cpp.group_by(x, dim, **options)
    oracle.assert_groups(x, dim, expected, result.values, inverse=result.inverse_indices)
    oracle.assert_well_formed(x, *result)
    oracle.assert_longs(result.order, expected.order)
    oracle.assert_longs(result.offsets, [0, *itertools.accumulate(expected.counts)])


def check_reduce(x, dim, options, expected, rng):
    """Pools small whole numbers, whose sums are exact in any order, and spreads their gradient."""
    groups = flaggems_cpp.group_by(x, dim, **options)
    name = str(rng.choice(["sum", "mean", "amin", "amax"]))
    values = torch.from_numpy(rng.integers(-9, 9, (x.size(dim), rng.choice([1, 3, 4, 12])))).float()
    own = values.to(x.device, copy=True).requires_grad_()
    result = groups.reduce(own, name)
    wanted = oracle.reduced(values.requires_grad_(), expected.inverse, name)
    torch.testing.assert_close(result.cpu(), wanted.float())
    result.sum().backward()
    wanted.sum().backward()
    torch.testing.assert_close(own.grad.cpu(), values.grad)


def check_groups(x, dim, _options, _expected, rng):
    group_oracle.check_groups(rng, x.size(dim), x.device)


def check_keys(x, dim, _options, _expected, rng):
    rng.choice(key_oracle.CHECKS)(rng, min(x.size(dim), 3000), x.device)


def check_index_of(x, dim, options, expected, rng):
    """The table is the leading part of the input, so a match is a first occurrence in there."""
    size = int(rng.integers(min(x.size(dim), 3000) + 1))
    table = x.narrow(dim, 0, size)
    if size > 0 and rng.random() < 0.5:
        table = inputs.laid_out(table, "transposed", dim)
    keys = oracle.keys(x, dim)
    nan_differs = (x.is_floating_point() or x.is_complex()) and not options["equal_nan"]
    firsts = [expected.indices[group] for group in expected.inverse]
    wanted = [
        -1 if first >= size or (nan_differs and keys[i][-1]) else first
        for i, first in enumerate(firsts)
    ]
    oracle.assert_longs(
        flaggems_cpp.index_of(x, table, dim, equal_nan=options["equal_nan"]), wanted
    )


def check_index(x, dim, options, _expected, rng):
    """Adds the input in batches. A batch is looked up before it is added, and all at the end."""
    x = x.movedim(dim, 0)[:3000]
    expected = oracle.grouping(x, 0, False, options["equal_nan"])
    nan_differs = (x.is_floating_point() or x.is_complex()) and not options["equal_nan"]
    alone = np.array([nan_differs and key[-1] != 0 for key in oracle.keys(x, 0)])
    found = np.where(alone, -1, expected.inverse)
    index = flaggems_cpp.Index(x[:0], equal_nan=options["equal_nan"])
    for begin, end in itertools.pairwise([0, *sorted(rng.integers(len(x) + 1, size=4)), len(x)]):
        known = np.where(found[begin:end] < len(index), found[begin:end], -1)
        oracle.assert_longs(index.find(x[begin:end]), known)
        oracle.assert_longs(index.add(x[begin:end]), expected.inverse[begin:end])
    oracle.assert_longs(index.find(x), found)
    oracle.assert_groups(x, 0, expected, index.values)


def check_consecutive(x, dim, _options, _expected, _rng):
    if x.dtype in support.OPERATOR_DTYPES:
        served = flaggems_cpp.info()["calls_served"]
        with flaggems_cpp.enabled():
            values, inverse, counts = torch.unique_consecutive(x, True, True, dim)
        if flaggems_cpp.info()["calls_served"] == served:
            values = values.contiguous()  # Stock's may be a transposed view.
        oracle.assert_groups(x, dim, oracle.runs(x, dim), values, None, inverse, counts)


def assert_elements(x, inverse, counts, expected=None, **options):
    """Without indices, single elements take shortcuts."""
    result = flaggems_cpp.unique(x, True, inverse, counts, **options)
    outputs = iter(result if inverse or counts else [result])
    found = [next(outputs) if wanted else None for wanted in (True, False, inverse, counts)]
    oracle.assert_groups(x, 0, expected or oracle.grouping(x, 0, **options), *found)


def assert_members(x, tests, invert):
    if x.dtype in support.ISIN_DTYPES:
        known = set(tests.tolist())
        with flaggems_cpp.enabled():
            found = torch.isin(x, tests, invert=invert)
        assert found.tolist() == [(element in known) != invert for element in x.tolist()]


def check_elements(x, dim, options, _expected, rng):
    x = x.movedim(dim, 0)[(slice(None), *[-1] * (x.dim() - 1))]
    inverse, counts, invert = (rng.random(3) < 0.4).tolist()
    assert_elements(x, inverse, counts, equal_nan=options["equal_nan"])
    assert_members(x, x[: rng.choice([1, 5, 70, 3000])], invert)
    check_consecutive(x, 0, options, None, rng)


CHECKS = [
    check_elements,
    check_unique,
    check_padded,
    check_batches,
    check_group_by,
    check_reduce,
    check_groups,
    check_keys,
    check_index_of,
    check_index,
    check_consecutive,
]


def check_case(seed, devices, most_slices=20_000, path=None):
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    shape, dim = inputs.random_shape(rng, most_slices, 6 * most_slices)
    dtype, pattern, layout = pick(support.DTYPES), pick(inputs.PATTERNS), pick(inputs.LAYOUTS)
    base = inputs.tensor(rng, dtype, shape, dim, pattern, pick([0, 0, 0.002, 0.3]))
    options = {"sorted": pick([True, True, False]), "equal_nan": pick([False, True])}
    path, scale, check = path or pick(support.PATHS), pick(support.SCALES), pick(CHECKS)
    if check is check_elements and rng.random() < 0.8:
        path = "auto"  # A forced strategy skips the shortcuts.
    expected = oracle.grouping(inputs.laid_out(base, layout, dim), dim, *options.values())
    for device in devices:
        x = inputs.laid_out(base.to(device), layout, dim)
        before = oracle.bits(x).clone()
        try:
            with support.forced(device, path, scale):
                check_unique_all(x, dim, options, expected, rng)
                check(x, dim, options, expected, rng)
            assert torch.equal(oracle.bits(x), before), "the input was written"
        except Exception as error:
            case = (seed, device, shape, dim, dtype, pattern, layout, options, path, scale)
            raise AssertionError(f"case {case}, {check.__name__}: {error}") from error


def _failure(arguments):
    *case, settings = arguments
    try:
        with tuned("cuda", **settings):
            check_case(*case)
    except AssertionError as error:
        return str(error)[:600]
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0, help="the first case's seed")
    parser.add_argument("--slices", type=int, default=20_000, help="the most slices in a case")
    parser.add_argument("--set", nargs="+", default=[], help="name=value from csrc/cuda/tuning.h")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"][: 1 + support.HAS_CUDA])
    arguments = parser.parse_args()
    settings = {name: int(value) for name, value in (pair.split("=") for pair in arguments.set)}
    seeds = range(arguments.seed, arguments.seed + arguments.cases)
    cases = [(seed, arguments.devices, arguments.slices, settings) for seed in seeds]
    if arguments.workers == 1:
        outcomes = map(_failure, cases)
    else:
        pool = multiprocessing.get_context("spawn").Pool(
            arguments.workers, torch.set_num_threads, [2]
        )
        outcomes = pool.imap_unordered(_failure, cases, 8)
    failed = 0
    for failure in filter(None, outcomes):
        print(failure, flush=True)
        failed += 1
    print(f"{arguments.cases - failed} passed, {failed} failed")
    raise SystemExit(failed > 0)


if __name__ == "__main__":
    main()
