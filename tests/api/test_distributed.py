"""Unique across ranks, with real processes; ranks.py holds the checks."""

import pytest
import torch
from support import ROOT, torchrun

import flaggems_cpp


@pytest.mark.parametrize(
    ("device", "ranks"),
    [*[("cpu", ranks) for ranks in (1, 2, 3, 4)], pytest.param("cuda", 1, marks=pytest.mark.cuda)],
)
def test_ranks(device, ranks):
    assert (
        torchrun(ranks, ROOT / "tests/support/ranks.py", device).stdout.count("rank done") == ranks
    )


def test_without_a_process_group_the_error_says_how_to_start_one():
    with pytest.raises(RuntimeError, match=r"torchrun.*init_process_group"):
        flaggems_cpp.distributed.unique_all(torch.ones(2))
