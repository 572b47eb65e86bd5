"""Gathers parameters and reduces their gradients in buckets, behind the computation.

A bucket is two nodes of the autograd graph. Going forward, `start` sends its weights and `finish` receives them. Going
backward, `finish` sends their gradients and `start` receives those. So whatever runs between the two hides the
transfer in both passes, and gradients reach the parameters through autograd like any others.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from eaves.parallel.collectives import Pending, World
from eaves.parallel.graph.routes import Route, travel


@dataclass(eq=False)
class Use:
    """A parameter on its way to one operator."""

    forward: Route
    backward: Route | None  # None if it gets no gradient.
    regather: bool


@dataclass(eq=False)
class Bucket:
    world: World
    uses: list[Use] = field(default_factory=list)

    def gathers(self) -> bool:
        return any(use.forward.exchanges for use in self.uses)


class Shipment:
    """Tensors in flight: one message for each kind of route among them."""

    def __init__(self, world: World, cargo: Mapping[Use, tuple[Route, Tensor]]) -> None:
        kinds: dict[Any, list[Use]] = {}
        for use, (route, tensor) in cargo.items():
            kinds.setdefault((route.key, tensor.dtype), []).append(use)
        self._read_by_stream = cargo if world.stream is not None else None
        self._messages = []
        for uses in kinds.values():
            routes, tensors = zip(*(cargo[use] for use in uses))
            self._messages.append((uses, Pending(world, travel(routes, tensors), routes[0].crosses_nodes)))

    def arrive(self) -> dict[Use, Tensor]:
        return {use: tensor for uses, pending in self._messages for use, tensor in zip(uses, pending.result())}


@dataclass(eq=False)
class Flight:
    """One bucket in one step."""

    bucket: Bucket
    shipment: Shipment | None = None

    def arrive(self) -> dict[Use, Tensor]:
        shipment, self.shipment = self.shipment, None
        return {} if shipment is None else shipment.arrive()


class _Start(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, flight: Flight, *shards: Tensor) -> Tensor:
        ctx.flight = flight
        cargo = {use: (use.forward, shard) for use, shard in zip(flight.bucket.uses, shards)}
        flight.shipment = Shipment(flight.bucket.world, cargo)
        return torch.zeros((), device=shards[0].device)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        arrived = ctx.flight.arrive()
        return None, *(own_gradient(use.backward, arrived.get(use)) for use in ctx.flight.bucket.uses)


class _Finish(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, flight: Flight, token: Tensor) -> tuple[Tensor, ...]:
        ctx.flight, ctx.device = flight, token.device
        ctx.set_materialize_grads(False)
        arrived = flight.arrive()
        weights = {use: arrived[use].detach() for use in flight.bucket.uses}
        ctx.mark_non_differentiable(*(weight for use, weight in weights.items() if use.backward is None))
        return tuple(weights.values())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, Tensor]:
        bucket = ctx.flight.bucket
        cargo = {use: (use.backward, each) for use, each in zip(bucket.uses, gradients) if each is not None}
        ctx.flight.shipment = Shipment(bucket.world, cargo)
        return None, torch.zeros((), device=ctx.device)


def own_gradient(route: Route | None, gradient: Tensor | None) -> Tensor | None:
    """A slice would keep the whole weight's gradient alive for as long as the parameter's."""
    if route is None or gradient is None:
        return None
    if route.ends_with_slice and not route.exchanges:
        return gradient.clone(memory_format=torch.contiguous_format)
    return gradient.contiguous()


def start(bucket: Bucket, regatherer: Regatherer, *shards: Tensor) -> tuple[Flight, Tensor]:
    regatherer.remember(bucket, shards)
    flight = Flight(bucket)
    return flight, _Start.apply(flight, *shards)


def finish(flight: Flight, token: Tensor) -> Any:
    """The weights, in the order of the bucket's uses."""
    return _Finish.apply(flight, token)


@dataclass(frozen=True)
class _Dropped:
    """What autograd keeps in place of a view of a gathered weight."""

    use: Use
    shape: torch.Size
    stride: tuple[int, ...]
    offset: int


class Regatherer:
    """For one step: drops gathered weights after use, and gathers them again one bucket ahead of the backward pass."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._buckets: list[dict[Use, tuple[Route, Tensor]]] = []
        self._bucket_of: dict[Use, int] = {}
        self._shipments: dict[int, Shipment] = {}
        self._copies: dict[Use, Tensor] = {}
        self._in_use: Sequence[Use] = ()

    def remember(self, bucket: Bucket, shards: Sequence[Tensor]) -> None:
        cargo = {use: (use.forward, shard.detach()) for use, shard in zip(bucket.uses, shards) if use.regather}
        if cargo:
            self._bucket_of.update(dict.fromkeys(cargo, len(self._buckets)))
            self._buckets.append(cargo)

    def call(self, function: Callable[..., Any], tensors: Sequence[Any], uses: Mapping[int, Use]) -> Any:
        """Runs an operator. `uses` has the weights to drop, by their place among `tensors`."""
        # Autograd keeps the hooks, so they must not refer to the weights.
        places = {
            tensors[i].untyped_storage().data_ptr(): (use, tensors[i].storage_offset()) for i, use in uses.items()
        }

        def pack(tensor: Tensor) -> Tensor | _Dropped:
            place = places.get(tensor.untyped_storage().data_ptr())
            if place is None:
                return tensor.detach()
            return _Dropped(place[0], tensor.shape, tensor.stride(), tensor.storage_offset() - place[1])

        with torch.autograd.graph.saved_tensors_hooks(pack, self._unpack):
            results = function(*tensors)
        # Not left to the first unpacking: with uneven shards, ranks may save different things.
        needed = list(uses.values())
        for result in [results] if isinstance(results, Tensor) else results:
            if result.grad_fn is not None:
                result.grad_fn.register_prehook(lambda _: self._prepare(needed))
        return results

    def _unpack(self, saved: Tensor | _Dropped) -> Tensor:
        if isinstance(saved, Tensor):
            return saved
        weight = self._copies[saved.use]
        return weight.as_strided(saved.shape, saved.stride, weight.storage_offset() + saved.offset)

    def _prepare(self, uses: Sequence[Use]) -> None:
        if uses is self._in_use:
            return
        if not self._in_use:
            torch.autograd.Variable._execution_engine.queue_callback(self._clear)
        for done in self._in_use:
            del self._copies[done]
        self._in_use = uses
        for use in reversed(uses):
            if use not in self._copies:
                index = self._bucket_of[use]
                for ahead in range(index, max(index - 2, -1), -1):
                    if ahead not in self._shipments:
                        self._shipments[ahead] = Shipment(self._world, self._buckets[ahead])
                self._copies.update(self._shipments.pop(index).arrive())

    def _clear(self) -> None:
        for shipment in self._shipments.values():
            shipment.arrive()
        self._shipments, self._copies, self._in_use = {}, {}, ()
