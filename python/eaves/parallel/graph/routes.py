"""Carries out a plan's moves on local tensors. Tensors whose collectives are the same can travel in one message."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from eaves.parallel import PlanError
from eaves.parallel.collectives import Job
from eaves.parallel.mesh import Mesh
from eaves.parallel.plan import LOCAL_MOVES, Move, Placements, Shape, axes_with, sharded_dim

LocalMove = Callable[[Tensor], Tensor]


def _resized(shape: Sequence[int], dim: int, length: int) -> Shape:
    return (*shape[:dim], length, *shape[dim + 1 :])


def _padded(tensor: Tensor, shape: Shape, dim: int, start: int = 0) -> Tensor:
    """Zeros, with `tensor` from `start` along `dim`."""
    if tensor.shape == shape:
        return tensor
    whole = tensor.new_zeros(shape)
    whole.narrow(dim, start, tensor.shape[dim]).copy_(tensor)
    return whole


def _local_move(mesh: Mesh, move: Move, before: Shape, after: Shape) -> LocalMove:
    if move.kind == "keep_one":
        return (lambda tensor: tensor) if mesh.index(move.axes) == 0 else torch.zeros_like
    if move.kind == "pad":
        dim = int(move.source[1:])
        return functools.partial(_padded, shape=after, dim=dim, start=mesh.span(after[dim], move.axes)[0])
    dim = int(move.target[1:])
    start, length = mesh.span(before[dim], move.axes)
    return lambda tensor: tensor.narrow(dim, start, length)


class Exchange:
    """One tensor's part in one collective: how it is cut into equal pieces, and how the pieces are joined again."""

    def __init__(
        self, mesh: Mesh, move: Move, before: Shape, after: Shape, preparation: list[LocalMove], background: bool
    ) -> None:
        self.kind = move.kind
        self.key = move.kind, move.axes, move.hierarchical
        self.group = mesh.group(move.axes, move.hierarchical, background)
        self._preparation = preparation
        self._after = after
        self._cut, self._joined = sharded_dim(move.target), sharded_dim(move.source)
        self._piece = before
        if self._cut is not None:
            self._cuts = mesh.pieces(before[self._cut], move.axes)
            self._piece = _resized(self._piece, self._cut, max(self._cuts))
        if self._joined is not None:
            self._joins = mesh.pieces(after[self._joined], move.axes)
            self._piece = _resized(self._piece, self._joined, max(self._joins))
        self.elements = math.prod(self._piece)
        self.rows = () if self._cut is None else (self.group.members,)

    def pack(self, tensor: Tensor) -> Tensor:
        """One piece, or one for each member. A view where it can be."""
        for prepare in self._preparation:
            tensor = prepare(tensor)
        if self._joined is not None:
            tensor = _padded(tensor, _resized(tensor.shape, self._joined, self._piece[self._joined]), self._joined)
        if self._cut is None:
            return tensor
        if min(self._cuts) == max(self._cuts):
            return torch.unflatten(tensor, self._cut, (len(self._cuts), -1)).movedim(self._cut, 0)
        return torch.stack([_padded(each, self._piece, self._cut) for each in tensor.split(self._cuts, self._cut)])

    def unpack(self, received: Tensor) -> Tensor:
        pieces = received.view((*received.shape[:-1], *self._piece))
        if self._cut is not None:
            pieces = pieces.narrow(self._cut - len(self._piece), 0, self._after[self._cut])
        if self._joined is None:
            return pieces.contiguous()
        if min(self._joins) == max(self._joins):
            return pieces.movedim(0, self._joined).contiguous().view(self._after)
        dim = self._joined
        return torch.cat([piece.narrow(dim, 0, length) for piece, length in zip(pieces, self._joins)], dim)


