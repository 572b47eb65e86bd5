"""Runs a call as several micro-batches, forward and backward, and keeps the gradients until they are asked for."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from eaves.parallel import PlanError
from eaves.parallel.attached.batches import Call, is_loss
from eaves.parallel.attached.tensors import local_of

if TYPE_CHECKING:
    from eaves.parallel.attached.engine import Engine

Forward = Callable[..., Any]


@dataclass(frozen=True)
class Part:
    start: int
    samples: int
    counts: bool = True  # False if it only fills a turn, so that the ranks keep in step.


class _Deferred(torch.autograd.Function):
    """A loss whose gradients exist already, but for a factor."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, factor: Tensor, gradients: list[Tensor | None], *_: Tensor) -> Tensor:
        ctx.factor, ctx.gradients = factor, gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        if gradients is None:
            raise PlanError("with micro-batches, backward can be called only once for each call of the module")
        for each in gradients:
            if each is not None:
                local_of(each).mul_(local_of(gradient) * ctx.factor)
        return None, None, None, *gradients


def only_loss(outputs: Any) -> Any:
    """The rest of a micro-batch's results would take the memory that micro-batches are to save."""
    leaves, spec = pytree.tree_flatten(outputs)
    if not any(map(is_loss, leaves)):
        raise PlanError("under a plan with micro-batches, a call that is to be trained must return its loss")
    first = next(index for index, leaf in enumerate(leaves) if is_loss(leaf))
    return pytree.tree_unflatten([leaf if index == first else None for index, leaf in enumerate(leaves)], spec)


class Accumulation:
    """One call's micro-batches. Each one's loss weighs as much as what it is the mean of."""

    def __init__(self, engine: Engine, forward: Forward, call: Call) -> None:
        self.engine, self.forward, self.call = engine, forward, call
        self.parts = self._cut()
        self.outputs: Any = None
        device = engine.grid.world.device
        # The losses' weighted sum, the sum of the weights, and the unit in which the backward passes took them.
        self.sums = torch.zeros(3, dtype=torch.float64, device=device)
        self.autocast = device.type, torch.get_autocast_dtype(device.type), torch.is_autocast_enabled(device.type)
        if torch.float16 in (self.autocast[2] and self.autocast[1], engine.options.mixed_precision):
            raise PlanError("micro-batches run backward before a GradScaler can scale the loss, so use bf16, not fp16")

    def _cut(self) -> list[Part]:
        """A pipeline needs equal micro-batches, and equally many on each replica."""
        runtime, data = self.engine.runtime, self.engine.grid.data
        local = self.engine.options.local_batch
        sizes = self.engine.everyones_samples(self.call.samples) if local else [self.call.samples]
        most = min(runtime.micro_batch, -(-sum(sizes) // (data.size * runtime.pp)))
        size = max(each for each in range(1, most + 1) if math.gcd(*sizes) % each == 0)
        starts = range(0, self.call.samples, size)
        own = starts if local else starts[data.index :: data.size]
        turns = max(sizes) // size if local else -(-len(starts) // data.size)
        turns = -(-turns // runtime.pp) * runtime.pp if runtime.interleave > 1 else max(turns, runtime.pp)
        return [Part(own[turn], size) if turn < len(own) else Part(0, size, counts=False) for turn in range(turns)]

    def run_part(self, turn: int, stage: int = 0) -> Any:
        part = self.parts[turn]
        with torch.autocast(*self.autocast):
            return self.engine.run(self.forward, self.call, part.start, part.samples, part.counts, (turn, stage))

    def weighed(self, outputs: Any) -> Tensor:
        """What to call backward on."""
        outputs, count = only_loss(outputs), self.engine.totals.count
        if self.engine.provenance is not None:
            count = self.engine.provenance.count_of(next(filter(is_loss, pytree.tree_leaves(outputs))), count)
        self.outputs = pytree.tree_map_only(Tensor, lambda each: each.new_zeros(()), outputs)
        (loss,) = (each for each in pytree.tree_leaves(self.engine.results.finish(outputs, None, 1)) if is_loss(each))
        if count is None:  # It is a sum.
            self.sums += torch.stack([loss.detach().double(), *self.sums.new_zeros(2)])
            self.sums[1:] = 1
            return loss  # type: ignore[no-any-return]
        unit = torch.where(self.sums[2] > 0, self.sums[2], count)
        weighted = torch.where(count > 0, loss.double(), 0) * count
        self.sums = torch.stack([self.sums[0] + weighted.detach(), self.sums[1] + count, unit])
        return weighted / torch.where(unit > 0, unit, 1)

    @contextlib.contextmanager
    def apart(self, gradients: list[Tensor | None]) -> Iterator[None]:
        """Fills `gradients` with those made inside, and leaves the parameters with those that they had."""
        weights = self.engine.parameters
        before = [each.grad for each in weights]
        for each in weights:
            each.grad = None
        try:
            with torch.autocast(self.autocast[0], enabled=False):
                yield
            gradients += [each.grad for each in weights]
        finally:
            for each, gradient in zip(weights, before):
                each.grad = gradient

    def run_in_turn(self) -> None:
        for turn in range(len(self.parts)):
            self.engine.weights.set_last(turn == len(self.parts) - 1)
            self.weighed(self.run_part(turn)).backward()

    def result(self, gradients: list[Tensor | None]) -> Any:
        total, count, unit = self.sums
        factor = unit / torch.where(count > 0, count, 1)

        def loss_like(stand_in: Tensor) -> Any:
            # A stage whose weights are all frozen still has a loss to call backward on.
            loss = (total / count).to(stand_in.dtype).requires_grad_()
            return _Deferred.apply(loss, factor, gradients, *self.engine.parameters)

        return pytree.tree_map_only(Tensor, loss_like, self.outputs)
