"""Decides where each parameter lives, and puts it there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, Replicate

from eaves.parallel.attached.grid import Grid, WeightGrid
from eaves.parallel.attached.options import Options
from eaves.parallel.attached.parts import Parts, called_parts, split_dim
from eaves.parallel.attached.replicated import ReplicatedWeights
from eaves.parallel.attached.sharded import ShardedWeights
from eaves.parallel.attached.stages import Stages, drop_parameter
from eaves.parallel.attached.tensors import Activations
from eaves.parallel.parameters import own_part, shard_parameters
from eaves.parallel.plan import Plan, Runtime


class Placement:
    """It holds names, since the parameters themselves are replaced."""

    def __init__(self, module: nn.Module, parts: Parts, runtime: Runtime, grid: Grid, stages: Stages | None) -> None:
        self.module, self.parts, self.runtime, self.grid = module, parts, runtime, grid
        self.is_sharded = runtime.zero > 0 and runtime.shard > 1
        names = {id(each): name for name, each in module.named_parameters()}
        self.foreign: set[str] = set()
        self.on_both_ends: list[str] = []
        if stages is not None:
            self._deal(names, stages)
        self.dims: dict[str, int] = {}
        self.styles = {}
        for part, style in parts.styles.items():
            name, dim = names[id(part.weight)], split_dim(part, style)
            if name not in self.foreign and self.dims.setdefault(name, dim) == dim:
                self.styles[part] = style
                if style == "column" and part.bias is not None:
                    self.dims[names[id(part.bias)]] = 0
        self.experts = [part for part in parts.experts if names[id(next(part.parameters()))] not in self.foreign]
        self.sparse = {names[id(each)] for part in self.experts for each in part.parameters()}
        self.dims |= dict.fromkeys(self.sparse, 0)
        self.layers = [layer for index, layer in enumerate(parts.layers) if stages is None or stages.holds_layer(index)]

    def _deal(self, names: dict[int, str], stages: Stages) -> None:
        layers = {id(each): index for index, layer in enumerate(self.parts.layers) for each in layer.parameters()}
        is_first, is_last = 0 in stages.own, stages.count - 1 in stages.own
        for key, name in names.items():
            if key in layers:
                holds = stages.holds_layer(layers[key])
            elif key in self.parts.first_parameters or key in self.parts.last_parameters:
                holds = is_first if key in self.parts.first_parameters else is_last
            elif holds := is_first or is_last:
                self.on_both_ends.append(name)
            if not holds:
                self.foreign.add(name)

    def grid_of(self, name: str) -> WeightGrid:
        if name in self.sparse:
            return self.grid.sparse
        return self.grid.whole_batch if name in self.runtime.whole_batch_parameters else self.grid.dense

    def _place(self, name: str, values: Tensor) -> Tensor:
        if name in self.foreign:
            return torch.empty_like(values, device="meta")
        grid, split = self.grid_of(name), f"S{self.dims[name]}" if name in self.dims else "R"
        if not self.is_sharded:
            return own_part(values, grid.mesh, grid.whole["replicate", "split"], ("R", "R", "R", split))
        return (
            own_part(values, grid.mesh, grid.split, ("R", "R", "R", split))
            if name in self.dims
            else values.to(grid.mesh.world.device)
        )

    def apply(self, plan: Plan, options: Options, activations: Activations) -> ShardedWeights | ReplicatedWeights:
        world = self.grid.world
        placed: Callable[[nn.Module], object] = lambda _: None  # noqa: E731
        if self.is_sharded:
            sharded = ShardedWeights(self.runtime, options.mixed_precision)
            units = {unit: self.grid.dense for layer in self.layers for unit in called_parts(layer)}
            units |= dict.fromkeys(self.experts, self.grid.sparse)

            def placed(part: nn.Module) -> None:
                if part in units and next(part.parameters(), None) is not None:
                    sharded.shard(part, units[part])

        shard_parameters(self.module, world, self._place, options.initialize, options.seed, placed)
        for part in self.module.modules():
            for name in [name for name, each in part._parameters.items() if each is not None and each.is_meta]:
                drop_parameter(part, name, world.device, options.mixed_precision)
        if self.is_sharded:
            sharded.shard(self.module, self.grid.dense, is_root=True)
            return sharded
        names = {id(each): name for name, each in self.module.named_parameters()}

        def present(stored: DTensor, plain: Tensor) -> Tensor:
            name = names[id(stored)]
            own: Any = plain
            if name in self.dims and name not in self.sparse:
                own = activations.wrap(plain, Replicate(), stored.placements[-1], stored.shape)
            own._eaves_whole_batch = name in self.runtime.whole_batch_parameters
            return own  # type: ignore[no-any-return]

        return ReplicatedWeights(
            self.module,
            lambda each: self.grid_of(names[id(each)]).copies,
            present,
            options.mixed_precision,
            plan.bucket_bytes,
        )
