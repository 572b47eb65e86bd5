"""Weights that every replica holds whole. Their gradients are summed in buckets, behind the backward pass.

A bucket is two nodes of the autograd graph, between the stored DTensors and the plain tensors that the forward pass
reads. Going backward, the inner one sends the gradients as soon as they all exist, and the outer one receives them
after everything else has run.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from eaves.parallel.attached.axis import Axis, exchange, unchanged
from eaves.parallel.attached.tensors import as_dtensor
from eaves.parallel.collectives import Pending

FEWEST_BUCKETS = 8  # One bucket would hold a small model whole, and then nothing would overlap.
SMALLEST_BUCKET_BYTES = 1 << 20
RUNS_AT_ONCE = (1 << 64) - 1  # Autograd runs the ready node with the highest sequence number.

Gradients = Sequence["Tensor | None"]


@dataclass(eq=False)
class Bucket:
    replicas: Axis
    weights: list[Any] = field(default_factory=list)
    syncs: bool = True
    unsent: dict[int, Tensor] = field(default_factory=dict)  # By the weight's place.
    flights: list[tuple[list[int], Tensor, Pending[Tensor]]] = field(default_factory=list)
    casts: list[Tensor] = field(default_factory=list)  # A step's micro-batches share them.

    def add(self, index: int, gradient: Tensor) -> None:
        own, known = gradient.to(self.weights[index].dtype), self.unsent.get(index)
        self.unsent[index] = own if known is None else known + own

    def send(self) -> None:
        if self.replicas.size == 1 or not self.unsent:
            return
        places = sorted(self.unsent)
        row = torch.cat([self.unsent.pop(index).reshape(-1) for index in places])
        group = self.replicas.groups["all_reduce"]
        self.flights.append((places, row, Pending(self.replicas.world, group.all_reduce(row), group.crosses_nodes)))

    def receive(self) -> Gradients:
        while self.flights:
            places, _, pending = self.flights.pop()
            shapes = [self.weights[index]._local_tensor.shape for index in places]
            for index, shape, piece in zip(places, shapes, pending.result().split([each.numel() for each in shapes])):
                self.add(index, piece.view(shape))
        return [
            as_dtensor(self.unsent.pop(index).contiguous(), each.device_mesh, each.placements, each.shape)
            if index in self.unsent
            else None
            for index, each in enumerate(self.weights)
        ]


class _Receive(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bucket: Bucket, *weights: Tensor) -> Tensor:
        ctx.bucket = bucket
        return torch.zeros((), device=weights[0].device)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(ctx.bucket.receive() if ctx.bucket.syncs else [None] * len(ctx.bucket.weights))


class _Send(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bucket: Bucket, dtype: torch.dtype | None, token: Tensor) -> tuple[Tensor, ...]:
        ctx.bucket, ctx.device = bucket, token.device
        ctx.set_materialize_grads(False)
        bucket.casts = bucket.casts or [
            each._local_tensor.to(dtype if dtype and each.is_floating_point() else each.dtype)
            for each in bucket.weights
        ]
        plain = [each.detach() for each in bucket.casts]
        if bucket.syncs:
            bucket.casts = []
        ctx.mark_non_differentiable(*(own for own, each in zip(plain, bucket.weights) if not each.requires_grad))
        return tuple(plain)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, None, Tensor]:
        for index, gradient in enumerate(gradients):
            if gradient is not None:
                ctx.bucket.add(index, gradient)
        if ctx.bucket.syncs:
            ctx.bucket.send()
        return None, None, torch.zeros((), device=ctx.device)


class ReplicatedWeights:
    """`replicas_of` gives the ranks over which a weight's gradient is summed, and `present` what the module reads."""

    def __init__(
        self,
        module: nn.Module,
        replicas_of: Callable[[Tensor], Axis],
        present: Callable[[DTensor, Tensor], Tensor],
        dtype: torch.dtype | None,
        bucket_bytes: int,
    ) -> None:
        self._present, self._dtype = present, dtype
        self._slots = [
            (part, name, each)
            for part in module.modules()
            for name, each in part._parameters.items()
            if each is not None
        ]
        self._buckets: list[Bucket] = []
        weights: list[Any] = list(module.parameters())
        size = sum(each._local_tensor.nbytes for each in weights if each.requires_grad)
        most = max(SMALLEST_BUCKET_BYTES, min(bucket_bytes, size // FEWEST_BUCKETS))
        filling: dict[tuple[Axis, torch.dtype], tuple[Bucket, int]] = {}
        for weight in weights:
            key = replicas_of(weight), weight.dtype
            bucket, filled = filling.get(key, (Bucket(key[0]), most))
            if filled >= most:
                bucket, filled = Bucket(key[0]), 0
                self._buckets.append(bucket)
            bucket.weights.append(weight)
            filling[key] = bucket, filled + weight._local_tensor.nbytes * weight.requires_grad
        self._used: dict[int, Tensor] = {}

    def _show(self, used: dict[int, Tensor] | None) -> None:
        for part, name, stored in self._slots:
            part._parameters[name] = stored if used is None else used[id(stored)]  # type: ignore[assignment]

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._used = {}
        for bucket in self._buckets:
            plain = _Send.apply(bucket, self._dtype, _Receive.apply(bucket, *bucket.weights))
            for stored, own in zip(bucket.weights, plain):
                if own.grad_fn is not None:
                    own.grad_fn._set_sequence_nr(RUNS_AT_ONCE)
                self._used[id(stored)] = self._present(stored, own)
                vars(self._used[id(stored)])["_eaves_weight"] = True
        self._show(self._used)
        try:
            yield
        finally:
            self._show(None)
            self._used = {}

    def for_backward(self, result: Tensor) -> Tensor:
        """Activation checkpointing reads the weights again once this result's gradient exists."""
        used = self._used

        def begin(gradient: Tensor) -> Tensor:
            self._show(used)
            torch.autograd.Variable._execution_engine.queue_callback(self._end_backward)
            return gradient

        return exchange(result, unchanged, begin) if result.requires_grad else result

    def _end_backward(self) -> None:
        self._show(None)
        if self._buckets and self._buckets[0].syncs:
            self._flush()

    def _flush(self) -> None:
        """Sends what earlier passes left, and this one did not reach."""
        for bucket in self._buckets:
            bucket.casts = []
            bucket.send()
        for bucket in self._buckets:
            for weight, gradient in zip(bucket.weights, bucket.receive() if bucket.unsent or bucket.flights else ()):
                if gradient is not None:
                    weight.grad = gradient if weight.grad is None else weight.grad.add_(gradient)

    def set_last(self, is_last: bool, may_sync: bool = True) -> None:
        for bucket in self._buckets:
            bucket.syncs = is_last

    def begin_pipeline(self) -> None:
        self.set_last(False)

    def end_pipeline(self) -> None:
        self.set_last(True)
        self._flush()

    def release(self) -> None:
        self._show(None)
