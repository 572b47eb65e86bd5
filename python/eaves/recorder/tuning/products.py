"""Routing fp32 linear layers on a CPU to oneDNN, where that is faster than PyTorch's own BLAS library.

Each shape of product is timed under both, once. The libraries differ by the order of their sums and no more.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Below this many multiply-adds, a product takes less time than the Python around it.
_SMALLEST = 1 << 24
_TRIALS = 3
_WORTHWHILE = 0.9

_linear = torch.nn.functional.linear
_by_shape: dict[tuple[Any, ...], Callable[[Tensor, Tensor, Tensor | None], Tensor]] = {}


def _onednn(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return product


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left` times the transpose of `right`."""
    # Rows come in powers of two, so that batches of changing length are not all timed.
    sizes = (size.bit_length() for size in (*left.shape, right.shape[0]))
    key = (*sizes, left.is_contiguous(), right.is_contiguous())
    if key not in _by_shape:
        best = {_linear: float("inf"), _onednn: float("inf")}
        for library in [*best] * _TRIALS:
            start = time.perf_counter()
            library(left, right, bias)
            best[library] = min(best[library], time.perf_counter() - start)
        _by_shape[key] = _onednn if best[_onednn] < _WORTHWHILE * best[_linear] else _linear
    return _by_shape[key](left, right, bias)


class _RoutedLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        needs_rows, needs_weight, _ = context.needs_input_grad
        context.save_for_backward(rows if needs_weight else None, weight if needs_rows else None)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        product = _linear if torch.is_grad_enabled() else _product  # oneDNN's has no gradient of its own.
        return (
            None if weight is None else product(gradient, weight.t()),
            None if rows is None else product(gradient.t(), rows.t()),
            gradient.sum(0) if context.needs_input_grad[2] else None,
        )


def _is_plain(tensor: Tensor) -> bool:
    plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided and not tensor.is_nested
    return plain and tensor.dtype == torch.float32 and tensor.device.type == "cpu"


def route_linear_layers(wanted: Callable[[], bool], on_use: Callable[[], None]) -> None:
    if not torch.backends.mkldnn.is_available():
        return

    def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if not wanted() or not all(_is_plain(each) for each in (input, weight, bias) if each is not None):
            return _linear(input, weight, bias)
        transformed = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
        special = transformed or torch.is_autocast_enabled("cpu") or torch._C._is_tracing()
        usual = (
            weight.dim() == 2
            and input.shape[-1:] == weight.shape[1:]
            and (bias is None or bias.shape == weight.shape[:1])
        )
        if (
            special
            or not usual
            or input.numel() * len(weight) < _SMALLEST
            or torch.are_deterministic_algorithms_enabled()
        ):
            return _linear(input, weight, bias)
        rows: Tensor = _RoutedLinear.apply(input.reshape(-1, input.shape[-1]), weight, bias)
        if _onednn in _by_shape.values():
            on_use()
        return torch.ops.aten._unsafe_view(rows, (*input.shape[:-1], len(weight)))  # type: ignore[no-any-return]

    torch.nn.functional.linear = linear
