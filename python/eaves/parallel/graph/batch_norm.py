"""Batch normalisation on shards of the batch or of the channels, with running statistics that stay whole."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from eaves.parallel import PlanError
from eaves.parallel.batch_norm import normalize_part
from eaves.parallel.graph.operators import LocalCall
from eaves.parallel.graph.routes import Route, follow
from eaves.parallel.plan import Move, axes_with


def _over_whole_batch(call: LocalCall, move: Move) -> Callable[..., Tensor]:
    shape = call.arguments["input"].shape
    count = shape[0] * math.prod(shape[2:])
    world, group = call.mesh.world, call.mesh.group(move.axes, move.hierarchical)

    def add_up(sums: Tensor) -> Tensor:
        return world.run(group.all_reduce(sums.view(-1))).view(2, -1)

    return lambda **named: normalize_part(add_up, named["input"].shape[0] / shape[0], count, **named)


def _keep_running_statistics_whole(call: LocalCall) -> None:
    running = call.arguments["running_mean"]
    if running is None or "S0" not in running.placements:
        return
    mesh, function = call.mesh, call.function
    hierarchical = any(move.hierarchical for move in call.statistics if move.kind == "all_gather")
    gather = Move("all_gather", axes_with(running.placements, "S0"), "S1", "R", hierarchical)
    ends = tuple("S1" if each == "S0" else "R" for each in running.placements), ("R",) * len(mesh.sizes)
    route = Route(mesh, [gather], (2, *running.shape), ends)

    def normalize(all_means: Tensor, all_variances: Tensor, **named: Any) -> Any:
        own = torch.stack([named["running_mean"], named["running_var"]])
        result = function(**{**named, "running_mean": own[0].data, "running_var": own[1].data})
        all_means.data[:], all_variances.data[:] = follow(mesh, route, own)
        return result

    call.function = normalize
    call.arguments.update(all_means=running.whole, all_variances=call.arguments["running_var"].whole)


def batch_norm(call: LocalCall) -> None:
    if not call.arguments["training"]:
        return
    if "S0" in call.arguments["input"].placements:
        if not call.statistics or call.statistics[0].kind != "all_reduce":
            raise PlanError("the plan was made with a batch normalisation in evaluation mode, and now it is training")
        call.function = _over_whole_batch(call, call.statistics[0])
    _keep_running_statistics_whole(call)
