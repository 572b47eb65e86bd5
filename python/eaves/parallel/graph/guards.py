"""Refuses what a graph would silently leave out, and so would train to other weights than one process does."""

from __future__ import annotations

import inspect
import random
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from types import CodeType, FrameType
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn.modules import module as all_modules
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from eaves.graphs.tracing import autograd_functions
from eaves.parallel import PlanError
from eaves.parallel.graph.python_state import PLAIN, PythonState, global_random_generators, is_random_generator
from eaves.parallel.parameters import check_parameter_hooks, refuse_hooks
from eaves.parallel.user_code import is_model_code, line_of_call, line_of_definition

HOOK = "a gradient hook is registered here, and a plan does not call it; change the gradients after backward instead"
DATA = "`.data` hides a tensor from the graph; read it with detach(), and write to parameters outside the forward pass"
RANDOM = "the forward pass draws from {}, and a plan would keep its first numbers for every step; use torch.rand"
CHECKPOINT = "activation checkpointing is not applied under a plan; turn it off, and let the plan fit the memory"
AUTOCAST = "a plan cannot keep {}; cast the module instead, and plan with that --dtype"
STRAY = (
    "a tensor here requires a gradient but is not reached as a parameter of the module, so a plan would not train it"
)
SEED = "the forward pass sets PyTorch's random state, and a plan draws its own numbers"

# By the name of a tensor's method, or of its property's accessor.
REFUSED_CALLS = {
    "register_hook": HOOK,
    "register_post_accumulate_grad_hook": HOOK,
    "data.__set__": DATA,
    "grad.__get__": "the forward pass reads a gradient, and a graph has none to read",
    "backward": "the forward pass calls backward, and a graph would lose those gradients",
}
REFUSED_FUNCTIONS: dict[CodeType, str] = {
    inspect.unwrap(function).__code__: cause
    for function, cause in (
        (torch.utils.checkpoint.checkpoint, CHECKPOINT),
        (torch.autograd.graph.saved_tensors_hooks.__enter__, "a plan does not call hooks on saved tensors"),
        (torch.manual_seed, SEED),
        (torch.set_rng_state, SEED),
        # A generator that is made for one draw. NumPy's take their seeds from SystemRandom.
        (random.Random.seed, RANDOM.format("a new random generator")),
        (random.SystemRandom.random, RANDOM.format("the system's random numbers")),
        (random.SystemRandom.getrandbits, RANDOM.format("the system's random numbers")),
    )
}
# These take only a type or a shape from a tensor, or from any but their first.
LIKE = re.compile(r"new(_.*)?|(empty|zeros|ones|full)_like")
CASTS = {"to", "type", "type_as", "float"}
DRAWS = re.compile(r"rand.*|.*dropout.*|(normal|uniform|bernoulli|multinomial|exponential)_?")
LAYERS = nn.__path__[0]


def check_hooks(parts: Mapping[str, nn.Module], parameters: Mapping[str, Tensor]) -> None:
    check_parameter_hooks(parameters)
    for name, part in parts.items():
        refuse_hooks(part._backward_hooks or part._backward_pre_hooks, "a backward hook on", name)
    for_all = all_modules._global_backward_hooks or all_modules._global_backward_pre_hooks
    refuse_hooks(for_all, "a backward hook on", "every module")


def roots_of(module: nn.Module, call: Any) -> dict[str, Any]:
    arguments = {f"argument {index}": each for index, each in enumerate(pytree.tree_leaves(call))}
    hooks = {name: getattr(all_modules, name) for name in ("_global_forward_hooks", "_global_forward_pre_hooks")}
    return {type(module).__name__: module, **arguments, **hooks}


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", "")
    return f"{getattr(function.__self__, '__name__', '')}.{name}" if name in ("__get__", "__set__") else name


