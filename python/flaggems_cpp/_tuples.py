"""Tuples of tensors as keys. They are packed into one matrix, whose rows sort as they do."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ._checks import check_slice_count, check_tensor, checked_dim
from ._copies import flattened
from ._dtypes import take
from ._native import ops

_pack = ops._pack.default
_unpack = ops._unpack.default


def check_parts(name: str, parts: Sequence[Tensor]) -> None:
    if not parts:
        raise ValueError(f"{name} must have a part, but is an empty tuple")
    for k, part in enumerate(parts):
        check_tensor(f"{name}[{k}]", part)
        if part.device != parts[0].device:
            raise ValueError(
                f"the parts of {name} must be on one device, but {name}[0] is on "
                f"{parts[0].device} and {name}[{k}] on {part.device}"
            )


def check_equally_many(name: str, shapes: Sequence[Sequence[int]]) -> None:
    """Each shape is that of a part's dims which number its slices."""
    for k, shape in enumerate(shapes):
        if tuple(shape) != tuple(shapes[0]):
            first, own = (" x ".join(map(str, sizes)) or "1" for sizes in (shapes[0], shape))
            raise ValueError(
                f"the parts of {name} must have equally many slices, but {name}[0] has {first} and "
                f"{name}[{k}] has {own}"
            )


def matrices(parts: Sequence[Tensor], leading: int = 1) -> list[Tensor]:
    """With a row for each entry of the leading dims, which the parts share."""
    count = math.prod(parts[0].shape[:leading])
    check_slice_count(count)
    return [part.detach().reshape(count, math.prod(part.shape[leading:])) for part in parts]


def packed(parts: Sequence[Tensor], leading: int = 1) -> Tensor:
    """A row of keys for each entry of the leading dims."""
    keys: Tensor = _pack(matrices(parts, leading))
    return keys if leading == 1 else keys.view(*parts[0].shape[:leading], keys.size(1))


def unpacked(keys: Tensor, likes: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The parts that `packed` took. `likes` are such parts with any number of slices."""
    rows = [like.new_empty(0, math.prod(like.shape[1:])) for like in likes]
    parts = _unpack(keys.reshape(math.prod(keys.shape[:-1]), keys.size(-1)), rows)
    return tuple(
        part.view((*keys.shape[:-1], *like.shape[1:]))
        for part, like in zip(parts, likes, strict=True)
    )


class Parts:
    """A checked tuple, with the slices of each part along a dim that is past the batch dims."""

    def __init__(
        self, name: str, parts: tuple[Tensor, ...], dim: int | None, batch_dims: int = 0
    ) -> None:
        check_parts(name, parts)
        dim = checked_dim(dim)
        self.batch_dims = batch_dims
        if dim is None:
            shapes = [tuple(part.shape) for part in parts]
            check_slice_count(parts[0].numel())  # Before they are copied.
            parts = tuple(flattened(part.unsqueeze(-1), batch_dims) for part in parts)
            self.dims = [batch_dims] * len(parts)
        else:
            shapes = [(*part.shape[:batch_dims], part.size(dim)) for part in parts]
            self.dims = [dim % part.dim() for part in parts]
        if min(self.dims) < batch_dims:
            raise ValueError(f"dim {dim} must lie past the {batch_dims} batch dims of every part")
        check_equally_many(name, shapes)
        self.tensors = parts
        self.shape = shapes[0]  # That of an inverse.

    def in_front(self) -> list[Tensor]:
        pairs = zip(self.tensors, self.dims, strict=True)
        return [
            part if dim == self.batch_dims else part.movedim(dim, self.batch_dims)
            for part, dim in pairs
        ]

    def keys(self) -> Tensor:
        return packed(self.in_front(), self.batch_dims + 1)

    def pick(self, indices: Tensor) -> tuple[Tensor, ...]:
        """Some slices of each part. With batch dims, each batch has its own indices."""
        if self.batch_dims == 0:
            pairs = zip(self.tensors, self.dims, strict=True)
            return tuple(take(part, dim, indices).contiguous() for part, dim in pairs)
        batches = torch.arange(math.prod(indices.shape[:-1]), device=indices.device)
        slices = self.tensors[0].size(self.dims[0])
        flat = (indices + slices * batches.view(*indices.shape[:-1], 1)).flatten()
        return tuple(
            take(part.flatten(0, self.batch_dims), 0, flat)
            .unflatten(0, indices.shape)
            .movedim(self.batch_dims, dim)
            .contiguous()
            for part, dim in zip(self.in_front(), self.dims, strict=True)
        )
