"""Completes a mean, a sum or a batch normalisation over the ranks that split the batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from eaves.parallel.attached.axis import Axis, scale_gradient
from eaves.parallel.batch_norm import normalize_part

CLASS_LOSSES = functional.cross_entropy, functional.nll_loss
POINTWISE_LOSSES = (
    functional.mse_loss,
    functional.l1_loss,
    functional.smooth_l1_loss,
    functional.huber_loss,
    functional.soft_margin_loss,
    functional.kl_div,
    functional.binary_cross_entropy,
    functional.binary_cross_entropy_with_logits,
)


def targets_counted(scores: Tensor, target: Tensor, named: dict[str, Any]) -> Tensor | int:
    """What a class loss's mean divides by."""
    if target.is_floating_point():
        return target.numel() // scores.shape[min(1, scores.dim() - 1)]
    counted: Tensor = target != named["ignore_index"]
    weight: Tensor | None = named["weight"]
    return counted.sum() if weight is None else (weight[target * counted] * counted).sum()


class Totals:
    def __init__(self, data: Axis) -> None:
        self.data = data
        self.counts = True  # False on a rank that has no sample of its own, and repeats another's.
        self.count: Tensor | None = None  # What the last mean was over, on all the ranks.
        self.samples: Callable[[], tuple[int, int]] = lambda: (1, 1)  # This rank's, and everyone's.

    def sum(self, local: Tensor) -> Tensor:
        return self.data.summed(local if self.counts else local * 0)

    def mean(self, local: Tensor, count: Tensor | int) -> Tensor:
        own = torch.as_tensor(count, dtype=torch.float64, device=local.device).detach() * self.counts
        if self.data.size == 1 and self.counts:
            self.count = own
            return local
        weighted = torch.where(own > 0, local, 0).double() * own
        total, everyones = self.data.summed(torch.stack([weighted, own])).unbind()
        self.count = everyones.detach()
        return (total / self.count.clamp_min(torch.finfo(torch.float64).tiny)).to(local.dtype)

    def batch_norm(self, **named: Any) -> Any:
        source, (own, everyones) = named["input"], self.samples()
        count = math.prod(source.shape) // source.shape[1] * everyones // own
        named["input"] = scale_gradient(source, float(self.counts))
        return normalize_part(self.data.add_up, self.counts * own / everyones, count, **named)
