"""Replaces a module's parameters with DTensors, and puts its buffers on the device."""

from __future__ import annotations

import inspect
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from eaves.parallel import PlanError
from eaves.parallel.collectives import World, checksum
from eaves.parallel.mesh import Mesh
from eaves.parallel.plan import Placements, Plan, Shape
from eaves.parallel.user_code import line_of_call, line_of_definition

Initializer = Callable[[nn.Module], object]
Placer = Callable[[str, Tensor], Tensor]  # From a parameter's name and whole values to what this rank keeps.

# The names of parameters that have been replaced, and that something still holds.
_replaced: Any = WeakIdKeyDictionary()


def _refuse_replaced_parameters(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for parameter in (each for group in optimizer.param_groups for each in group["params"]) if _replaced else ():
        if parameter in _replaced:
            raise PlanError(
                f"{line_of_call(inspect.currentframe())}: this optimizer holds the {_replaced[parameter]} that "
                "parallelize replaced, and would train nothing; make it after parallelize"
            )


register_optimizer_step_pre_hook(_refuse_replaced_parameters)


def distributed_tensor(local: Tensor, device_mesh: DeviceMesh, shape: Shape, placements: Placements) -> DTensor:
    kinds = [{"R": Replicate(), "P": Partial()}.get(each) or Shard(int(each[1:])) for each in placements]
    stride = torch.empty(shape, device="meta").stride()
    return DTensor.from_local(
        local, device_mesh, kinds or [Replicate()], run_check=False, shape=torch.Size(shape), stride=stride
    )


def _own_tensors(part: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Parameters, buffers and plain attributes."""
    for store in (part._parameters, part._buffers, vars(part)):
        yield from [(name, each) for name, each in store.items() if isinstance(each, Tensor)]


def _innermost_first(module: nn.Module) -> list[nn.Module]:
    parts: list[nn.Module] = []
    module.apply(parts.append)
    return list(dict.fromkeys(parts))


def _reset_method(part: nn.Module) -> Callable[[], object] | None:
    return getattr(part, "reset_parameters", None) or getattr(part, "_reset_parameters", None)


def other_model(plan: Plan, difference: str) -> PlanError:
    return PlanError(f"{plan.source} was made for another model: {difference}")


def check_parameters(module: nn.Module, plan: Plan) -> None:
    own = dict(module.named_parameters())
    for planned in plan.parameters:
        parameter = own.pop(planned.name, None)
        if parameter is None:
            tied = planned.name in dict(module.named_parameters(remove_duplicate=False))
            state = "is tied to another in the module" if tied else f"is not in this {type(module).__name__}"
            raise other_model(plan, f"its {plan.model} has a parameter {planned.name}, which {state}")
        if tuple(parameter.shape) != planned.shape:
            raise other_model(
                plan, f"{planned.name} is {list(planned.shape)} in the plan and {list(parameter.shape)} in the module"
            )
    if own:
        raise other_model(plan, f"the module has a parameter {next(iter(own))}, which the plan lacks")


def refuse_hooks(hooks: Mapping[int, Any] | None, what: str, name: str = "") -> None:
    for hook in hooks.values() if hooks else ():
        raise PlanError(
            f"{line_of_definition(hook)}: this is {what} {name or 'the module'}, which a plan cannot keep; "
            "remove it, and change any gradients after backward instead"
        )


def check_parameter_hooks(parameters: Mapping[str, Tensor]) -> None:
    for name, parameter in parameters.items():
        refuse_hooks(parameter._backward_hooks, "a gradient hook on", name)
        refuse_hooks(parameter._post_accumulate_grad_hooks, "a post-accumulate gradient hook on", name)


def check_initializable(module: nn.Module, initialize: Initializer | None) -> None:
    for path, part in module.named_modules():
        for name, tensor in _own_tensors(part):
            full = f"{path}.{name}" if path else name
            if isinstance(tensor, DTensor):
                raise PlanError(f"{full} is a DTensor already; parallelize takes a plain module, once")
            if tensor.is_meta and initialize is None and _reset_method(part) is None:
                raise PlanError(
                    f"{full} is on the meta device, and {type(part).__name__} has no reset_parameters to give it "
                    "values; pass initialize=FUNCTION"
                )


class _Sharder:
    def __init__(self, module: nn.Module, world: World, placer: Placer) -> None:
        self.world, self.placer = world, placer
        self.names = {id(each): name for name, each in module.named_parameters()}
        self.replaced: dict[int, Tensor] = {}  # By the original's id, so that tied tensors stay tied.

    def ranks_agree(self, tensors: list[Tensor]) -> bool:
        own = zlib.crc32(repr([checksum(each) for each in tensors if not each.is_meta]).encode())
        return all(each == [own] for each in self.world.gather([own]))

    def place(self, original: int, values: Tensor, requires_grad: bool) -> Tensor:
        if original not in self.names:
            return values.to(self.world.device)
        return nn.Parameter(self.placer(self.names[original], values.detach()), requires_grad)

    def fill(self, part: nn.Module, initialize: Initializer | None, seed: int) -> None:
        """Gives one module's meta tensors whole values, the same on every rank."""
        own = dict(_own_tensors(part))
        for name, tensor in own.items():  # Resetting must not touch those that have values.
            fresh = torch.zeros_like(tensor, device=self.world.device)
            setattr(part, name, nn.Parameter(fresh, tensor.requires_grad) if name in part._parameters else fresh)
        with torch.no_grad(), torch.random.fork_rng([self.world.device] if self.world.device.type == "cuda" else []):
            torch.manual_seed(seed)
            if initialize is not None:
                initialize(part)
            elif (reset := _reset_method(part)) is not None:
                reset()
        for name, tensor in own.items():
            if not tensor.is_meta:
                setattr(part, name, tensor)


def own_part(values: Tensor, mesh: Mesh, device_mesh: DeviceMesh, placements: Placements) -> DTensor:
    """`device_mesh` may lack outer axes of `mesh`."""
    part = mesh.shard(values, placements)
    local = torch.empty(part.shape, dtype=part.dtype, device=mesh.world.device).copy_(part)
    return distributed_tensor(local, device_mesh, tuple(values.shape), placements[-device_mesh.ndim :])


def shard_parameters(
    module: nn.Module,
    world: World,
    placer: Placer,
    initialize: Initializer | None,
    seed: int,
    placed: Callable[[nn.Module], object] = lambda _: None,
) -> None:
    """Values are rank 0's. Of a module on the meta device, only one part's own tensors are ever whole.

    `placed` is called on each part once all that is inside it has been placed.
    """
    sharder = _Sharder(module, world, placer)
    _replaced.update({each: name for name, each in module.named_parameters()})
    parts = _innermost_first(module)
    agreed = sharder.ranks_agree([tensor for part in parts for _, tensor in _own_tensors(part)])
    # Ids are noted while all the originals live. Each is then freed as soon as its shard exists.
    originals = [
        {name: (id(each), each.is_meta, each.requires_grad) for name, each in _own_tensors(part)} for part in parts
    ]
    uses_left = Counter(original for own in originals for original, _, _ in own.values())
    empty = {part for part, own in zip(parts, originals) if any(is_meta for _, is_meta, _ in own.values())}
    for index, (part, own) in enumerate(zip(parts, originals)):
        if part in empty or (initialize is not None and empty and not own):
            sharder.fill(part, initialize, seed + index)
        for name, (original, is_meta, requires_grad) in own.items():
            if original not in sharder.replaced:
                values = getattr(part, name)
                if not agreed and not is_meta and values.numel() > 0:
                    values = world.broadcast(values)
                sharder.replaced[original] = sharder.place(original, values, requires_grad)
            setattr(part, name, sharder.replaced[original])
        placed(part)
        # FSDP replaces them again, and what it replaced must be freed.
        for original, _, _ in own.values():
            uses_left[original] -= 1
            if uses_left[original] == 0:
                del sharder.replaced[original]
