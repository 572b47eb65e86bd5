"""The groups of ranks of a layout. From neighbouring ranks outwards, the axes are tp, cp, dp and pp."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from eaves.parallel import startup
from eaves.parallel.attached.axis import Axis
from eaves.parallel.collectives import World
from eaves.parallel.mesh import Mesh
from eaves.parallel.plan import Runtime


class WeightGrid:
    """For weights that `width` neighbouring ranks split: their replicas, of which `shards` share one copy."""

    def __init__(self, world: World, runtime: Runtime, per_node: int, width: int, shards: int) -> None:
        replicas = world.ranks // runtime.pp // width
        sizes = runtime.pp, replicas // shards, shards, width
        self.mesh = Mesh(world, sizes, per_node)
        self.whole = startup.device_mesh(world, sizes, ("pp", "replicate", "shard", "split"))
        self.split: DeviceMesh = self.whole["split"]
        usual = width == runtime.tp  # The planner chose the collectives of these alone.
        hierarchical = runtime.hierarchical if usual else ()
        self.sharing = Axis(self.mesh, (2,), hierarchical)
        self.copies = Axis(self.mesh, (1,), hierarchical if shards == 1 else (), background=True)


class Grid:
    def __init__(self, world: World, runtime: Runtime, per_node: int) -> None:
        self.world = world
        sizes = runtime.pp, runtime.dp, runtime.cp, runtime.tp
        mesh = Mesh(world, sizes, per_node)
        self.whole = startup.device_mesh(world, sizes, ("pp", "dp", "cp", "tp"))
        self.pipeline, self.data, self.context, self.tensor = (Axis(mesh, (axis,)) for axis in range(4))
        self.activations: DeviceMesh = self.whole["cp", "tp"]
        shards = runtime.shard if runtime.zero else 1
        self.dense = self.whole_batch = WeightGrid(world, runtime, per_node, runtime.tp, shards)
        if runtime.gathers:  # The same ranks split the batch first, and then the features.
            self.tensor = self.data
            self.activations = startup.device_mesh(world, (1, runtime.dp), ("cp", "tp"))
            self.whole_batch = WeightGrid(world, runtime, per_node, runtime.dp, 1)
        self.sparse = self.dense
        if runtime.ep > 1:
            self.sparse = WeightGrid(
                world, runtime, per_node, runtime.ep, runtime.dp // runtime.ep if runtime.zero else 1
            )
        self.ends: Any = None  # This rank, and its like at the pipeline's other end.
        if runtime.pp > 1:
            stage = world.ranks // runtime.pp
            pairs = [[rank, rank + world.ranks - stage] for rank in range(stage)]
            self.ends, _ = dist.new_subgroups_by_enumeration(pairs)