class Watcher(TorchFunctionMode):
    """Follows one forward pass while it is traced. It notes the line at which one of `suspects` first changes."""

    def __init__(self, suspects: Collection[str] = ()) -> None:
        super().__init__()
        self.functions: dict[CodeType, dict[str, Any]] = {}  # Those that ran, and their globals.
        self.changed: dict[str, str] = {}  # The names of what changed, by the path of its holder.
        self.first_change: tuple[str, str] | None = None  # A line and a name.
        self.operators: list[tuple[str, bool]] = []  # Each call, and whether its result differs from step to step.
        self.hidden: dict[int, str] = {}  # The lines that used `.data`, by the id of what it gave.
        self.widened: dict[int, str] = {}  # The lines that cast up to fp32, by the id of the result's storage.
        self._suspects = suspects
        self._refusals: list[str] = []
        self._callers: dict[CodeType, str] = {}
        self._varying: set[int] = set()
        self._nodes: list[tuple[Any, str]] = []  # Of autograd, where the code has asked for them.
        self._kept: list[Tensor] = []  # So that no id is used twice.

    def run(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        self._outermost, self._under_autocast = inspect.currentframe(), torch.is_autocast_enabled("cpu")
        self.state = PythonState({**global_random_generators(), **roots_of(module, (args, kwargs))})
        self._vary([*module.parameters(), *pytree.tree_leaves((args, kwargs))])
        debugger = sys.gettrace()
        try:
            with self:
                sys.settrace(self._on_call)
                outputs = module(*args, **kwargs)
        finally:
            sys.settrace(debugger)
            if self._refusals:  # Also in place of any error that followed from it.
                raise PlanError(self._refusals[0])
        self.changed = {holder.path: name for holder, name in self.state.changes()}
        self._check_backward([each for each in pytree.tree_leaves(outputs) if isinstance(each, Tensor)])
        return outputs

    def _line(self, frame: FrameType | None = None) -> str:
        return line_of_call(frame or inspect.currentframe(), self._outermost)

    def _check_backward(self, results: list[Tensor]) -> None:
        for function in autograd_functions(results):
            line = self._callers.get(inspect.unwrap(function.forward).__code__) or line_of_definition(function.forward)
            raise PlanError(
                f"{line}: {function.__name__} is an autograd.Function, and a plan would not call its own backward "
                f"({line_of_definition(function.backward)}); write it with ordinary operators and detach()"
            )
        for node, line in self._nodes:  # A node shows its hooks only to one more.
            for register in (node.register_hook, node.register_prehook):
                with register(lambda *_: None) as handle:
                    if len(handle.hooks_dict_ref()) > 1:
                        raise PlanError(f"{line}: {HOOK}")

    def _on_call(self, frame: FrameType, *_: Any) -> Callable[..., Any] | None:
        code = frame.f_code
        if code in REFUSED_FUNCTIONS:
            self._refusals.append(f"{self._line(frame)}: {REFUSED_FUNCTIONS[code]}")
        elif code is torch.autocast.__enter__.__code__ and (frame.f_locals["self"]._enabled or self._under_autocast):
            self._refusals.append(f"{self._line(frame)}: {AUTOCAST.format('a block with its own autocast setting')}")
        is_model = is_model_code(code.co_filename)
        if code not in self.functions and (is_model or code.co_filename.startswith(LAYERS)):
            self.functions[code] = frame.f_globals
            self._callers[code] = self._line(frame.f_back)
            self.state.follow(code, frame.f_globals)
        return self._line_follower(frame) if self._suspects and is_model else None

    def _line_follower(self, frame: FrameType) -> Callable[..., Any]:
        previous = self._line(frame.f_back)

        def on_line(frame: FrameType, *_: Any) -> Callable[..., Any]:
            nonlocal previous
            for holder, name in self.state.changes(self._suspects):
                self.first_change = self.first_change or (previous, name)
                if is_random_generator(holder.value):
                    self._refusals.append(f"{previous}: {RANDOM.format(name)}")
            previous = self._line(frame)
            return on_line

        return on_line

    def _vary(self, values: Iterable[Any]) -> None:
        self._varying.update(id(each) for each in values if isinstance(each, Tensor))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tracer = sys.gettrace()
        sys.settrace(None)  # What PyTorch does for an operator is not the model's doing.
        try:
            name = _name_of(func)
            if name in REFUSED_CALLS:
                self._refusals.append(f"{self._line()}: {REFUSED_CALLS[name]}")
            result = func(*args, **kwargs or {})
            self._note(name, pytree.tree_leaves((args, kwargs)), result)
            return result
        finally:
            sys.settrace(tracer)

    def _note(self, name: str, arguments: list[Any], result: Any) -> None:
        if name == "grad_fn.__get__" and result is not None:
            self._nodes.append((result, self._line()))
        made = [each for each in pytree.tree_leaves(result) if isinstance(each, Tensor)]
        if name == "__setitem__":
            made = arguments[:1]
        self._kept += made
        if name == "data.__get__":  # It is refused only if its values are used.
            self.hidden[id(result)] = self._line()
        if not made or name == "data.__get__":
            return
        sources = [] if LIKE.fullmatch(name) else arguments[:1] if name in CASTS else arguments
        real = (each for each in sources if isinstance(each, Tensor) and not isinstance(each, FakeTensor))
        if torch.is_grad_enabled() and any(each.requires_grad for each in real):
            self._refusals.append(f"{self._line()}: {STRAY}")
        varies = bool(DRAWS.fullmatch(name)) or any(id(each) in self._varying for each in sources)
        self._vary(made if varies else ())
        self.operators.append((f"{name}{[each for each in arguments if isinstance(each, PLAIN)]}", varies))

        if name in CASTS and made[0].dtype == torch.float32 and arguments[0].dtype in (torch.float16, torch.bfloat16):
            self.widened[id(made[0].untyped_storage())] = self._line()
        elif name in ("cross_entropy", "nll_loss", "mse_loss", "linear"):  # Autocast casts for these anyway.
            self.widened.pop(id(arguments[0].untyped_storage()), None)


def check_repeatable(first: Watcher, second: Watcher) -> None:
    """Of two calls in a row, the first may fill a cache. So the second changes nothing, and leaves out only operators
    that give the same result in every step."""
    remaining = iter(first.operators)
    repeats = all(each in remaining for each in second.operators)
    same_work = [each for each in first.operators if each[1]] == [each for each in second.operators if each[1]]
    if not second.changed and repeats and same_work:
        return
    changed = second if second.changed else first
    line, name = changed.first_change or ("the module", next(iter(changed.changed.values()), "its state"))
    raise PlanError(
        f"{line}: the forward pass changes {name}, and under a plan its Python and its hooks run only once; keep the "
        "value in a buffer, return it, or change it in the training loop"
    )
