"""The switch that routes PyTorch's own operators to this package."""

from collections.abc import Iterable
from contextlib import ContextDecorator
from typing import TypedDict

import torch

from ._compiled_isin import keep_isin_whole
from ._native import BUILD, TORCH_VERSION, library

Devices = Iterable[str | torch.device] | str | torch.device | None
Operators = Iterable[str] | str | None

_BACKENDS = tuple(library.override_states())


class Info(TypedDict):
    version: str
    torch_version: str
    cuda_version: str | None
    backends: list[str]
    architectures: list[str]
    enabled: list[str]
    live: bool
    shadowed: list[str]
    calls_served: int
    calls: dict[str, dict[str, int]]
    unusable: dict[str, str]


def enable(devices: Devices = None, *, operators: Operators = None) -> None:
    """Serve torch's unique family, `isin` and sums over repeated indices, in the whole process.

    `devices` names exactly the device types to serve; the default is every built back end.
    `operators` likewise picks among "unique_dim", "unique", "unique_consecutive", "isin",
    "coalesce", "index_put" and "embedding_backward". If another library has registered its kernels
    over ours, this puts ours back on top.

    >>> enable()
    >>> torch.unique(torch.tensor([[4.0], [float("nan")], [4.0]]), dim=0).tolist()
    [[4.0], [nan]]
    >>> disable()
    """
    if isinstance(devices, str | torch.device):
        devices = [devices]
    if isinstance(operators, str):
        operators = [operators]
    library.select(
        [str(device).partition(":")[0] for device in (_BACKENDS if devices is None else devices)],
        library.operator_names() if operators is None else list(map(str, operators)),
    )
    if "isin" in library.selection()[1]:
        keep_isin_whole()


def disable() -> None:
    """Hand the operators back to the kernels that were there before `enable()`.

    >>> disable()
    >>> is_enabled()
    False
    """
    library.select([], [])


def is_enabled() -> bool:
    """Whether the override is switched on for any device. `info()` says whether it takes effect.

    >>> is_enabled()
    False
    """
    return bool(library.selection()[0])


class _Enabled(ContextDecorator):
    """A generator would have a gap after its `yield`, in which Ctrl-C leaves the override on."""

    def __init__(self, devices: Devices, operators: Operators) -> None:
        self._devices, self._operators = devices, operators
        self._earlier: list[tuple[list[str], list[str]]] = []

    def __enter__(self) -> None:
        before = library.selection()
        try:
            enable(self._devices, operators=self._operators)
            self._earlier.append(before)
        except BaseException:
            library.select(*before)
            raise

    def __exit__(self, *exception: object) -> None:
        library.select(*self._earlier.pop())


def enabled(devices: Devices = None, *, operators: Operators = None) -> _Enabled:
    """`enable()` for the length of a block. It nests, and restores the earlier state.

    >>> with enabled():
    ...     is_enabled()
    True
    """
    return _Enabled(devices, operators)


def info() -> Info:
    """Facts about the build and the override.

    `enabled` lists the devices that are switched on, and `shadowed` those of them on which another
    library has since registered a kernel over ours. `live` is true if there are some of the first
    and none of the second. `calls_served` counts the calls that the override has answered, and
    `calls` has for each operator those "served" and those "passed_on" while it was switched on.
    `unusable` maps each GPU that it met and that this build cannot run on to the reason.

    >>> with enabled(["cpu"]):
    ...     info()["enabled"], info()["live"]
    (['cpu'], True)
    """
    states = library.override_states()
    on = [device for device, (switched_on, *_) in states.items() if switched_on]
    shadowed = [device for device in on if not states[device][1]]
    calls = {
        name: {"served": served, "passed_on": passed_on}
        for name, (served, passed_on) in library.call_counts()
    }
    return Info(
        version=BUILD["version"],
        torch_version=TORCH_VERSION,
        cuda_version=BUILD["cuda"] or None,
        backends=list(_BACKENDS),
        architectures=[name for name in BUILD["architectures"].split(";") if name],
        enabled=on,
        live=bool(on) and not shadowed,
        shadowed=shadowed,
        calls_served=sum(own["served"] for own in calls.values()),
        calls=calls,
        unusable={gpu: why for *_, reasons in states.values() for gpu, why in reasons.items()},
    )
