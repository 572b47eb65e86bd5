"""Makes PyTorch's gradient clipping count the gradients on every rank.

Its own total would leave out a pipeline's other stages without a word, and fails on DTensors of several meshes. It has
no hook, so the two functions that it calls are replaced. Other tensors still go to the originals.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.nn.utils import clip_grad

from eaves.parallel.attached.tensors import local_of

if TYPE_CHECKING:
    from eaves.parallel.attached.engine import Engine

_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
_original = clip_grad._get_total_norm
_scale = clip_grad._clip_grads_with_norm_


def _copies(engine: Engine, weight: Any) -> int:
    """How many ranks hold each element."""
    pieces = math.prod(
        size for size, each in zip(weight.device_mesh.shape, weight.placements) if not each.is_replicate()
    )
    ends = 2 if any(weight is each for each in engine.on_both_ends) else 1
    return int(engine.grid.world.ranks // engine.runtime.pp // pieces * ends)


@torch.no_grad()
def total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    owners = {
        id(tensor): (engine, each)
        for engine in _engines
        for each in engine.parameters
        for tensor in (each, each.grad)
        if tensor is not None
    }
    engine = next((owners[id(each)][0] for each in listed if id(each) in owners), None)
    if not listed:  # A stage whose weights are all frozen still takes part.
        engine = next(
            (each for each in _engines if each.pipeline is not None and all(p.grad is None for p in each.parameters)),
            None,
        )
    if engine is None:
        return _original(listed, norm_type, error_if_nonfinite, foreach, *[dtype] * (dtype is not None))

    world, order = engine.grid.world, float(norm_type)
    total = torch.zeros(1, dtype=torch.float64, device=world.device)
    for tensor in listed:
        if id(tensor) in owners:
            local, copies = local_of(tensor), _copies(*owners[id(tensor)])
        else:
            local, copies = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor, world.ranks
        if local.numel() > 0:
            norm = torch.linalg.vector_norm(local, order, dtype=dtype).double()
            total = total.maximum(norm) if order == math.inf else total + norm**order / copies
    world.watchdog.wait(
        dist.all_reduce(total, dist.ReduceOp.MAX if order == math.inf else dist.ReduceOp.SUM, async_op=True)
    )
    result = total[0] if order == math.inf else total[0] ** (1 / order)
    if error_if_nonfinite and not result.isfinite():
        raise RuntimeError(f"The total norm of order {order} for gradients is non-finite, so it cannot be clipped")
    return result.to(dtype or torch.promote_types(engine.parameters[0].dtype, torch.float32))


def scale_by_mesh(parameters: Tensor | Iterable[Tensor], *args: Any, **kwargs: Any) -> None:
    groups: dict[Any, list[Tensor]] = {}
    for each in [parameters] if isinstance(parameters, Tensor) else parameters:
        groups.setdefault(getattr(each, "device_mesh", None), []).append(each)
    for group in groups.values():
        _scale(group, *args, **kwargs)


def span_ranks(engine: Engine) -> None:
    _engines.add(engine)
    clip_grad._get_total_norm = torch.nn.utils.get_total_norm = total_norm
    clip_grad._clip_grads_with_norm_ = torch.nn.utils.clip_grads_with_norm_ = scale_by_mesh
