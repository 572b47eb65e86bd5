"""Expert parallelism for a module that stacks its experts' weights, as transformers' do.

Its forward takes tokens [T, width], their experts [T, k] and their weights [T, k], and returns [T, width].
"""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from eaves.parallel.attached.axis import exchange
from eaves.parallel.attached.tensors import local_of, uncompiled
from eaves.parallel.collectives import World


def spread_experts(module: nn.Module, group: dist.ProcessGroup, world: World) -> None:
    forward, ranks = module.forward, group.size()
    count = len(next(module.parameters()))
    own = count // ranks
    vars(module)["num_experts"] = own

    def all_to_all(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        result = rows.new_empty((sum(received), *rows.shape[1:]))
        world.watchdog.wait(dist.all_to_all_single(result, rows.contiguous(), received, sent, group, async_op=True))
        return result

    def travel(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        return exchange(
            rows, lambda each: all_to_all(each, sent, received), lambda each: all_to_all(each, received, sent)
        )

    def run_own(tokens: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
        # One more token, so that the rank takes part in the backward pass even if it received none.
        tokens, experts = (torch.cat([each, each.new_zeros((1, *each.shape[1:]))]) for each in (tokens, experts))
        vars(module).update({name: local_of(each) for name, each in module._parameters.items() if each is not None})
        try:
            result: Tensor = forward(tokens, experts.unsqueeze(1), weights.new_ones((len(tokens), 1)))
        finally:
            for name in module._parameters:
                vars(module).pop(name, None)
        return result[:-1]

    @uncompiled
    @functools.wraps(forward)
    def dispatched(*args: Tensor, **kwargs: Tensor) -> Any:
        tokens, experts, weights = (*args, *kwargs.values())
        order = experts.flatten().argsort(stable=True)
        leaving = experts.flatten().bincount(minlength=count)
        arriving = all_to_all(leaving, [own] * ranks, [own] * ranks)
        sent, received = (each.view(ranks, own).sum(1).tolist() for each in (leaving, arriving))
        local = torch.arange(own, device=tokens.device).repeat(ranks).repeat_interleave(arriving)
        results = run_own(travel(tokens[order // experts.shape[1]], sent, received), local, weights)
        returned = travel(results, received, sent)[order.argsort()].unflatten(0, experts.shape)
        return (returned * weights.unsqueeze(-1)).sum(1).to(tokens.dtype)

    module.forward = dispatched
