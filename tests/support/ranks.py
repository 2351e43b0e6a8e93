"""Run by each rank under torchrun: checks distributed.unique_all against the one-process result."""

import sys
from datetime import timedelta
from unittest import mock

import inputs
import key_oracle
import numpy as np
import oracle
import pytest
import torch
import torch.distributed as dist
from support import DTYPES

from flaggems_cpp import unique_all
from flaggems_cpp.distributed import unique_all as across_ranks

DEVICE = sys.argv[1]


def check(whole, dim, sizes, equal_nan=False, group=None):
    """Returns the number of groups that each rank got."""
    rank = dist.get_rank(group)
    shard = whole.split(sizes, dim)[rank].to(DEVICE)
    with (
        mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchanges,
        mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as gathers,
    ):
        result = across_ranks(shard, dim, group=group, equal_nan=equal_nan)
    assert (exchanges.call_count, gathers.call_count) == (5, 3)
    oracle.assert_well_formed(shard, *result)

    shares = [None] * len(sizes)
    dist.all_gather_object(shares, len(result.counts), group)
    expected = unique_all(whole, dim, equal_nan=equal_nan)
    own = expected.indices.split(shares)[rank].tolist()
    oracle.assert_picked(result.values, whole, dim, own)
    oracle.assert_longs(result.indices, own)
    oracle.assert_longs(result.counts, expected.counts.split(shares)[rank].tolist())
    oracle.assert_longs(
        result.inverse_indices, expected.inverse_indices.split(sizes)[rank].tolist()
    )
    return shares


def check_results(world):
    rng = np.random.default_rng(world)
    for case in range(3 * len(DTYPES)):
        shape, dim = inputs.random_shape(rng, 5000, 20_000)
        pattern = inputs.PATTERNS[case % len(inputs.PATTERNS)]
        whole = inputs.tensor(
            rng, DTYPES[case % len(DTYPES)], shape, dim, pattern, rng.choice([0, 0.2])
        )
        weights = rng.random(world) * (rng.random(world) < 0.7) + 1e-9
        sizes = rng.multinomial(shape[dim], weights / weights.sum()).tolist()
        check(whole, dim, sizes, equal_nan=case % 2 == 0)
    check(torch.ones(0, 2), 0, [0] * world)
    check(torch.ones(3 * world, 0), 0, [3] * world)
    for equal_nan in (False, True):
        check(torch.full((5 * world, 2), torch.nan), 0, [5] * world, equal_nan)


def check_tuples(world):
    rng, rank = np.random.default_rng(0), dist.get_rank()
    for dim, equal_nan in ((0, False), (1, True), (0, True)):
        whole = key_oracle.random_tuple(rng, 300 * world, dim, "cpu")
        shard = tuple(part.split(300, dim)[rank].to(DEVICE) for part in whole)
        result = across_ranks(shard, dim, equal_nan=equal_nan)
        keys = key_oracle.keys_of(whole, dim)
        expected = key_oracle.grouping(keys, True, equal_nan)
        oracle.assert_longs(result.inverse_indices, expected.inverse[300 * rank :][:300])
        assert key_oracle.keys_of(result.values, dim) == [keys[i] for i in result.indices.tolist()]
        assert [part.dtype for part in result.values] == [part.dtype for part in whole]


def check_balance(world):
    spread = torch.randint(10**6, (40_000, 2))
    for whole in (spread, spread[spread[:, 0].argsort()], spread[:4000].repeat(10, 1)):
        for sizes in ([40_000 // world] * (world - 1), [0] * (world - 1)):
            shares = check(whole, 0, [*sizes, 40_000 - sum(sizes)])
            assert max(shares) <= 1.5 * sum(shares) / world


def check_errors(world):
    good = torch.ones(3, 2, 2, device=DEVICE)
    odd = dist.get_rank() == world - 1
    faults = [
        ({"dim": 3}, IndexError, "out of range"),
        ({"shard": None}, TypeError, "shard must be a Tensor"),
        ({"shard": good.to_sparse()}, ValueError, "dense"),
        ({"dim": 0.0}, TypeError, "dim must be an int"),
        ({"shard": good.to("meta")}, ValueError, "shard is on meta"),
    ]
    disagreements = [
        (
            {"shard": good.double()},
            ValueError,
            "dtype: rank 0 has torch.float32, rank . has torch.float64",
        ),
        ({"shard": good[:, :1]}, ValueError, r"slice shape: rank 0 has \(2, 2\)"),
        ({"shard": good.movedim(0, 1), "dim": 1}, ValueError, "disagree on dim"),
        ({"shard": (good, good)}, ValueError, "disagree on dtype"),
        ({"equal_nan": True}, ValueError, "disagree on equal_nan"),
    ]
    for change, error, text in faults + disagreements * (world > 1):
        with pytest.raises(error, match=text):
            across_ranks(**{"shard": good} | (change if odd else {}))


def check_subgroup(world):
    members = list(range(1, world))
    group = dist.new_group(members)
    if dist.get_rank() in members:
        check(torch.randint(9, (2, 70 * len(members))), 1, [70] * len(members), group=group)
    else:
        with pytest.raises(ValueError, match="not a member"):
            across_ranks(torch.ones(1), group=group)


def main():
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo", timeout=timedelta(seconds=90))
    torch.manual_seed(0)
    world = dist.get_world_size()
    check_errors(world)
    check_results(world)
    check_tuples(world)
    check_balance(world)
    if world > 1:
        check_subgroup(world)
    dist.barrier()
    dist.destroy_process_group()
    print("rank done")


if __name__ == "__main__":
    main()
