"""Gives a rank its part of a call's tensors, and the caller what they expect of the results."""

from __future__ import annotations

import copy
import math
from collections import UserDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.utils import _pytree as pytree

from eaves.graphs.tracing import input_names
from eaves.parallel import PlanError
from eaves.parallel.attached.axis import chunks, exchange, scale_gradient
from eaves.parallel.attached.grid import Grid
from eaves.parallel.attached.options import Options
from eaves.parallel.attached.tensors import Activations, as_dtensor
from eaves.parallel.plan import Runtime


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """Also inside a tokenizer's result, which is no dictionary to PyTorch."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, UserDict):
            leaf = copy.copy(leaf)
            leaf.data = map_tensors(function, leaf.data)
        return function(leaf) if isinstance(leaf, Tensor) else leaf

    return pytree.tree_map(visit, tree)


def is_loss(leaf: object) -> bool:
    return isinstance(leaf, Tensor) and leaf.dim() == 0 and leaf.is_floating_point()


def even_shares(samples: int, ranks: int) -> list[int]:
    """As DTensor would cut them, unless that leaves a rank with none when it could have some."""
    if min(usual := chunks(samples, ranks)) > 0:
        return usual
    return [samples // ranks + (rank < samples % ranks) for rank in range(ranks)]


@dataclass
class Call:
    """A call's arguments, and where each of its tensors has the batch."""

    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    dims: list[int | None]
    samples: int

    @classmethod
    def of(cls, args: tuple[Any, ...], kwargs: dict[str, Any], runtime: Runtime, every_input: bool = False) -> Call:
        tensors: list[Tensor] = []
        map_tensors(tensors.append, (args, kwargs))
        names = input_names(args, kwargs)
        whole = (
            [name in runtime.whole_inputs and not every_input for name in names]
            if len(names) == len(tensors)
            else [False] * len(tensors)
        )
        sized = sorted(
            ((is_whole, each) for each, is_whole in zip(tensors, whole) if each.dim() > 0),
            key=lambda pair: (pair[0], pair[1].dim() <= runtime.batch_dim),
        )
        if not sized:
            raise PlanError(
                "the call has no tensor with a batch; pass tensors, or tuples, lists and dictionaries of them"
            )
        first = sized[0][1]
        samples = first.shape[min(runtime.batch_dim, first.dim() - 1)]

        def dim_of(tensor: Tensor) -> int | None:
            return next((dim for dim in (runtime.batch_dim, 0) if tensor.shape[dim : dim + 1] == (samples,)), None)

        return cls(
            (args, kwargs), [None if is_whole else dim_of(each) for each, is_whole in zip(tensors, whole)], samples
        )

    def mapped(self, function: Callable[[Tensor, int | None], Tensor]) -> Any:
        dims = iter(self.dims)
        return map_tensors(lambda tensor: function(tensor, next(dims)), self.arguments)

    def part(self, start: int, length: int, device: torch.device, dtype: torch.dtype | None) -> Any:
        def take(tensor: Tensor, dim: int | None) -> Tensor:
            own = tensor if dim is None else tensor.narrow(dim, start, length).contiguous()
            return own.to(device, dtype if own.is_floating_point() else None, non_blocking=device.type == "cuda")

        return self.mapped(take)


class Results:
    def __init__(self, runtime: Runtime, grid: Grid, activations: Activations, options: Options) -> None:
        self.runtime, self.grid, self.activations, self.options = runtime, grid, activations, options

    def gathered(self, tensor: Tensor, dim: int, shares: list[int]) -> Tensor:
        """Each sample may have several rows."""
        data = self.grid.data
        rows = tensor.shape[dim] // max(1, shares[data.index])
        lengths, shape = [rows * each for each in shares], tensor.shape

        def back(gradient: Tensor) -> Tensor:
            return data.own(gradient, dim, lengths) if shares[data.index] else gradient.new_zeros(shape)

        return tensor if data.size == 1 else exchange(tensor, lambda each: data.gather(each, dim, lengths), back)

    def _left_in_place(self, tensor: Tensor, dim: int | None, shares: list[int]) -> Tensor:
        placements = tensor.placements if isinstance(tensor, DTensor) else (Replicate(), Replicate())
        if any(type(each) not in (Shard, Replicate) or (dim is not None and each.is_shard(dim)) for each in placements):
            placements = Replicate(), Replicate()
        local = self.activations.local(tensor, *placements)
        if placements[0] == Replicate():
            local = scale_gradient(local, 1 / self.runtime.cp)
        if dim is None and placements == (Replicate(), Replicate()):
            return local
        if self.runtime.gathers and dim is None:
            return as_dtensor(local, self.activations.mesh, placements, tensor.shape)
        shape = [sum(shares) if index == dim else size for index, size in enumerate(tensor.shape)]
        return as_dtensor(
            local, self.grid.whole["dp", "cp", "tp"], (Replicate() if dim is None else Shard(dim), *placements), shape
        )

    def _dims(self, tensors: list[Tensor], own: int) -> Iterator[int | None]:
        as_planned = tuple(each.dim() for each in tensors) == self.runtime.output_ranks and not self.runtime.from_config
        for index, tensor in enumerate(tensors):
            if as_planned:
                yield None if self.runtime.output_dims[index] < 0 else self.runtime.output_dims[index]
            elif self.runtime.gathers:
                yield None
            else:
                yield next(
                    (dim for dim in (self.runtime.batch_dim, 0) if dim < tensor.dim() and tensor.shape[dim] % own == 0),
                    None,
                )

    def finish(self, outputs: Any, shares: list[int] | None, own: int, whole: bool = False) -> Any:
        """`shares` has each rank's samples, unless the caller is to get only this rank's `own`."""
        leaves, spec = pytree.tree_flatten(outputs)
        tensors = [each for each in leaves if isinstance(each, Tensor)]
        lazily = not whole and (any(map(is_loss, tensors)) or not self.options.gather_outputs)
        copies = 1 if self.runtime.gathers else self.runtime.dp

        def finish(tensor: Tensor, dim: int | None) -> Tensor:
            if dim is None or shares is None:
                tensor, dim = scale_gradient(tensor, 1 / copies), None
            is_split = isinstance(tensor, DTensor) or (dim is not None and self.runtime.dp > 1)
            cut_alike = dim is None or (
                shares == chunks(sum(shares or ()), self.runtime.dp)
                and math.prod(shares or ()) > 0
                and tensor.shape[dim] == own
            )
            if lazily and tensor.dim() > 0 and is_split and cut_alike:
                return self._left_in_place(tensor, dim, shares or [])
            plain = scale_gradient(self.activations.local(tensor), 1 / self.runtime.cp)
            return plain if dim is None or shares is None else self.gathered(plain, dim, shares)

        finished = map(finish, tensors, self._dims(tensors, own))
        return pytree.tree_unflatten([next(finished) if isinstance(each, Tensor) else each for each in leaves], spec)
