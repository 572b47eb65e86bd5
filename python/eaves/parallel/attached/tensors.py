"""Activations that are split over the context-parallel and tensor-parallel ranks, as DTensors on that mesh."""

from __future__ import annotations

import contextlib
import functools
import logging
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from eaves.parallel.attached.axis import Axis, chunks, exchange
from eaves.parallel.attached.grid import Grid

Function = TypeVar("Function", bound="Callable[..., Any]")
WHOLE = Replicate()
TOKENS = Shard(1)

# DTensor advises, on every rank, to join mesh dimensions that are not the user's to change.
logging.getLogger("torch.distributed.tensor._redistribute").addFilter(
    lambda line: "sequential" not in line.getMessage()
)


@functools.lru_cache(maxsize=4096)
def _spec_of(mesh: Any, placements: tuple[Placement, ...], shape: torch.Size, dtype: torch.dtype) -> DTensorSpec:
    return DTensorSpec(mesh, placements, TensorMeta(shape, torch.empty(shape, device="meta").stride(), dtype))


def as_dtensor(local: Tensor, mesh: Any, placements: Sequence[Placement], shape: Sequence[int]) -> DTensor:
    spec = _spec_of(mesh, tuple(placements), torch.Size(shape), local.dtype)
    if local.requires_grad and torch.is_grad_enabled():
        return DTensor.from_local(local, mesh, placements, run_check=False, shape=spec.shape, stride=spec.stride)
    # Several times faster than from_local, and a layer makes dozens.
    return DTensor(local.detach(), spec, requires_grad=False)


def uncompiled(function: Function) -> Function:
    """torch.compiler.disable, with the function's type kept."""
    return cast("Function", torch.compiler.disable(function))


def local_of(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _placed(tensor: DTensor, placements: tuple[Placement, Placement]) -> DTensor:
    return tensor if tensor.placements == placements else tensor.redistribute(placements=placements)


@contextlib.contextmanager
def own_randomness(device: torch.device, salt: int) -> Iterator[None]:
    """Ranks that share a random state draw different numbers inside, and still share it afterwards."""
    seed = int(torch.randint(1 << 62, (), device="cpu"))
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed_device(device, hash((seed, salt)))
        yield


def seed_device(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


class Activations:
    def __init__(self, grid: Grid, sequence_parallel: bool) -> None:
        self.mesh, self.context, self.tensor = grid.activations, grid.context, grid.tensor
        self.sequence_parallel = sequence_parallel

    def holds(self, tensor: object) -> bool:
        return isinstance(tensor, DTensor) and tensor.device_mesh == self.mesh

    def wrap(
        self, local: Tensor, context: Placement = WHOLE, tensor: Placement = WHOLE, shape: Sequence[int] | None = None
    ) -> DTensor:
        whole = local.shape if shape is None else shape
        wanted = (WHOLE if self.context.size == 1 else context), (WHOLE if self.tensor.size == 1 else tensor)

        def back(gradient: Tensor) -> Tensor:
            assert isinstance(gradient, DTensor)
            is_share = wanted[0] == WHOLE and gradient.placements[0].is_partial()
            own = _placed(gradient, (Partial() if is_share else wanted[0], wanted[1]))._local_tensor
            return own / self.context.size if wanted[0] == WHOLE and not is_share and self.context.size > 1 else own

        result = exchange(local, lambda each: as_dtensor(each.contiguous(), self.mesh, wanted, whole), back)
        assert isinstance(result, DTensor)
        return result

    def adopt(self, tensor: Tensor) -> DTensor:
        """Any tensor on this mesh. A DTensor of another is a weight that is split over the tensor-parallel ranks."""
        if not isinstance(tensor, DTensor):
            return self.wrap(tensor)
        return (
            tensor if self.holds(tensor) else self.wrap(tensor.to_local(), WHOLE, tensor.placements[-1], tensor.shape)
        )

    def local(self, tensor: Tensor, context: Placement = WHOLE, own: Placement = WHOLE) -> Tensor:
        """This rank's part under those placements."""
        wanted = (WHOLE if self.context.size == 1 else context), (WHOLE if self.tensor.size == 1 else own)
        if not isinstance(tensor, DTensor) and wanted == (WHOLE, WHOLE):
            return tensor
        shared = wanted[0] == WHOLE and self.context.size > 1
        placements, shape = (Partial() if shared else wanted[0], wanted[1]), tensor.shape
        return exchange(
            _placed(self.adopt(tensor), wanted),
            operator.attrgetter("_local_tensor"),
            lambda gradient: as_dtensor(gradient.contiguous(), self.mesh, placements, shape),
        )

    def token_placements(self, tensor: Tensor) -> tuple[Placement, Placement]:
        """How its tokens are split now, leaving out any other split."""
        if not isinstance(tensor, DTensor) or not self.holds(tensor) or tensor.dim() < 3:
            return WHOLE, WHOLE
        context, own = (TOKENS if each == TOKENS else WHOLE for each in tensor.placements)
        return context, own

    def stream_placements(self, shape: Sequence[int]) -> tuple[Placement, Placement]:
        """How what passes from layer to layer is split. A sequence that would leave a rank nothing stays whole."""
        ways = self.tensor.size if self.sequence_parallel else 1
        if len(shape) != 3 or min(min(chunks(each, ways)) for each in chunks(shape[1], self.context.size)) == 0:
            return WHOLE, WHOLE
        return TOKENS if self.context.size > 1 else WHOLE, TOKENS if ways > 1 else WHOLE

    def token_lengths(self, shape: Sequence[int], context: Placement) -> list[int]:
        """Each tensor-parallel rank's share of this context's tokens."""
        own = chunks(shape[1], self.context.size)[self.context.index] if context == TOKENS else shape[1]
        return chunks(own, self.tensor.size)

    def own_context(self, tensor: Tensor, context: Placement) -> Tensor:
        return self.context.own(tensor, 1, chunks(tensor.shape[1], self.context.size)) if context == TOKENS else tensor

    def as_stream(self, tensor: Tensor) -> Tensor:
        context, own = self.stream_placements(tensor.shape)
        if (context, own) == (WHOLE, WHOLE):
            return self.local(tensor)
        if isinstance(tensor, DTensor):
            return _placed(tensor, (context, own))
        local = self.own_context(tensor, context)
        if own == TOKENS:
            local = self.tensor.moved(local, "own", "gather", 1, self.token_lengths(tensor.shape, context))
        return self.wrap(local, context, own, tensor.shape)

    def part_index(self, placements: Sequence[Placement]) -> int:
        """The same on ranks that hold the same part."""
        axes: list[Axis] = [self.context, self.tensor]
        return hash(tuple(0 if each == WHOLE else axis.index for axis, each in zip(axes, placements)))