class Route:
    """A list of moves, worked out for this rank and one shape."""

    def __init__(
        self,
        mesh: Mesh,
        moves: Sequence[Move],
        shape: Shape,
        ends: tuple[Placements, Placements],
        background: bool = False,
    ) -> None:
        self.exchanges: list[Exchange] = []
        self._last: list[LocalMove] = []
        placements, destination = ends
        for move in moves:
            if any(placements[axis] != move.source for axis in move.axes):
                raise PlanError(f"the plan is damaged: {move.kind} from {move.source} of a tensor that is {placements}")
            before = mesh.local_shape(shape, placements)
            placements = tuple(move.target if axis in move.axes else each for axis, each in enumerate(placements))
            after = mesh.local_shape(shape, placements)
            if move.kind in LOCAL_MOVES:
                self._last.append(_local_move(mesh, move, before, after))
            else:
                self.exchanges.append(Exchange(mesh, move, before, after, self._last, background))
                self._last = []
        if placements != destination:
            raise PlanError(f"the plan is damaged: its moves leave a tensor {placements}, and not {destination}")
        self.is_empty = not moves
        self.ends_with_slice = bool(self._last) and any(move.kind == "slice" for move in moves[-len(self._last) :])
        self.key = tuple(each.key for each in self.exchanges)
        self.crosses_nodes = any(each.group.crosses_nodes for each in self.exchanges)

    def finish(self, tensor: Tensor) -> Tensor:
        """The moves after the last collective."""
        for move in self._last:
            tensor = move(tensor)
        # A view would keep all of a gathered tensor alive.
        return tensor.clone() if self.exchanges and self.ends_with_slice else tensor


def _message(exchanges: Sequence[Exchange], tensors: Sequence[Tensor]) -> Tensor:
    pieces = [exchange.pack(tensor) for exchange, tensor in zip(exchanges, tensors)]
    rows = exchanges[0].rows
    if len(pieces) == 1 and exchanges[0].kind != "all_reduce":  # Which overwrites its argument.
        return pieces[0].contiguous().view(*rows, -1)
    lengths = [exchange.elements for exchange in exchanges]
    message = pieces[0].new_empty((*rows, sum(lengths)))
    for part, piece in zip(message.split(lengths, -1), pieces):
        part.view(piece.shape).copy_(piece)
    return message


def travel(routes: Sequence[Route], tensors: Sequence[Tensor]) -> Job[list[Tensor]]:
    """The routes must have one key, and the tensors one type."""
    for exchanges in zip(*(route.exchanges for route in routes)):
        job = getattr(exchanges[0].group, exchanges[0].kind)(_message(exchanges, tensors))
        del tensors
        received = yield from job
        parts = received.split([exchange.elements for exchange in exchanges], -1)
        tensors = [exchange.unpack(part) for exchange, part in zip(exchanges, parts)]
    return [route.finish(tensor) for route, tensor in zip(routes, tensors)]


def follow(mesh: Mesh, route: Route, tensor: Tensor) -> Tensor:
    return mesh.world.run(travel([route], [tensor]))[0] if route.exchanges else route.finish(tensor)


class Reshard(torch.autograd.Function):
    """Takes a tensor along one route, and its gradient along another."""

    @staticmethod
    def forward(ctx: Any, mesh: Mesh, forward: Route, backward: Route, tensor: Tensor) -> Tensor:
        ctx.mesh, ctx.route = mesh, backward
        return follow(mesh, forward, tensor).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None, Tensor]:
        return None, None, None, follow(ctx.mesh, ctx.route, gradient)


def moves_to_whole(placements: Placements) -> tuple[list[Move], list[Move]]:
    """Forward and backward, for a tensor that every rank needs whole although the plan leaves it where it is."""
    forward: list[Move] = []
    backward: list[Move] = []
    for placement in sorted(set(placements) - {"R"}):  # Sums before gathers, while the tensor is small.
        axes = axes_with(placements, placement)
        if placement == "B":
            backward.append(Move("keep_one", axes, "R", "P"))
        elif placement == "P":
            forward.append(Move("all_reduce", axes, "P", "R"))
        else:
            forward.append(Move("all_gather", axes, placement, "R"))
            backward.append(Move("slice", axes, "R", placement))
    return forward, backward
