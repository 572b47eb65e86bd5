"""How coarsely a job rounds, which decides how far a harmless setting can move its results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules.conv import _ConvNd

from .. import modules

# By type, or by the name of a mode for fp32 products.
_EPSILONS: dict[object, float] = {"tf32": 2.0**-10, "bf16": 2.0**-7, torch.float16: 2.0**-10, torch.bfloat16: 2.0**-7}


def of_tensors(tensors: Iterable[torch.Tensor]) -> float:
    """The largest machine epsilon among their types; 0 if none is coarser than fp32."""
    return max((_EPSILONS.get(tensor.dtype, 0) for tensor in tensors), default=0)


def _fp32_modes(device: torch.device, layers: list[Module]) -> Iterator[str]:
    """What fp32 products are rounded to. By default cuDNN uses TF32, and cuBLAS does not."""
    backends: Any = torch.backends
    convolves = any(isinstance(layer, _ConvNd) for layer in layers)
    recurs = any(isinstance(layer, torch.nn.RNNBase) for layer in layers)
    # Once a job has used `fp32_precision`, reading the older flags can raise.
    by_operator = hasattr(backends, "fp32_precision")
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0):
        if by_operator:
            yield backends.cuda.matmul.fp32_precision
            yield backends.cudnn.conv.fp32_precision if convolves else ""
            yield backends.cudnn.rnn.fp32_precision if recurs else ""
        elif backends.cuda.matmul.allow_tf32 or (backends.cudnn.allow_tf32 and (convolves or recurs)):
            yield "tf32"
    elif device.type == "cpu" and by_operator:
        yield backends.mkldnn.matmul.fp32_precision
        yield backends.mkldnn.conv.fp32_precision if convolves else ""


def of_model(model: Module) -> float:
    """The machine epsilon of the model's products, under the autocast and TF32 settings that now hold."""
    layers = [layer for _, layer in modules.walk(model)]
    weights = [w for layer in layers for w in vars(layer).get("_parameters", {}).values() if w is not None]
    epsilon = of_tensors(weights)
    for device in {weight.device for weight in weights if weight.dtype == torch.float32}:
        empty = torch.empty(0, 0, dtype=torch.float32, device=device)
        autocast = of_tensors([empty @ empty])
        epsilon = max(epsilon, autocast, *(_EPSILONS.get(mode, 0) for mode in _fp32_modes(device, layers)))
    return epsilon
