"""Runs torch.export on stand-ins for a module's tensors.

The stand-ins are meta tensors that claim to be on the CPU. Models branch on the device, and kernels' layouts differ
with it, so tracing always on the same one is what gives a module the same graph wherever its weights are.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointFunction

from eaves.graphs import ExportError

# What torch.export's paths start with, since it sees the user's module inside a wrapper.
ROOT = "root"


@dataclass(frozen=True)
class Source:
    """A tensor that the graph starts from."""

    role: str  # "input", "parameter" or "buffer"
    name: str
    tensor: torch.Tensor  # The module's own, a constant, or the example input.


@dataclass(frozen=True)
class Structure:
    """How tensors sit in nested tuples, dictionaries and dataclasses."""

    spec: pytree.TreeSpec
    leaves: list[Any]  # With `...` where a tensor goes.

    def fill(self, tensors: Any) -> Any:
        remaining = iter(tensors)
        return pytree.tree_unflatten([next(remaining) if leaf is ... else leaf for leaf in self.leaves], self.spec)


@dataclass(frozen=True)
class Observed:
    """What the forward pass did that its graph does not show."""

    outputs: Structure
    reassigned: list[str]  # The paths of buffers that were given a new tensor.
    custom_backwards: list[str]


@dataclass(frozen=True)
class Traced:
    program: torch.fx.GraphModule  # Returns the module's output tensors, and then the new ones of `reassigned`.
    sources: list[Source]  # One for each placeholder. Tied weights share one.
    inputs: Structure  # Of (args, kwargs).
    outputs: Structure
    reassigned: list[Source]
    custom_backwards: list[str]


def call_arguments(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Example inputs as positional and keyword arguments."""
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return (tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)), {}


def _take_apart(tree: Any) -> tuple[list[torch.Tensor], Structure]:
    leaves, spec = pytree.tree_flatten(tree)
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    return tensors, Structure(spec, [... if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves])


