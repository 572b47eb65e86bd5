"""What the user holds under a one-pass plan."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from eaves.errors import warn
from eaves.parallel import PlanError, startup
from eaves.parallel.agreement import check_same_call
from eaves.parallel.collectives import World
from eaves.parallel.graph.guards import check_hooks, roots_of
from eaves.parallel.graph.matching import check_inputs
from eaves.parallel.graph.program import Program
from eaves.parallel.graph.python_state import PythonState
from eaves.parallel.graph.traces import Trace, check_autocast, signature, trace_call
from eaves.parallel.mesh import Mesh
from eaves.parallel.parameters import Initializer, distributed_tensor, own_part, shard_parameters
from eaves.parallel.plan import Plan

# With these in common, the two modules have the same parts, parameters and state under the same names.
SHARED_WITH_MODULE = (
    "_modules _parameters _buffers _non_persistent_buffers_set _state_dict_hooks _state_dict_pre_hooks "
    "_load_state_dict_pre_hooks _load_state_dict_post_hooks"
)


class GraphModule(nn.Module):
    """Stands for the module that it was made from, and runs that module's forward pass under a plan."""

    def __init__(self, module: nn.Module, plan: Plan, mesh: Mesh, seed: int, gather_outputs: bool) -> None:
        super().__init__()
        vars(self).update({name: vars(module)[name] for name in SHARED_WITH_MODULE.split()})
        self.training = module.training
        self.device_mesh = startup.device_mesh(mesh.world, plan.mesh)
        self.random_seed = seed  # With the count of calls, it decides the dropout masks.
        self.calls = 0
        self._plan, self._mesh, self._gather_outputs = plan, mesh, gather_outputs
        self._parts, self._weights = dict(module.named_modules()), dict(module.named_parameters())
        self.traces: dict[Hashable, Trace] = {}  # Copies of one module can share them, whatever their plans.
        self._programs: dict[Hashable, tuple[Program, PythonState]] = {}
        self._fit_for_autocast: set[Hashable] = set()
        vars(self)["_inner"] = module

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if "_inner" not in vars(self):
                raise
            return getattr(vars(self)["_inner"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        """The forward pass reads the module's attributes, so that is where they go."""
        if "_inner" not in vars(self) or name in vars(self) or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self._inner, name, value)

    def train(self, mode: bool = True) -> GraphModule:
        self._inner.train(mode)
        self.training = mode
        return self

    def _compile(self, key: Hashable, inputs: Sequence[Tensor], args: Any, kwargs: Any) -> tuple[Program, PythonState]:
        check_inputs(inputs, self._plan)
        if key not in self.traces:
            self.traces[key] = trace_call(self._inner, args, kwargs)
        state = PythonState(roots_of(self._inner, (args, kwargs)))
        for code, namespace in self.traces[key].functions.items():
            state.follow(code, namespace)
        with torch.inference_mode(False):
            return Program(self.traces[key], self._plan, self._mesh, self._gather_outputs), state

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        key, inputs = signature(self._parts.values(), self._weights.values(), (args, kwargs))
        check_same_call(self._mesh.world, (args, kwargs))
        if torch.is_grad_enabled() and any(each.requires_grad for each in inputs):
            raise PlanError("an input requires a gradient, and a plan has none for its inputs; detach it")
        check_hooks(self._parts, self._weights)
        if key in self._programs and (change := next(self._programs[key][1].changes(), None)):
            warn(f"{change[1]} has changed, so the module is traced again; keep a value that changes often in a buffer")
            del self._programs[key], self.traces[key]
            self._fit_for_autocast.discard(key)
        if key not in self._programs:
            self._programs[key] = self._compile(key, inputs, args, kwargs)
        device = self._mesh.world.device.type
        if torch.is_autocast_enabled(device) and key not in self._fit_for_autocast:
            check_autocast(self._inner, args, kwargs, torch.get_autocast_dtype(device))
            self._fit_for_autocast.add(key)
        program = self._programs[key][0]
        self.calls += 1
        parts = program.run(self._inner, inputs, hash((self.random_seed, self.calls)))
        return self.traces[key].captured.output_structure.fill(
            part
            if set(output.placements) <= {"R"}
            else distributed_tensor(part, self.device_mesh, output.shape, output.placements)
            for part, output in zip(parts, program.outputs)
        )


def run_as_graph(
    module: nn.Module, plan: Plan, world: World, seed: int, initialize: Initializer | None, gather_outputs: bool
) -> GraphModule:
    mesh, device_mesh = Mesh(world, plan.mesh, plan.per_node), startup.device_mesh(world, plan.mesh)
    placements = {each.name: each.placements for each in plan.parameters}
    shard_parameters(
        module, world, lambda name, values: own_part(values, mesh, device_mesh, placements[name]), initialize, seed
    )
    return GraphModule(module, plan, mesh, seed, gather_outputs)
