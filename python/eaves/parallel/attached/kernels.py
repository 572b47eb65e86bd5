"""Operators on split activations for which DTensor has no rule, or a costly one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement, Shard
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right
from torch.utils._python_dispatch import _disable_current_modes

from eaves.parallel.attached.axis import chunks
from eaves.parallel.attached.tensors import TOKENS, WHOLE, Activations, own_randomness

HEADS, QUERIES = Shard(1), Shard(2)


def by_token(
    activations: Activations, function: Callable[..., Tensor], source: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    """For a function of each token's features, with weights that are whole. None of it needs another rank."""
    context, own = activations.token_placements(source)

    def whole(argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        return (
            activations.tensor.broadcast(activations.local(argument)) if own == TOKENS else activations.local(argument)
        )

    result = function(
        activations.local(source, context, own), *map(whole, args), **{k: whole(v) for k, v in kwargs.items()}
    )
    if (context, own) == (WHOLE, WHOLE):
        return result
    return activations.wrap(result, context, own, (*source.shape[:-1], result.shape[-1]))


def dropout(activations: Activations, source: DTensor, p: float) -> Tensor:
    context, own = (WHOLE if each.is_partial() else each for each in source.placements)
    with own_randomness(source.device, activations.part_index((context, own))):
        return activations.wrap(
            functional.dropout(activations.local(source, context, own), p), context, own, source.shape
        )


def attention(
    activations: Activations,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """Each rank takes some heads and some queries, and gathers the keys and values that those need."""
    ways, context = activations.tensor.size, activations.context
    heads: Placement = HEADS if query.shape[1] % ways == 0 else WHOLE
    queries: Placement = QUERIES if isinstance(query, DTensor) and query.placements[0] == QUERIES else WHOLE
    lengths = chunks(query.shape[2], context.size)

    def keys_of(tensor: Tensor) -> Tensor:
        if heads == HEADS and tensor.shape[1] % ways != 0:
            tensor = activations.local(tensor).repeat_interleave(query.shape[1] // tensor.shape[1], 1)
        if not isinstance(tensor, DTensor) or tensor.placements[0] != QUERIES:
            return activations.local(tensor, WHOLE, heads)
        local = activations.local(tensor, QUERIES, heads)
        return context.moved(local, "gather", "add_up_own", 2, chunks(tensor.shape[2], context.size))

    keys, values = keys_of(key), keys_of(value)
    if attn_mask is not None:
        mask = attn_mask[(None,) * (4 - attn_mask.dim())]
        attn_mask = activations.local(
            mask, queries if mask.shape[2] > 1 else WHOLE, heads if mask.shape[1] > 1 else WHOLE
        )
    if is_causal and queries == QUERIES:
        end = sum(lengths[: context.index + 1])
        keys, values, is_causal = keys[:, :, :end], values[:, :, :end], False
        with _disable_current_modes():  # It cannot be made under selective checkpointing's.
            attn_mask = causal_lower_right(lengths[context.index], end)
    salt = activations.part_index((queries, heads))
    with own_randomness(query.device, salt) if dropout_p else contextlib.nullcontext():
        local = activations.local(query, queries, heads)
        result = functional.scaled_dot_product_attention(
            local, keys, values, attn_mask, dropout_p, is_causal, **options
        )
    return activations.wrap(result, queries, heads, (*query.shape[:-1], result.shape[-1]))


def summed_cross_entropy(activations: Activations, scores: DTensor, target: Tensor, ignore_index: int) -> Tensor:
    """Of scores [tokens, classes], without ever gathering them."""
    classes, axis = Shard(1), activations.tensor
    context, own = (WHOLE if each.is_partial() else each for each in scores.placements)
    context = WHOLE if context == classes else context
    local = activations.local(scores, context, own)
    local = local.to(torch.promote_types(local.dtype, torch.float32))
    labels = activations.local(target, context, WHOLE if own == classes else own)
    if own == classes:
        lengths = chunks(scores.shape[1], axis.size)
        near = labels - sum(lengths[: axis.index])
        is_own = (near >= 0) & (near < lengths[axis.index])
        counted = labels != ignore_index
        torch._assert_async(
            (~counted | ((labels >= 0) & (labels < scores.shape[1]))).all(), "a target is out of bounds"
        )
        chosen = local.gather(1, (near * is_own).unsqueeze(1)).squeeze(1) * (is_own & counted)
        parts = axis.moved(local.logsumexp(1).unsqueeze(0), "gather", "own", 0, [1] * axis.size)
        total = (parts.logsumexp(0) * counted).sum() - axis.reduced(chosen.sum())
    else:
        total = functional.cross_entropy(local, labels, ignore_index=ignore_index, reduction="sum")
        total = total if own == WHOLE else axis.reduced(total)
    return total if context == WHOLE else activations.context.summed(total)
