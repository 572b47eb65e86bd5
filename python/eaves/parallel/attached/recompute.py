"""Activation checkpointing of a layer, which keeps the layer's name and its state."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts, noop_context_fn

PRODUCTS = {"mm", "addmm", "bmm", "_grouped_mm", "_scaled_mm"}


def _keep_products(_: Any, op: Any, *args: Any, **kwargs: Any) -> CheckpointPolicy:
    name = op.name().partition("::")[2].partition(".")[0]
    keeps = name in PRODUCTS or "attention" in name
    return CheckpointPolicy.MUST_SAVE if keeps else CheckpointPolicy.PREFER_RECOMPUTE


def _without_cache(argument: Any) -> Any:
    """Hugging Face's cache of keys would be added to twice."""
    return None if type(argument).__name__.endswith("Cache") else argument


def recompute(layer: nn.Module, policy: str) -> None:
    forward = layer.forward
    contexts = (
        functools.partial(create_selective_checkpoint_contexts, _keep_products)
        if policy == "selective"
        else noop_context_fn
    )

    @functools.wraps(forward)
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*args, **kwargs)
        named = {name: _without_cache(each) for name, each in kwargs.items()}
        return checkpoint(
            functools.partial(forward, **named), *map(_without_cache, args), use_reentrant=False, context_fn=contexts
        )

    layer.forward = checkpointed
