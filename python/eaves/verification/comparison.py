"""Trains a module under a plan and in one process, and finds the largest differences."""

from __future__ import annotations

import contextlib
import copy
import math
import operator
import random
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._C._distributed_c10d import _resolve_process_group
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from eaves.graphs.emitter import aten, bind
from eaves.graphs.tracing import call_arguments
from eaves.parallel import startup
from eaves.parallel.entry import DEFAULT_TIMEOUT_SECONDS, parallelize
from eaves.parallel.graph.traces import Trace
from eaves.parallel.mesh import Mesh
from eaves.parallel.plan import Plan

LEARNING_RATE = 0.01
LARGEST_CHECK_BYTES = 1024  # The ranks compare their inputs in messages as small as this.
COLLECTIVE = re.compile(r"_c10d_functional::(all_|reduce_scatter)")


@dataclass
class Comparison:
    """As one rank sees it. Bytes are those that it sends in one step."""

    loss: float = 0.0  # At the first step.
    loss_error: float = 0.0
    gradient_error: float = 0.0
    worst_gradient: str | None = None
    buffer_error: float = 0.0
    sent_bytes: float = 0.0
    socket_bytes: int | None = None


def predicted_bytes(plan: Plan) -> float:
    """The plan's own count, except that NCCL's trees and switches are taken as the rings that run here."""
    if plan.runtime is not None:
        return plan.runtime.comm_bytes
    total = 0.0
    for move in plan.collectives():
        members = math.prod(plan.mesh[axis] for axis in move.axes)
        is_ring = plan.backend != "nccl" or move.kind != "all_reduce"
        total += move.sent_bytes if is_ring else 2 * move.size * (members - 1) / members
    return total


def _written_bytes() -> int | None:
    """By this process, as Linux counts them. That includes what gloo writes to its sockets."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path("/proc/self/io").read_text().split()[3])
    return None


class Observer(TorchDispatchMode):
    """Counts the bytes that reach the backend, and makes two runs draw the same numbers."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.sent_bytes = 0.0
        self.socket_bytes: int | None = 0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        before = _written_bytes()
        with self:
            yield
        after = _written_bytes()
        if before is None or after is None or self.socket_bytes is None:
            self.socket_bytes = None
        else:
            self.socket_bytes += after - before

    def _count(self, name: str, args: Any) -> None:
        leaves = pytree.tree_leaves(args)
        size = max((each.nbytes for each in leaves if isinstance(each, Tensor)), default=0)
        if name.startswith("c10d"):
            group = dist.ProcessGroup.unbox(next(each for each in leaves if isinstance(each, torch.ScriptObject)))
        else:  # DTensor's take the group's name, and do not take their result.
            group = args[-1] if isinstance(args[-1], dist.ProcessGroup) else _resolve_process_group(args[-1])
            size *= group.size() if "all_gather" in name else 1
        if "recv" in name or ("send" not in name and group is dist.group.WORLD and size <= LARGEST_CHECK_BYTES):
            return
        share = 1 if "send" in name else (group.size() - 1) / group.size()
        self.sent_bytes += (2 if "allreduce" in name.replace("_", "") else 1) * size * share

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if DTensor in types:  # It comes back here with its local tensors and its collectives.
            return NotImplemented
        if func.namespace == "c10d" or COLLECTIVE.match(func.name()):
            self._count(func.name(), args)
        # A shard's mask cannot be the same as its part of a whole one, so each mask is replaced by its mean.
        elif func is aten.bernoulli_.float:
            return args[0].fill_(bind(func, args, kwargs)["p"])
        elif func is aten.native_dropout.default:
            return func(args[0], 0.0, True)
        elif "attention" in func.name() and bind(func, args, kwargs).get("dropout_p"):
            return func(**{**bind(func, args, kwargs), "dropout_p": 0.0})
        elif torch.Tag.nondeterministic_seeded in func.tags:  # No plan splits these.
            torch.manual_seed(0)
        return func(*args, **kwargs)


