"""What the user holds: their own module, with a few more methods."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch._C._dynamo.eval_frame import set_eval_frame
from torch.distributed.device_mesh import DeviceMesh

from eaves.parallel.attached import state
from eaves.parallel.attached.clipping import span_ranks
from eaves.parallel.attached.engine import Engine
from eaves.parallel.attached.options import Options
from eaves.parallel.attached.parts import Parts
from eaves.parallel.collectives import World
from eaves.parallel.plan import Plan


class ParallelModule(nn.Module):
    """Comes first among the bases of a module that trains under a plan."""

    _eaves_engine: Engine

    @torch.compiler.disable(recursive=False)  # type: ignore[untyped-decorator]
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Under torch.compile, the module's own code is compiled and what surrounds it is not.
        compiler, call = set_eval_frame(None), super().__call__
        compiles = bool(compiler) and self._eaves_engine.may_compile(args, kwargs)

        def forward(*args: Any, **kwargs: Any) -> Any:
            set_eval_frame(compiler if compiles else None)
            try:
                return call(*args, **kwargs)
            finally:
                set_eval_frame(None)

        try:
            return self._eaves_engine.call(forward, args, kwargs)
        finally:
            set_eval_frame(compiler)

    @property
    def device_mesh(self) -> DeviceMesh:
        """Its dimensions are pp, dp, cp and tp."""
        return self._eaves_engine.grid.whole

    @property
    def data_rank(self) -> int:
        """Which part of the batch this rank works on."""
        return self._eaves_engine.grid.data.index

    @property
    def data_ranks(self) -> int:
        return self._eaves_engine.grid.data.size

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Backward passes inside keep their gradients on each rank, until the first one after it."""
        weights = self._eaves_engine.weights
        weights.set_last(self._eaves_engine.runtime.in_parts, may_sync=False)
        try:
            yield
        finally:
            weights.set_last(True)

    def full_state_dict(self) -> dict[str, Any]:
        """Every rank calls this. Rank 0 gets the plain module's state on the CPU, and the others nothing."""
        return state.full_state_dict(self, self._eaves_engine)

    def save_checkpoint(self, folder: str | os.PathLike[str], optimizer: torch.optim.Optimizer | None = None) -> None:
        state.save_checkpoint(self, self._eaves_engine, folder, optimizer)

    def load_checkpoint(self, folder: str | os.PathLike[str], optimizer: torch.optim.Optimizer | None = None) -> None:
        """It may have been saved under any other plan."""
        state.load_checkpoint(self, self._eaves_engine, folder, optimizer)


def _calls(module: ParallelModule) -> int:
    return module._eaves_engine.calls


def _set_calls(module: ParallelModule, calls: int) -> None:
    module._eaves_engine.calls = calls


def attach(module: nn.Module, parts: Parts, plan: Plan, world: World, options: Options) -> None:
    original = type(module)
    engine = vars(module)["_eaves_engine"] = Engine(module, parts, plan, world, options)
    span_ranks(engine)
    members: dict[str, Any] = {"__module__": original.__module__}
    if not hasattr(module, "calls"):
        members["calls"] = property(_calls, _set_calls)
    if save := getattr(original, "save_pretrained", None):

        def save_pretrained(self: ParallelModule, *args: Any, state_dict: Any = None, **kwargs: Any) -> None:
            if state_dict is not None:
                save(self, *args, state_dict=state_dict, **kwargs)
                return
            gathered = self.full_state_dict()
            if world.rank == 0:
                save(self, *args, state_dict=gathered, **kwargs)
            world.gather([0])  # So that every rank can read the files.

        members["save_pretrained"] = save_pretrained
    # Hugging Face writes the class's name into a saved config.
    module.__class__ = type(original.__name__, (ParallelModule, type(module)), members)
