"""A module's graph for each way in which it is called."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import CodeType
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.utils import _pytree as pytree

from eaves.graphs.capture import Captured, capture
from eaves.graphs.tracing import trace as trace_only
from eaves.parallel import PlanError
from eaves.parallel.graph.guards import AUTOCAST, DATA, Watcher, check_repeatable

PREFIX = "inner."


class _Caller(torch.nn.Module):
    """Always in training mode itself, so that tracing leaves the module in the mode that it is in.

    It calls the module once for each watcher.
    """

    def __init__(self, inner: torch.nn.Module, watchers: Sequence[Watcher]) -> None:
        super().__init__()
        self.inner = inner
        self.watchers: Callable[[], Sequence[Watcher]] = lambda: (
            watchers
        )  # torch.export does not look inside functions.

    def forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outputs = [watcher.run(self.inner, args, kwargs) for watcher in self.watchers()]
        self.watchers()[0].state.restore()
        return outputs[0]


@dataclasses.dataclass(frozen=True)
class Trace:
    """It keeps none of the module's tensors, except constants."""

    captured: Captured
    training: bool
    inputs: list[Node]
    parameters: dict[str, Node]
    buffers: dict[str, Node]
    constants: dict[Node, Tensor]
    functions: dict[CodeType, dict[str, Any]]  # The Python that ran, and its globals.


def _leaf_key(leaf: Any) -> Hashable:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    return (type(leaf), leaf) if isinstance(leaf, Hashable) else id(leaf)


def signature(
    parts: Iterable[torch.nn.Module], parameters: Iterable[Tensor], call: Any
) -> tuple[Hashable, list[Tensor]]:
    """All that a graph depends on, and the tensors among `call`, which is (args, kwargs)."""
    leaves, spec = pytree.tree_flatten(call)
    modes = tuple(part.training for part in parts), tuple(each.requires_grad for each in parameters)
    return (repr(spec), *map(_leaf_key, leaves), modes), [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _check_constant(tensor: Tensor, watcher: Watcher) -> None:
    if id(tensor) in watcher.hidden:
        raise PlanError(f"{watcher.hidden[id(tensor)]}: {DATA}")
    if isinstance(tensor, FakeTensor):
        raise PlanError("the module uses a tensor without values, which an earlier trace left in a cache; clear that")


def check_autocast(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dtype: torch.dtype) -> None:
    """Under the caller's autocast every operator follows it, and a graph has dropped its casts from fp32 to fp32."""
    watcher = Watcher()
    with torch.inference_mode(False), torch.autocast("cpu", dtype):
        trace_only(_Caller(module, [watcher]), (args, kwargs))
    if watcher.widened and any(each.dtype == torch.float32 for each in module.parameters()):
        raise PlanError(f"{next(iter(watcher.widened.values()))}: {AUTOCAST.format('a cast to fp32 under autocast')}")


def trace_call(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
    """Raises PlanError if the graph would not do what the module does."""
    watcher = Watcher()
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        captured = capture(_Caller(module, [watcher]), (args, kwargs))
        if watcher.changed:
            twice = Watcher(watcher.changed), Watcher(watcher.changed)
            trace_only(_Caller(module, twice), (args, kwargs))
            check_repeatable(*twice)
    trace = Trace(dataclasses.replace(captured, sources={}), module.training, [], {}, {}, {}, watcher.functions)
    for node, source in captured.sources.items():
        if source.role == "input":
            trace.inputs.append(node)
        elif source.name.startswith(PREFIX):
            (trace.parameters if source.role == "parameter" else trace.buffers)[source.name[len(PREFIX) :]] = node
        else:
            _check_constant(source.tensor, watcher)
            trace.constants[node] = source.tensor
    for node in captured.calls():
        path, kind = node.meta["module"]
        node.meta["module"] = path[len(PREFIX) :], kind
    return trace
