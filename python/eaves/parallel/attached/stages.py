"""Runs one stage of a pipeline through the module's own forward.

The code before the layers runs on every stage, so that each has its masks and positions. Earlier layers hand their
input on, the stage's first layer takes what it received in place of its input, and the call ends as the next stage's
first layer begins. So every hook between two layers runs once on real values.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.utils import _pytree as pytree

from eaves.parallel import PlanError
from eaves.parallel.attached.tensors import Activations
from eaves.parallel.plan import Runtime

Receiver = Callable[[Tensor], Tensor]  # From a tensor of the same shape to the one that the previous stage made.


class _StageEnded(BaseException):
    """No `except Exception` of the user's may catch it."""

    def __init__(self, activation: Tensor) -> None:
        self.activation = activation


def replace_stream(tree: Any, width: int, change: Callable[[Tensor], Tensor]) -> Any:
    """Changes the first tensor that can be what passes from layer to layer."""
    leaves, spec = pytree.tree_flatten(tree)
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, Tensor) and leaf.is_floating_point() and leaf.dim() == 3 and leaf.shape[-1] == width:
            leaves[index] = change(leaf)
            return pytree.tree_unflatten(leaves, spec)
    raise PlanError(f"a layer neither takes nor returns the tensor of width {width} that the plan expects")


def _end_stage(activation: Tensor) -> Tensor:
    raise _StageEnded(activation)


def drop_parameter(part: nn.Module, name: str, device: torch.device, dtype: torch.dtype | None) -> None:
    """Leaves zeros that take no memory, for code that reads another stage's weight on its way to this one's."""
    weight = part._parameters.pop(name)
    assert weight is not None
    vars(part)[name] = torch.zeros((), dtype=dtype or weight.dtype, device=device).expand(weight.shape)


@contextlib.contextmanager
def _real_zeros(layer: nn.Module) -> Iterator[None]:
    dropped = [
        (part, name, each) for part in layer.modules() for name, each in vars(part).items() if isinstance(each, Tensor)
    ]
    for part, name, each in dropped:
        vars(part)[name] = each.contiguous()
    try:
        yield
    finally:
        for part, name, each in dropped:
            vars(part)[name] = each


class Stages:
    def __init__(self, runtime: Runtime, rank: int, activations: Activations) -> None:
        self.runtime, self.activations = runtime, activations
        self.count = len(runtime.stage_layers)
        self.starts = [0, *itertools.accumulate(runtime.stage_layers)]
        self.own = range(rank, self.count, runtime.pp)
        self.stage = 0  # -1 stops before the first layer, to learn what passes between stages.
        self.receive: Receiver = lambda like: like
        self._is_past_layers = False
        self._returned: dict[type[nn.Module], Any] = {}  # What a layer returns, with a stand-in for its tensor.

    def holds_layer(self, index: int) -> bool:
        return any(self.starts[stage] <= index < self.starts[stage + 1] for stage in self.own)

    def attach(self, root: nn.Module, layers: Sequence[nn.Module]) -> None:
        inside = {part for layer in layers for part in layer.modules()}
        for part in root.modules():
            if type(part) is nn.Embedding and part not in inside:
                embed = functools.partial(self._embed, part, part.forward)
                vars(part)["forward"] = functools.wraps(part.forward)(embed)
        for index, layer in enumerate(layers):
            layer.forward = functools.wraps(layer.forward)(functools.partial(self._layer, index, layer, layer.forward))
        layers[-1].register_forward_hook(self._after_layers)
        root.forward = functools.wraps(root.forward)(functools.partial(self._root, root.forward))

    def _embed(self, part: nn.Embedding, forward: Callable[..., Any], indices: Tensor) -> Any:
        if self.stage == 0 or self._is_past_layers:
            return forward(indices)
        return torch.zeros((*indices.shape, part.embedding_dim), dtype=part.weight.dtype, device=indices.device)

    def _root(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._is_past_layers = False
        try:
            outputs = forward(*args, **kwargs)
        except _StageEnded as ended:
            return self._local(ended.activation)
        if self.stage < self.count - 1:
            raise PlanError("the forward pass skipped the layer at which a pipeline stage ends")
        return outputs

    def _local(self, activation: Tensor) -> Tensor:
        stream = self.activations.as_stream(activation)
        return self.activations.local(stream, *stream.placements) if isinstance(stream, DTensor) else stream

    def _received(self, stand_in: Tensor) -> Tensor:
        placements = self.activations.stream_placements(stand_in.shape)
        with torch.no_grad():
            like = self._local(stand_in)
        local = self.receive(like).to(like.dtype)
        return local if local.shape == stand_in.shape else self.activations.wrap(local, *placements, stand_in.shape)

    def _layer(self, index: int, layer: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        width, first, end = self.runtime.width, self.starts[self.stage], self.starts[self.stage + 1]
        if torch._C._current_graph_task_id() >= 0:  # The user's own checkpointing is running it again.
            raise PlanError("in a pipeline, turn the model's own checkpointing off, and plan with --recompute")
        if self.stage < 0 or index == end:
            replace_stream((args, kwargs), width, _end_stage)
        if index < first:
            return self._hand_on(layer, forward, args, kwargs)
        if index == first and self.stage > 0:
            args, kwargs = replace_stream((args, kwargs), width, self._received)
        return forward(*args, **kwargs)

    def _after_layers(self, _: nn.Module, __: Any, outputs: Any) -> Any:
        """The last stage may have only the head."""
        self._is_past_layers = True
        if self.stage < self.count - 1:
            replace_stream(outputs, self.runtime.width, _end_stage)
        has_layers = self.runtime.stage_layers[-1] > 0
        return outputs if has_layers else replace_stream(outputs, self.runtime.width, self._received)

    def _hand_on(self, layer: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The layer's input, in the form of its result. To learn that form, each kind of layer is really run once."""
        width, given = self.runtime.width, []
        replace_stream((args, kwargs), width, lambda each: given.append(each) or each)  # type: ignore[func-returns-value]
        if type(layer) not in self._returned:
            with torch.no_grad(), _real_zeros(layer):
                outputs = replace_stream(forward(*args, **kwargs), width, lambda _: torch.empty(0, 0, width))
            self._returned[type(layer)] = pytree.tree_map_only(
                Tensor, lambda each: each if each.numel() == 0 else None, outputs
            )
        return replace_stream(self._returned[type(layer)], width, lambda _: given[0])