def input_names(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    names = []
    for key, value in [*((f"input_{index}", each) for index, each in enumerate(args)), *kwargs.items()]:
        count = len(_take_apart(value)[0])
        names += [key] if count == 1 else [f"{key}_{index}" for index in range(count)]
    return names


def autograd_functions(results: list[torch.Tensor]) -> list[Any]:
    """The autograd functions behind `results`. A trace holds only their forward pass."""
    seen: set[Any] = set()
    waiting: list[Any] = [each.grad_fn for each in results]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    classes = {node._forward_cls for node in seen if hasattr(node, "_forward_cls")}
    # PyTorch's own, for checkpointing and hooks, leave the gradient as it is.
    return sorted((each for each in classes if not each.__module__.startswith("torch.")), key=lambda x: x.__name__)


class _Flat(torch.nn.Module):
    """Takes and returns tensors alone, so that torch.export need not know the model's own types."""

    def __init__(self, module: torch.nn.Module, inputs: Structure, reports: list[Observed]) -> None:
        super().__init__()
        self.add_module(ROOT, module)
        # torch.export copies and restores attributes, but does not look inside functions.
        self.arguments = inputs.fill
        self.report = reports.append

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        args, kwargs = self.arguments(tensors)
        module = getattr(self, ROOT)
        before = dict(module.named_buffers(remove_duplicate=False))
        results, structure = _take_apart(module(*args, **kwargs))
        after = module.named_buffers(remove_duplicate=False)
        reassigned = {name: tensor for name, tensor in after if before.get(name, tensor) is not tensor}
        # Another object, such as a cache of keys, would hold tensors of the trace.
        plain = [leaf if leaf is ... or isinstance(leaf, (int, float, str)) else None for leaf in structure.leaves]
        functions = [each.__name__ for each in autograd_functions(results)]
        self.report(Observed(Structure(structure.spec, plain), list(reassigned), functions))
        return [*results, *reassigned.values()]


def stand_in(mode: FakeTensorMode, tensor: torch.Tensor) -> torch.Tensor:
    with mode:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")


@contextlib.contextmanager
def _standing_in(module: torch.nn.Module, mode: FakeTensorMode) -> Iterator[dict[str, Source]]:
    """Puts the module in training mode with stand-ins for its tensors, and yields the real ones by every path."""
    parts = list(module.named_modules(remove_duplicate=False))
    before = {part: dict(vars(part)) for _, part in parts}
    sources: dict[str, Source] = {}
    first: dict[int, tuple[Source, torch.Tensor]] = {}

    def replace(role: str, path: str, name: str, tensor: torch.Tensor | None) -> torch.Tensor | None:
        if tensor is None:
            return None
        full = f"{path}.{name}" if path else name
        if torch.nn.parameter.is_lazy(tensor):
            raise ExportError(f"{full} has no shape yet: run the lazy module once before it is exported")
        if id(tensor) not in first:
            fake = stand_in(mode, tensor)
            if role == "parameter":
                fake = torch.nn.Parameter(fake, tensor.requires_grad)
            first[id(tensor)] = Source(role, full, tensor), fake
        sources[full], fake = first[id(tensor)]
        return fake

    try:
        for path, part in parts:
            own = before[part]["_parameters"]
            vars(part)["_parameters"] = {name: replace("parameter", path, name, each) for name, each in own.items()}
        for path, part in parts:
            loose = {name: each for name, each in before[part].items() if isinstance(each, torch.Tensor)}
            for name in loose:
                vars(part).pop(name, None)
            own = {**before[part]["_buffers"], **loose}
            vars(part)["_buffers"] = {name: replace("buffer", path, name, each) for name, each in own.items()}
        if not module.training:  # Otherwise a part in evaluation mode was put there on purpose.
            module.train()
        yield sources
    finally:
        for part, attributes in before.items():
            vars(part).clear()
            vars(part).update(attributes)


def trace(module: torch.nn.Module, inputs: Any) -> Traced:
    if not isinstance(module, torch.nn.Module):
        raise ExportError(f"a torch.nn.Module is needed, not a {type(module).__name__}")
    args, kwargs = call_arguments(inputs)
    examples, structure = _take_apart((args, kwargs))
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    reports: list[Observed] = []
    with _standing_in(module, mode) as state, torch.enable_grad(), torch.device("cpu"), warnings.catch_warnings():
        # torch.export warns of attributes that forward sets, and they are all put back.
        warnings.filterwarnings("ignore", "The tensor attribute")
        fakes = tuple(stand_in(mode, each) for each in examples)
        # A reentrant checkpoint runs its part under no_grad, which would leave the graph without gradients.
        with mock.patch.object(CheckpointFunction, "apply", lambda part, _, *arguments: part(*arguments)):
            program = torch.export.export(_Flat(module, structure, reports), fakes, strict=False)
    seen = reports[-1]
    for name in seen.custom_backwards:
        warnings.warn(f"{name} has its own backward, but the graph differentiates its forward instead", stacklevel=4)

    given = iter(Source("input", name, each) for name, each in zip(input_names(args, kwargs), examples))
    sources = []
    for index, spec in enumerate(program.graph_signature.input_specs):
        target = spec.target or ""
        if spec.kind == InputKind.USER_INPUT:
            sources.append(next(given))
        elif target.removeprefix(f"{ROOT}.") in state:
            sources.append(state[target.removeprefix(f"{ROOT}.")])
        elif isinstance(constant := program.constants.get(target), torch.Tensor):
            sources.append(Source("buffer", f"constant_{index}", constant))
        else:
            raise ExportError(f"the model uses {target or spec.arg.name}, which is not a tensor")
    reassigned = [state[name] for name in seen.reassigned]
    return Traced(program.graph_module, sources, structure, seen.outputs, reassigned, seen.custom_backwards)