class _Types(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[torch.dtype] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.requires_grad:
            self.seen.add(result.dtype)
        return result


def trained_types(module: nn.Module, inputs: Any) -> set[torch.dtype]:
    """Of the tensors that gradients flow through. A model in fp64 may still compute its loss in fp32."""
    args, kwargs = call_arguments(inputs)
    spare, types = copy.deepcopy(module), _Types()
    with types:
        spare(*args, **kwargs)
    return types.seen


def _loss_of(outputs: Any) -> Tensor:
    """The first scalar, or else the squared distance of the outputs from fixed targets."""
    tensors = [each for each in pytree.tree_leaves(outputs) if isinstance(each, Tensor) and each.is_floating_point()]
    if scalars := [each for each in tensors if each.dim() == 0]:
        return scalars[0]
    whole = [each.full_tensor() if isinstance(each, DTensor) else each for each in tensors]
    targets = [torch.arange(each.numel(), device=each.device).view(each.shape) % 3 for each in whole]
    return torch.stack([(each - target).square().mean() for each, target in zip(whole, targets)]).sum()


def _step(module: nn.Module, args: Any, kwargs: Any) -> tuple[Tensor, Observer]:
    observer = Observer()
    module.zero_grad()
    with observer.watching():
        outputs = module(*args, **kwargs)
    loss = _loss_of(outputs)
    with observer.watching():
        loss.backward()
    return loss.detach(), observer


def _largest(tensor: Tensor) -> float:
    """Infinite if there is a NaN, which would otherwise lose every comparison."""
    largest = float(tensor.abs().max()) if tensor.numel() else 0.0
    return math.inf if math.isnan(largest) else largest


def _relative(difference: float, scale: float) -> float:
    return difference / scale if 0 < scale < math.inf else difference


@torch.no_grad()
def _local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _gradient_of(parameter: Tensor) -> Tensor:
    return torch.zeros_like(_local(parameter)) if parameter.grad is None else _local(parameter.grad)


def _use_full_precision() -> None:
    """The model's file may have let TF32 or bf16 stand in for fp32, as cuDNN does by default."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    # From PyTorch 2.9, each of these overrides the two above, or else inherits `torch.backends.fp32_precision`.
    if hasattr(torch.backends, "fp32_precision"):
        for setting in ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"):
            operator.attrgetter(setting)(torch.backends).fp32_precision = "ieee"


def compare(
    module: nn.Module,
    inputs: Any,
    plan: Plan,
    steps: int,
    traces: dict[Hashable, Trace],
    device: str = "cpu",
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
) -> Comparison:
    """Every rank calls it, with at least two steps: the first also sets up the collectives. It uses up `module`.

    Rank 0 trains `module` itself as the reference, since a copy may lack a hook. Every step starts from the reference's
    weights and buffers, so that rounding does not build up.
    """
    _use_full_precision()
    world = startup.join(startup.choose_device(device), timeout)
    mesh = Mesh(world, plan.mesh, plan.per_node)
    args, kwargs = pytree.tree_map_only(Tensor, lambda each: each.to(world.device), call_arguments(inputs))
    plain = None
    likes = {name: each.to("meta") for name, each in module.named_parameters()}
    if world.rank == 0:
        module, plain = copy.deepcopy(module), module.to(world.device)
    model = parallelize(module, plan, device=world.device, gather_outputs=False, timeout=timeout)
    if plan.runtime is None:
        model.traces = traces
    held, placements = dict(model.named_parameters()), {each.name: each.placements for each in plan.parameters}

    def own_part(whole: Tensor, name: str) -> Tensor:
        if plan.runtime is None:
            return mesh.shard(whole, placements[name])
        return _local(distribute_tensor(whole, held[name].device_mesh, held[name].placements, src_data_rank=None))

    def from_rank_0(tensor: Tensor | None, like: Tensor) -> Tensor:
        return world.broadcast(torch.empty(like.shape, dtype=like.dtype) if tensor is None else tensor)

    result = Comparison()
    for step in range(steps):
        random.seed(step)
        loss, observer = _step(model, args, kwargs)
        random.seed(step)
        result.sent_bytes, result.socket_bytes = observer.sent_bytes, observer.socket_bytes if world.is_gloo else None
        right = from_rank_0(None if plain is None else _step(plain, args, kwargs)[0], loss)
        result.loss = float(right) if step == 0 else result.loss
        result.loss_error = max(result.loss_error, _relative(_largest(loss - right), _largest(right)))

        differences, scale = {"": 0.0}, 0.0
        for name, like in likes.items():
            right = from_rank_0(None if plain is None else _gradient_of(plain.get_parameter(name)), like)
            scale = max(scale, _largest(right))
            # Clipped, so that a steep loss does not send the weights off to infinity. On the shards themselves:
            # DTensor's first call for each shape takes far longer than a small model's step.
            update = LEARNING_RATE * right.clamp(-1, 1) if right.is_floating_point() else torch.zeros_like(right)
            if name in held:  # Otherwise it is on another stage.
                differences[name] = _largest(_gradient_of(held[name]) - own_part(right, name))
                _local(held[name]).detach().sub_(own_part(update, name))
            if plain is not None:
                plain.get_parameter(name).detach().sub_(update)
        worst = max(differences, key=differences.__getitem__)
        if _relative(differences[worst], scale) > result.gradient_error:
            result.gradient_error, result.worst_gradient = _relative(differences[worst], scale), worst

        for name, buffer in model.named_buffers():
            right = from_rank_0(None if plain is None else plain.get_buffer(name), buffer)
            # A mask may hold infinities.
            difference = _largest((buffer.double() - right.double()).masked_fill(buffer == right, 0))
            result.buffer_error = max(result.buffer_error, _relative(difference, max(1.0, _largest(right.double()))))
            if difference:
                buffer.copy_(right)
    return result
