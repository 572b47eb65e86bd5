"""The state of a module that is spread over ranks: as one plain dictionary, and as a distributed checkpoint."""

from __future__ import annotations

import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.tensor import DTensor

from eaves.parallel.attached.engine import Engine

# Keyed by each parameter's name, so that a stage can save and load its own part of the optimizer.
_BY_NAME = StateDictOptions(flatten_optimizer_state_dict=True)


def full_state_dict(module: nn.Module, engine: Engine) -> dict[str, Any]:
    engine.grid.world.gather([0])  # If only one rank calls this, the watchdog names the others.
    keeps = engine.grid.world.rank % (engine.grid.world.ranks // engine.runtime.pp) == 0
    engine.weights.release()
    state, wholes = {}, {}
    for name, value in module.state_dict(keep_vars=True).items():
        if id(value) not in wholes:  # Tied weights stay one tensor.
            with torch.no_grad():
                whole = value.full_tensor() if isinstance(value, DTensor) else value
            wholes[id(value)] = (
                whole.detach().to("cpu", copy=True) if keeps and isinstance(whole, Tensor) else whole if keeps else None
            )
        state[name] = wholes[id(value)]
    if engine.pipeline is not None and keeps:
        stages: Any = [None] * engine.runtime.pp if engine.grid.world.rank == 0 else None
        dist.gather_object(state, stages, 0, engine.pipeline.group)
        state = {name: value for each in reversed(stages or ()) for name, value in each.items()}
    if engine.grid.world.rank > 0:
        return {}
    return {name: state[name] for name in (*engine.state_keys, *state) if name in state}


def _state_of(module: nn.Module, engine: Engine, optimizer: torch.optim.Optimizer | None) -> dict[str, Any]:
    engine.weights.release()
    model, optimizers = get_state_dict(module, optimizer or [], options=_BY_NAME)
    return {"model": model, "optimizer": optimizers, "calls": engine.calls}


def save_checkpoint(
    module: nn.Module, engine: Engine, folder: str | os.PathLike[str], optimizer: torch.optim.Optimizer | None
) -> None:
    save(_state_of(module, engine, optimizer), checkpoint_id=folder)


def load_checkpoint(
    module: nn.Module, engine: Engine, folder: str | os.PathLike[str], optimizer: torch.optim.Optimizer | None
) -> None:
    state = _state_of(module, engine, optimizer)
    load(state, checkpoint_id=folder)
    set_state_dict(
        module, optimizer or [], model_state_dict=state["model"], optim_state_dict=state["optimizer"], options=_BY_NAME
    )
    engine.calls = state["calls"]
