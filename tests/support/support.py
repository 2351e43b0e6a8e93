"""What many tests share: dtypes, ways to force each code path, and fresh interpreters."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import torch

import flaggems_cpp
from flaggems_cpp._tuning import STRATEGIES, tuned

ROOT = Path(__file__).parents[2]
HAS_CUDA = "cuda" in flaggems_cpp.info()["backends"] and torch.cuda.is_available()

INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
OPERATOR_DTYPES = [torch.bool, *INTEGERS, *FLOATS]
EXTRA_DTYPES = [torch.complex64, torch.complex128, torch.float8_e4m3fn, torch.float8_e5m2]
DTYPES = OPERATOR_DTYPES + EXTRA_DTYPES
ISIN_DTYPES = [*INTEGERS[:5], *FLOATS]

unique_dim = torch.ops.flaggems_cpp.unique_dim

_SHARED = {
    "auto": {},
    "bitmap": {"strategy": "bitmap", "bitmap_bits": 20},
    "packed": {"strategy": "packed"},
    "cascade": {"strategy": "cascade"},
    "hash": {"strategy": "hash"},
    "hash_collides": {"strategy": "hash", "hash_mask": -1 << 58},
    "hash_overflows": {"strategy": "hash", "hash_probes": 1},
    "census": {"hash_min_slices": 1, "hash_min_bytes": 0},
    "lean": {"strategy": "lean"},
    "fitted": {"fit_min_slices": 0, "fit_length": 1 << 40, "hash_slice_bytes": 0},
    "fitted_badly": {
        "fit_min_slices": 0,
        "fit_length": 1 << 40,
        "fit_samples": 4,
        "fit_columns": 150,
    },
}
# Each is applied on top of a path, and takes small inputs down the routes of large ones.
_SMALL = {"one_block_slices": 0, "few_slices": 40, "spare_output_bytes": 0, "window_min_slices": 0}
_SMALL |= {"all_pairs_elements": 100}
_LARGE = {"small_slices": 0, "few_slices": 0, "guess_min_slices": 1, "long_slice_bytes": 12}
_LARGE |= {"window_min_slices": 0, "window_block_slices": 0, "window_slots": 8, "few_tests": 2}
_LARGE |= {"large_table_slices": 0, "scattered_min_slices": 0, "scattered_percent": 2}
_LARGE |= {"scattered_mark_bits": 9, "scattered_tally_bits": 7, "surveyed_tests": 0}
_MANY = {"few_nodes": 0, "binned_tests": 0}
_FEW_PACKS = {"launch_packs": 1000}
_SMALL_BUCKETS = {"bucket_capacity": 256, "slab_samples": 256}
_PART_STAGED = {"equal_columns_percent": 0, "staging_bytes": 160}
_SCALES = {
    "cpu": [
        {"task_work": 8},
        {"task_work": 200, "vector_bytes": 16},
        {"task_work": 1000, "dictionary_levels": 0},
        {"task_work": 8, "dictionary_levels": 0, "vector_bytes": 32},
        {"task_work": 200, "dictionary_levels": 4},
        {"task_work": 1000, "vector_bytes": 16},
    ],
    "cuda": [
        _SMALL,
        _SMALL | _SMALL_BUCKETS | {"small_slices": 1200, "blind_sample": 1, "staging_bytes": 1024},
        _LARGE | {"small_slices": 40, "guess_slices": 8, "equal_columns_percent": 0},
        _LARGE | _SMALL_BUCKETS | {"shared_bytes": 64 << 10, "blind_sample": 1} | _MANY,
        _LARGE
        | {"large_tile_keys": 0, "large_bucket_keys": 0, "large_radix_items": 0}
        | _FEW_PACKS,
        _LARGE | _SMALL_BUCKETS | {"one_pass_keys": 0} | _PART_STAGED | _MANY,
    ],
}
PATHS = list(_SHARED)
SCALES = range(7)  # The first changes nothing.


def _emulated():
    """True if the CUDA kernels serve CPU tensors; see tests/emulator."""
    try:
        with tuned("cpu", small_slices=0):
            return True
    except ValueError:
        return False


EMULATED = _emulated()


def on_gpu(device):
    """True if the CUDA kernels serve this device."""
    return EMULATED or device == "cuda"


def past_the_small_sort(device):
    return tuned(device, **({"small_slices": 0} if on_gpu(device) else {}))


@contextmanager
def forced(device, path, scale=0):
    settings = [{}, *_SCALES["cuda" if on_gpu(device) else device]][scale]
    with tuned(device, **_SHARED[path], **settings):
        yield


def strategies_used(call):
    """The strategies that a call announces to the profiler."""
    with torch.autograd.profiler.profile() as profile:
        call()
    names = [event.name.removeprefix("flaggems_cpp::") for event in profile.function_events]
    return [name for name in names if name in (*STRATEGIES, "device_steered")]


def run_python(*arguments, check=True, **environment):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_script(source, **options):
    return run_python("-c", textwrap.dedent(source), **options)


def torchrun(ranks, *arguments):
    """Starts real processes that talk over the loopback interface."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    interfaces = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return run_python(*launcher, f"--nproc-per-node={ranks}", *arguments, **interfaces)
