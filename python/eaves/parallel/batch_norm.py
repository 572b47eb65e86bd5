"""Batch normalisation of a part of the batch, with the statistics of all of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

AddUp = Callable[[Tensor], Tensor]


def _along_channels(numbers: Tensor, like: Tensor) -> Tensor:
    return numbers.view(-1, *[1] * (like.dim() - 2))


def _other_dims(tensor: Tensor) -> list[int]:
    return [0, *range(2, tensor.dim())]


class _Normalize(torch.autograd.Function):
    """`mean` and `variance` are those of `count` numbers, of which this rank's `source` holds a part."""

    @staticmethod
    def forward(
        ctx: Any,
        source: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        inverse: Tensor,
        count: int,
        add_up: AddUp,
    ) -> Tensor:
        scale = inverse if weight is None else inverse * weight
        ctx.save_for_backward(source, mean, inverse, scale)
        ctx.count, ctx.add_up = count, add_up
        result = (source - _along_channels(mean, source)).mul_(_along_channels(scale, source))
        return (result if bias is None else result.add_(_along_channels(bias, source))).to(source.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        source, mean, inverse, scale = ctx.saved_tensors
        normal = (source - _along_channels(mean, source)).mul_(_along_channels(inverse, source))
        of_weight = (gradient * normal).sum(_other_dims(source))
        of_bias = gradient.sum(_other_dims(source), dtype=mean.dtype)
        of_source = None
        if ctx.needs_input_grad[0]:
            slope, shift = ctx.add_up(torch.stack([of_weight, of_bias])) / -ctx.count
            of_source = normal.mul_(_along_channels(slope, source)).add_(_along_channels(shift, source))
            of_source = of_source.add_(gradient).mul_(_along_channels(scale, source))
        wanted = zip((of_source, of_weight, of_bias), ctx.needs_input_grad)
        return *(each if needed else None for each, needed in wanted), None, None, None, None


def normalize_part(add_up: AddUp, share: float, count: int, **named: Any) -> Any:
    """`named` are batch_norm's arguments, with `share` of the samples. A channel has `count` numbers on all the ranks.

    Running statistics are written through `data`, unseen by autograd as the kernel's own writes are.
    """
    source, momentum = named["input"], named["momentum"]
    dtype = torch.promote_types(source.dtype, torch.float32)
    with torch.no_grad():
        variance, mean = torch.var_mean(source.to(dtype), _other_dims(source), correction=0)
        # In double precision, because the mean's square is taken away again.
        variance, mean = variance.double(), mean.double()
        mean, square = add_up(torch.stack([mean, variance + mean * mean]) * share)
        variance = (square - mean * mean).clamp_min(0)
        for key, now in (("running_mean", mean), ("running_var", variance * count / (count - 1))):
            if named[key] is not None:
                named[key].data.lerp_(now.to(named[key].dtype), momentum)
        inverse = (variance + named["eps"]).rsqrt()
    return _Normalize.apply(source, named["weight"], named["bias"], mean.to(dtype), inverse.to(dtype), count, add_up)
