"""Outputs show nothing of memory that was used before, and impossible sizes are refused at once."""

import io

import pytest
import torch
from support import run_script
from torch.utils._pytree import tree_leaves

import flaggems_cpp as fg
from flaggems_cpp._native import library


def every_output(x):
    with fg.enabled():
        overridden = [x.unique(True, True, True, dim) for dim in (None, 0)]
        overridden.append(x.unique_consecutive(True, True, 0))
    groups = fg.group_by(x)
    sparse = fg.GroupBy.from_ids(groups.inverse_indices * 3 - 1, 40)
    return tree_leaves(
        [
            overridden,
            [fg.unique_all(x, dim, sorted=sort) for dim in (None, 0, 1) for sort in (False, True)],
            [fg.unique_padded(x, 50, 0), fg.unique_padded(x, 3, batch_dims=1)],
            [groups, groups.reduce(x, "sum"), fg.union(x, x), fg.difference(x, x[:1])],
            [fg.index_of(x, x), fg.Index(x).state_dict()["values"], fg.join(x, x[:1])],
            [sparse, sparse.topk(x[:, 0], 9), sparse.sort_by(x[:, 0]).ranks, sparse.cumsum(x)],
            [sparse.reduce(x, name) for name in ("median", "argmax", "first")],
            [fg.unique_all((x, x[:, 0]), 0), fg.Index((x, x)).values],
        ]
    )


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.int64, torch.float32], ids=str)
@pytest.mark.parametrize("slices", [40, 20_000, 300_000])
def test_a_saved_output_holds_no_byte_of_a_freed_tensor(device, dtype, slices):
    x = torch.randint(1, 4, (slices, 2), device=device).to(dtype)
    sizes = [*(1 << shift for shift in range(6, 25)), *(slices << shift for shift in range(1, 6))]
    secrets = [torch.full((size,), 0x5A, dtype=torch.uint8, device=device) for size in sizes * 8]
    del secrets
    for output in every_output(x):
        assert output.untyped_storage().nbytes() == output.nbytes
        file = io.BytesIO()
        torch.save(output, file)
        # The file's own padding is a run of these bytes too, of less than its alignment.
        assert b"\x5a" * 72 not in file.getvalue()


@pytest.mark.cuda
@pytest.mark.parametrize("distinct", [3, 40_000, 100_000])
@pytest.mark.parametrize("width", [1, 3, 60])
def test_an_output_keeps_little_unused_memory_alive(distinct, width):
    x = (torch.arange(100_000, device="cuda") % distinct * 977)[:, None].repeat(1, width)
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    values = fg.unique(x, dim=0)
    held = torch.cuda.memory_stats()["requested_bytes.all.current"] - before
    assert held <= values.nbytes + max(1 << 20, values.nbytes // 4)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: fg.Index(x),
        lambda x: fg.Index(x[:0]).add(x),
        lambda x: fg.Index.from_state_dict(
            {"format": 1, "values": x, "size": 2, "equal_nan": False}
        ),
        lambda x: fg.unique(x, dim=0),
        lambda x: fg.unique_padded(x, 2, 0),
        lambda x: fg.unique_padded(x[None], 2, 1, batch_dims=1),
        lambda x: fg.group_by(x),
        lambda x: fg.group_by(x[:, 0]).reduce(x, "sum"),
        lambda x: fg.group_by(x[:, 0]).reduce(x, "sum", dtype=torch.float64),
        lambda x: fg.group_by(x[:, 0]).reduce(x[:, :1].to(torch.float8_e5m2).expand_as(x), "sum"),
        lambda x: fg.union(x, x),
        lambda x: fg.intersection(x, x),
        lambda x: fg.difference(x, x),
    ],
)
def test_slices_that_no_memory_can_hold_are_refused(call):
    with pytest.raises(torch.OutOfMemoryError):
        call(torch.arange(2.0).view(2, 1).expand(2, 2**40))


def test_an_expanded_pair_is_merged_once(device):
    pairs = torch.tensor([[0], [2]], device=device).expand(2, 2**50)
    assert fg.merge_groups(pairs, 3).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 5000, "a/b/memory.swap.max": 0}),
        ("0::/", {"memory.max": 5000, "memory.swap.max": 0}),
        ("0::/seen/from/the/host", {"memory.max": 5000, "memory.swap.max": 0}),
        (
            "5:cpu:/x\n4:memory:/a\n0::/",
            {"memory/a/memory.limit_in_bytes": 5000, "memory/memory.memsw.limit_in_bytes": 5000},
        ),
    ],
)
def test_the_limit_is_that_of_the_tightest_control_group(tmp_path, line, files):
    assert library.host_memory(str(tmp_path)) >= library.host_memory() > 5000
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": line, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert library.host_memory(str(tmp_path)) == 5000


def test_an_output_just_past_the_limit_is_refused():
    size = int(library.host_memory()) + 1
    with pytest.raises(torch.OutOfMemoryError, match="this process may use"):
        fg.unique(torch.zeros(1, 1, dtype=torch.uint8).expand(1, size), dim=0)


@pytest.mark.huge
@pytest.mark.cuda
@pytest.mark.parametrize("cached", [True, False])
def test_the_first_call_on_a_full_gpu(cached):
    """All memory is torch's: in its cache, or in use but for what a small call needs."""
    run_script(f"""
        import contextlib, torch, flaggems_cpp
        x = torch.ones(4, 2, device="cuda")
        assert x.unique(dim=0).tolist() == [[1, 1]]
        held = []
        for shift in range(36, 20, -1):
            with contextlib.suppress(torch.OutOfMemoryError):
                while True:
                    held.append(torch.empty(1 << shift, dtype=torch.uint8, device="cuda"))
        if {cached}:
            del held
        else:
            # What is left over may or may not hold the kernels.
            with contextlib.suppress(torch.OutOfMemoryError):
                flaggems_cpp.unique(x, dim=0)
        flaggems_cpp.enable()
        assert x.unique(dim=0).tolist() == [[1, 1]]
        assert flaggems_cpp.info()["calls_served"] >= {cached}
        held = None
        assert flaggems_cpp.unique(x, dim=0).tolist() == [[1, 1]]
    """)
