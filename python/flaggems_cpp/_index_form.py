"""The form of an Index's slices, and the way between those and the keys that it keeps."""

import math
from typing import Any

import torch
from torch import Tensor

from ._checks import Keys, check_slice_count, check_tensor
from ._copies import flattened
from ._dtypes import take
from ._exact import as_queries, checked_conversion
from ._tuples import check_equally_many, check_parts, packed, unpacked


class Form:
    """The dtypes and slice shapes of a tensor or a tuple, whose slices lie along dim 0."""

    def __init__(self, slices: Keys) -> None:
        self._is_tuple = isinstance(slices, tuple)
        parts = self._parts_of("slices", slices)
        if any(part.dim() == 0 for part in parts):
            raise ValueError("slices lie along dim 0, but got a 0-dim tensor")
        if (device := parts[0].device).type not in ("cpu", "cuda"):
            raise NotImplementedError(f"an Index lives on the CPU or CUDA, not on {device}")
        self._likes = [torch.empty((0, *p.shape[1:]), dtype=p.dtype, device=device) for p in parts]
        self.like = packed(self._likes) if self._is_tuple else self._likes[0]  # No keys.
        self._key_dtype = None if self._is_tuple else self.like.dtype
        self.key_dims = self.like.dim() - 1

    def __str__(self) -> str:
        text = " + ".join(f"{tuple(like.shape[1:])} and {like.dtype}" for like in self._likes)
        return f"({text})" if self._is_tuple else text

    def no_slices(self) -> Keys:
        return tuple(self._likes) if self._is_tuple else self.like

    def slices(self, keys: Tensor) -> Keys:
        return unpacked(keys, self._likes) if self._is_tuple else keys

    def queries(self, name: str, slices: Keys) -> tuple[Tensor, Tensor | None]:
        """The keys, and which of them stand for their slices exactly, if not all are sure to."""
        parts, leading = self._checked(name, slices)
        parts, usable = as_queries(parts, [like.dtype for like in self._likes], leading)
        return packed(parts, leading) if self._is_tuple else parts[0], usable

    def rows_to_add(self, slices: Keys) -> tuple[Tensor, torch.Size]:
        """The keys along one dim, and the shape of their ids."""
        parts, leading = self._checked("slices", slices)
        parts = [
            checked_conversion(self._name_of("slices", k), part.detach(), like.dtype)
            for k, (part, like) in enumerate(zip(parts, self._likes, strict=True))
        ]
        return self.as_rows(packed(parts, leading) if self._is_tuple else parts[0])

    def as_rows(self, keys: Tensor) -> tuple[Tensor, torch.Size]:
        leading = keys.dim() - self.key_dims
        if leading == 1:
            return keys, keys.shape[:1]
        self._check_shape("slices", keys, self.like)
        check_slice_count(math.prod(keys.shape[:leading]))  # Before they are copied.
        return flattened(keys.unsqueeze(0), 0, leading), keys.shape[:leading]

    @staticmethod
    def only(rows: Tensor, usable: Tensor) -> Tensor:
        return take(rows, 0, usable.flatten().nonzero().squeeze(1))

    def are_keys(self, slices: Any) -> bool:
        """The usual case, whose shape and device the operators check."""
        plain = type(slices) is Tensor and slices.dtype == self._key_dtype
        return plain and slices.layout == torch.strided and not slices.is_nested

    def _name_of(self, name: str, part: int) -> str:
        return f"{name}[{part}]" if self._is_tuple else name

    @staticmethod
    def _parts_of(name: str, slices: Keys) -> list[Tensor]:
        if isinstance(slices, tuple):
            check_parts(name, slices)
            return list(slices)
        check_tensor(name, slices)
        return [slices]

    @staticmethod
    def _check_shape(name: str, part: Tensor, like: Tensor) -> None:
        leading = part.dim() - like.dim() + 1
        if leading < 0 or part.shape[leading:] != like.shape[1:]:
            raise ValueError(
                f"{name} must end in the index's slice shape, {list(like.shape[1:])}, but got "
                f"shape {list(part.shape)}"
            )

    def _checked(self, name: str, slices: Keys) -> tuple[list[Tensor], int]:
        """The parts, and how many dims come before those of their slices."""
        parts = self._parts_of(name, slices)
        if isinstance(slices, tuple) != self._is_tuple or len(parts) != len(self._likes):
            wanted = f"a tuple of {len(self._likes)} tensors" if self._is_tuple else "one tensor"
            raise ValueError(f"{name} must be {wanted}, as the index's slices are")
        if parts[0].device != self.like.device:
            raise ValueError(
                f"{name} must be on the index's device, {self.like.device}, but got "
                f"{parts[0].device}"
            )
        shapes = []
        for k, (part, like) in enumerate(zip(parts, self._likes, strict=True)):
            self._check_shape(self._name_of(name, k), part, like)
            shapes.append(part.shape[: part.dim() - like.dim() + 1])
        check_equally_many(name, shapes)
        check_slice_count(math.prod(shapes[0]))
        return parts, len(shapes[0])
