"""The collectives behind `flaggems_cpp.distributed`: any dtype, and errors that every rank sees."""

from __future__ import annotations

import builtins
import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch import Tensor

# A rank's report has a fixed size, so that one collective carries it whatever it says.
_REPORT_BYTES = 1024
_TEXT_LIMIT = 300
_FACT_LIMIT = 150


@dataclass
class Facts:
    """What a rank tells the others about a step of its own."""

    shared: dict[str, str] = field(default_factory=dict)  # Must be the same on every rank.
    sizes: list[int] = field(default_factory=list)
    all_sizes: list[list[int]] = field(default_factory=list)  # Every rank's, afterwards.


def _shortened(text: str, limit: int = _TEXT_LIMIT) -> str:
    """Short plain ASCII, which stays different if the text was."""
    plain = text.encode("ascii", "replace").decode().replace('"', "'").replace("\\", "/")
    plain = "".join(c if c.isprintable() else " " for c in plain)
    if len(plain) <= limit:
        return plain
    return f"{plain[:limit]}... ({hashlib.sha256(text.encode()).hexdigest()[:16]})"


class Peers:
    """The ranks of a process group."""

    def __init__(self, group: dist.ProcessGroup | None, shard: object) -> None:
        if not dist.is_available() or not dist.is_initialized():
            raise RuntimeError(
                "flaggems_cpp.distributed needs a process group. Start the program with torchrun, "
                "and call torch.distributed.init_process_group() first."
            )
        self.group = group
        self.rank = dist.get_rank(group)
        if self.rank < 0:
            raise ValueError("this process is not a member of group")
        self.size = dist.get_world_size(group)
        pairs = dist.get_backend_config(group).split(",")
        self._device_types = [pair.split(":")[0] for pair in pairs]
        # Reports must meet on one device type even if the shards do not.
        self._control_device = torch.device("cpu")
        if "cpu" not in self._device_types:
            on_gpu = isinstance(shard, Tensor) and shard.is_cuda
            self._control_device = shard.device if on_gpu else torch.device("cuda")  # type: ignore[attr-defined]

    def check_device(self, shard: Tensor) -> None:
        if shard.device.type not in self._device_types:
            raise ValueError(
                f"shard is on {shard.device}, but the process group serves {self._device_types}"
            )

    def gather(self, own: Tensor) -> Tensor:
        """Every rank's small CPU vector, stacked."""
        own = own.to(self._control_device)
        gathered = own.new_empty(self.size, len(own))
        dist.all_gather(list(gathered), own, self.group)
        return gathered.cpu()

    def exchange(self, rows: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        """Sends each rank its run of rows, as bytes, since the transports lack some dtypes."""
        result = rows.new_empty(sum(received), *rows.shape[1:])
        width = math.prod(rows.shape[1:]) * rows.element_size()
        dist.all_to_all_single(
            result.view(-1).view(torch.uint8),
            rows.view(-1).view(torch.uint8),
            [count * width for count in received],
            [count * width for count in sent],
            self.group,
        )
        return result

    @contextmanager
    def agreeing(self) -> Iterator[Facts]:
        """Runs a local step. If it fails anywhere, or the shared facts differ, all ranks raise."""
        facts = Facts()
        failure = None
        try:
            yield facts
        except Exception as error:
            failure = error
        own = {
            "error": failure and [type(failure).__name__[:_TEXT_LIMIT], _shortened(str(failure))],
            "shared": {
                name: _shortened(value, _FACT_LIMIT) for name, value in facts.shared.items()
            },
            "sizes": facts.sizes,
        }
        encoded = bytearray(json.dumps(own).encode().ljust(_REPORT_BYTES))
        gathered = self.gather(torch.frombuffer(encoded, dtype=torch.uint8))
        reports = [json.loads(bytes(row)) for row in gathered.tolist()]
        if failure is not None:
            raise failure
        for rank, report in enumerate(reports):
            if report["error"]:
                name, text = report["error"]
                known = name in ("IndexError", "NotImplementedError", "TypeError", "ValueError")
                kind = getattr(builtins, name) if known else RuntimeError
                raise kind(f"rank {rank} failed with {name}: {text}")
        for rank, report in enumerate(reports):
            for name, value in report["shared"].items():
                if value != (first := reports[0]["shared"][name]):
                    raise ValueError(
                        f"the ranks disagree on {name}: rank 0 has {first}, rank {rank} has {value}"
                    )
        facts.all_sizes = [report["sizes"] for report in reports]
