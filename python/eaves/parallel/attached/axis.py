"""A group of ranks, and the differentiable exchanges between them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from eaves.parallel.collectives import FlatGroup, HierarchicalGroup
from eaves.parallel.mesh import Mesh
from eaves.parallel.plan import Axes

Move = Callable[[Tensor], Tensor]


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Move, backward: Move, tensor: Tensor) -> Tensor:
        ctx.move = backward
        result = forward(tensor)
        ctx.is_plain = not isinstance(result, DTensor)
        return result if isinstance(result, DTensor) and result is not tensor else result.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        with torch._C.DisableTorchFunction():
            if ctx.is_plain and isinstance(gradient, DTensor):  # The script added a DTensor to the loss.
                gradient = gradient.full_tensor()
            return None, None, ctx.move(gradient)


def exchange(tensor: Tensor, forward: Move, backward: Move) -> Tensor:
    """`forward(tensor)`, whose gradient goes back through `backward`."""
    result: Tensor = _Exchange.apply(forward, backward, tensor)
    return result


def unchanged(tensor: Tensor) -> Tensor:
    return tensor


def scale_gradient(tensor: Tensor, factor: float) -> Tensor:
    return (
        tensor if factor == 1 or not tensor.requires_grad else exchange(tensor, unchanged, lambda each: each * factor)
    )


def chunks(length: int, count: int) -> list[int]:
    """The lengths that DTensor cuts a dimension into. The last may be 0."""
    width = -(-length // count)
    return [max(0, min(width, length - width * index)) for index in range(count)]


def _padded(tensor: Tensor, dim: int, length: int) -> Tensor:
    if tensor.shape[dim] == length:
        return tensor
    shape = [length - size if index == dim else size for index, size in enumerate(tensor.shape)]
    return torch.cat([tensor, tensor.new_zeros(shape)], dim)


class Axis:
    """The ranks that differ from this one only along `axes`. All the job's ranks must make it together."""

    def __init__(self, mesh: Mesh, axes: Axes, hierarchical: Collection[str] = (), background: bool = False) -> None:
        self.world, self.size, self.index = mesh.world, mesh.members(axes), mesh.index(axes)
        self.groups: dict[str, FlatGroup | HierarchicalGroup] = {}
        for kind in ("all_reduce", "all_gather", "reduce_scatter") if self.size > 1 else ():
            self.groups[kind] = mesh.group(axes, kind in hierarchical, background)

    def add_up(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        row = tensor.detach().clone(memory_format=torch.contiguous_format).view(-1)
        return self.world.run(self.groups["all_reduce"].all_reduce(row)).view(tensor.shape)

    def own(self, tensor: Tensor, dim: int, lengths: Sequence[int]) -> Tensor:
        return tensor.narrow(dim, sum(lengths[: self.index]), lengths[self.index])

    def gather(self, tensor: Tensor, dim: int, lengths: Sequence[int]) -> Tensor:
        """A member whose length is 0 may pass anything that is not longer than the others'."""
        if self.size == 1:
            return tensor
        piece = _padded(tensor, dim, max(lengths)).contiguous()
        rows = self.world.run(self.groups["all_gather"].all_gather(piece.view(-1))).view(-1, *piece.shape)
        return torch.cat([row.narrow(dim, 0, length) for row, length in zip(rows, lengths)], dim)

    def add_up_own(self, tensor: Tensor, dim: int, lengths: Sequence[int]) -> Tensor:
        if self.size == 1:
            return tensor
        pieces = torch.stack([_padded(each, dim, max(lengths)) for each in tensor.split(list(lengths), dim)])
        row = self.world.run(self.groups["reduce_scatter"].reduce_scatter(pieces.view(self.size, -1)))
        return row.view(pieces.shape[1:]).narrow(dim, 0, lengths[self.index])

    def broadcast(self, tensor: Tensor) -> Tensor:
        """For members that each use `tensor` for other work, so that its gradient is the sum of theirs."""
        return tensor if self.size == 1 or not tensor.requires_grad else exchange(tensor, unchanged, self.add_up)

    def reduced(self, tensor: Tensor) -> Tensor:
        """The members' sum, for members that all do the same with it."""
        return tensor if self.size == 1 else exchange(tensor, self.add_up, unchanged)

    def summed(self, tensor: Tensor) -> Tensor:
        """The members' sum, for members that each have a share of its gradient."""
        return tensor if self.size == 1 else exchange(tensor, self.add_up, self.add_up)

    def moved(self, tensor: Tensor, forward: str, backward: str, dim: int, lengths: Sequence[int]) -> Tensor:
        """By two of the methods that take a dimension."""
        if self.size == 1:
            return tensor
        there, back = (functools.partial(getattr(self, name), dim=dim, lengths=lengths) for name in (forward, backward))
        return exchange(tensor, there, back)
