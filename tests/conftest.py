"""Fixtures and options for the whole suite."""

import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import HAS_CUDA

import flaggems_cpp
from flaggems_cpp._tuning import tuned

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--huge", action="store_true", help="run the tests that need an 80 GB GPU")
    parser.addoption("--vector-bytes", type=int, choices=[16, 32, 64], help="the widest on the CPU")


def pytest_sessionstart():
    """A run that is meant for a test library must not pass on the ordinary one."""
    if folder := os.environ.get("FLAGGEMS_CPP_EXPECT_LIBRARY"):
        assert f"/{folder}/libflaggems_cpp_backends.so" in Path("/proc/self/maps").read_text()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not HAS_CUDA:
        pytest.skip("needs a GPU and the CUDA back end")
    if item.get_closest_marker("huge") and not item.config.getoption("--huge"):
        pytest.skip("needs --huge")


@pytest.fixture(autouse=True, scope="session")
def _vectors(request):
    widest = request.config.getoption("--vector-bytes")
    with tuned("cpu", **({"vector_bytes": widest} if widest else {})):
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _isolated():
    torch.manual_seed(0)
    yield
    flaggems_cpp.disable()
