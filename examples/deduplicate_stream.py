"""Keeps the first copy of each record in a stream, with a checkpoint and a restart halfway."""

import tempfile
from pathlib import Path

import torch
from torch import Tensor

import flaggems_cpp

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
batches = [torch.randint(40, (5_000, 3), device=device) for _ in range(20)]


def unseen(index: flaggems_cpp.Index, batch: Tensor) -> Tensor:
    """The records that no earlier batch had, once each."""
    known = len(index)
    ids = index.add(batch)
    return flaggems_cpp.unique(batch[ids >= known], sorted=False, dim=0)


with tempfile.TemporaryDirectory() as folder:
    checkpoint = Path(folder) / "seen.pt"
    index = flaggems_cpp.Index(batches[0][:0])
    kept = [unseen(index, batch) for batch in batches[:10]]
    torch.save(index.state_dict(), checkpoint)
    del index

    index = flaggems_cpp.Index.from_state_dict(torch.load(checkpoint, map_location=device))
    kept += [unseen(index, batch) for batch in batches[10:]]

assert torch.equal(torch.cat(kept), flaggems_cpp.unique(torch.cat(batches), sorted=False, dim=0))
print(f"{len(batches)} batches -> {len(index)} distinct records")
