"""Joins the job's other ranks, once for each process."""

from __future__ import annotations

import os

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from eaves.parallel import PlanError
from eaves.parallel.collectives import World
from eaves.parallel.plan import Plan

_world: World | None = None
_device_meshes: dict[tuple[tuple[int, ...], tuple[str, ...] | None], DeviceMesh] = {}


def check_world_size(plan: Plan) -> None:
    ranks = dist.get_world_size() if dist.is_initialized() else int(os.environ.get("WORLD_SIZE", "1"))
    if ranks != plan.devices:
        raise PlanError(
            f"{plan.source} was made for a world size of {plan.devices}, and this job's is {ranks}; start it with "
            f"torchrun --nnodes {plan.devices // plan.per_node} --nproc-per-node {plan.per_node}"
        )


def choose_device(wanted: torch.device | str | None, prefer_gpu: bool = True) -> torch.device:
    """With nothing wanted: this rank's GPU, if there is one and the process group can use it."""
    if wanted is None:
        usable = "nccl" in dist.get_backend_config() if dist.is_initialized() else prefer_gpu
        wanted = "cuda" if usable and torch.cuda.is_available() else "cpu"
    device = torch.device(wanted)
    if device.type not in ("cpu", "cuda"):
        raise PlanError(f"a plan runs on cpu or cuda, and not on {device.type}")
    if device.type == "cpu":
        return torch.device("cpu")
    if device.index is None:
        local = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
        device = torch.device("cuda", local if torch.cuda.device_count() > 1 else 0)
    return device


def join(device: torch.device, timeout: float) -> World:
    """Makes the default process group, unless there is one."""
    global _world
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        if "RANK" in os.environ:
            dist.init_process_group(backend)
        else:
            dist.init_process_group(backend, store=HashStore(), rank=0, world_size=1)
    if _world is None or _world.default_group is not dist.group.WORLD or _world.device != device:
        if _world is not None:
            _world.watchdog.close()
        _world = World(device, timeout)
        _device_meshes.clear()
    _world.watchdog.timeout = timeout
    return _world


def device_mesh(world: World, sizes: tuple[int, ...], names: tuple[str, ...] | None = None) -> DeviceMesh:
    if (sizes, names) not in _device_meshes:
        _device_meshes[sizes, names] = init_device_mesh(world.device.type, sizes or (1,), mesh_dim_names=names)
    return _device_meshes[sizes, names]
