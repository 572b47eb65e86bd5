"""`eaves.parallelize`."""

from __future__ import annotations

import dataclasses
import os
import warnings
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import nn

from eaves.parallel import PlanError, promised, startup
from eaves.parallel.agreement import dissenters
from eaves.parallel.collectives import World
from eaves.parallel.parameters import Initializer, check_initializable, check_parameter_hooks, check_parameters
from eaves.parallel.plan import Plan, read_plan
from eaves.parallel.watchdog import name_ranks

if TYPE_CHECKING:
    from eaves.formats.records import Record

DEFAULT_TIMEOUT_SECONDS = 600.0


def _join(module: nn.Module, plan: Plan, device: torch.device | str | None, timeout: float) -> World:
    startup.check_world_size(plan)
    on_gpu = next((each.device for each in module.parameters() if each.is_cuda), None)
    world = startup.join(startup.choose_device(device or on_gpu, prefer_gpu=plan.backend != "gloo"), timeout)
    if others := dissenters(world, zlib.crc32(repr(dataclasses.replace(plan, source="")).encode())):
        raise PlanError(f"{name_ranks(others)} and rank 0 have different plans; copy {plan.source} to every node")
    per_node = int(os.environ.get("LOCAL_WORLD_SIZE", plan.per_node))
    if world.rank == 0 and per_node not in (plan.per_node, world.ranks):
        warnings.warn(
            f"{plan.source} was made for {plan.per_node} ranks a node, and there are {per_node}: it will be slower "
            "than it says",
            stacklevel=3,
        )
    return world


def parallelize(
    module: nn.Module,
    plan: str | os.PathLike[str] | Mapping[str, Any] | Record | Plan,
    *,
    batch: Literal["whole", "local"] = "whole",
    device: torch.device | str | None = None,
    initialize: Initializer | None = None,
    mixed_precision: torch.dtype | None = None,
    gather_outputs: bool = True,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
) -> Any:
    """The module, to be trained under the plan. Every rank calls this, and then makes the same calls.

    The parameters become DTensors with rank 0's values, so make the optimizer afterwards.

    plan: a file that `eaves plan -o` wrote, or its parsed content.
    batch: whether every rank passes the whole batch, or part `model.data_rank` of `model.data_ranks`.
    device: by default the module's GPU, or this rank's if the process group is NCCL's or is yet to be made.
    initialize: for a module on the meta device, called on each part in place of its `reset_parameters`.
    mixed_precision: the type to compute in, while parameters and gradients keep their own.
    gather_outputs: whether a module that returns no loss gives whole tensors, or DTensors as the plan leaves them.
    timeout: the seconds after which a collective ends the job, and names the rank that it waits for.

    Raises PlanError if the plan is for other parameters or another number of ranks, and for whatever would train to
    other weights than in one process, such as a hook on a parameter.
    """
    plan = read_plan(plan)
    if batch not in ("whole", "local"):
        raise PlanError(f'batch is "whole" or "local", not {batch!r}')
    if plan.runtime is None and (batch == "local" or mixed_precision is not None):
        raise PlanError(f'{plan.source} is a one-pass plan, which has neither batch="local" nor mixed_precision')
    if plan.runtime is None or not plan.runtime.from_config:
        check_parameters(module, plan)
    if initialize is None and any(each.is_meta for each in module.parameters()):
        initialize = getattr(module, "_init_weights", None)  # Hugging Face's.
    check_initializable(module, initialize)
    check_parameter_hooks(dict(module.named_parameters()))

    def join() -> tuple[World, int]:
        world = _join(module, plan, device, timeout)
        return world, world.gather([torch.initial_seed() % (1 << 62)])[0][0]

    if plan.runtime is None:
        from eaves.parallel.graph.guards import check_hooks
        from eaves.parallel.graph.module import run_as_graph

        check_hooks(dict(module.named_modules()), {})
        return run_as_graph(module, plan, *join(), initialize, gather_outputs)

    from eaves.parallel.attached.module import attach
    from eaves.parallel.attached.options import Options
    from eaves.parallel.attached.parts import find_parts

    parts = find_parts(module, plan, plan.runtime)
    world, seed = join()
    attach(module, parts, plan, world, Options(batch == "local", mixed_precision, gather_outputs, initialize, seed))
    promised.update(step_us=plan.runtime.step_us, tensor_bytes=plan.runtime.tensor_bytes)
    return module
