"""Applies the settings named in EAVES_SETTINGS to a job whose script knows nothing of them.

This runs in every trial of `eaves tune` and in the command that it prints, so what was timed is what the user gets.
A choice that the script makes itself, such as `foreach=False`, is left alone.
"""

from __future__ import annotations

import inspect
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.utils.checkpoint
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader, IterableDataset

from .. import modules
from ..hooks import is_compiling, wrapping
from ..recorder import in_backward
from .accumulation import skip_early_reductions
from .placement import pin_this_rank
from .products import route_linear_layers

# The settings that have found something to change in this process.
applied: set[str] = set()
# The settings that are on, with their values. Those that can be switched read this, or follow it in a callback.
_on: dict[str, str] = {}
_followers: list[Callable[[], None]] = []
_DDP: Any = torch.nn.parallel.DistributedDataParallel


def _after(owner: Any, method: str, action: Callable[[Any], None]) -> None:
    original = getattr(owner, method)

    @wrapping(original)
    def wrapper(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(instance, *args, **kwargs)
        action(instance)
        return result

    setattr(owner, method, wrapper)


class _Models(threading.local):
    """Lets settings act on the outermost modules that have weights: once on each, and around every call."""

    prepare: list[Callable[[Module], None]] = []  # noqa: RUF012 (shared by all threads)
    around: Callable[..., Any] | None = None
    inside = False
    watching = False

    def watch(self) -> None:
        if _Models.watching:
            return
        _Models.watching = True
        original = Module.__call__
        is_model: dict[int, bool] = {}

        def meet(module: Module) -> None:
            is_model[id(module)] = modules.has_weights(module)
            weakref.finalize(module, is_model.pop, id(module), None)
            for prepare in self.prepare if is_model[id(module)] else ():
                prepare(module)

        @wrapping(original)
        def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or self.inside:
                return original(module, *args, **kwargs)
            if id(module) not in is_model:
                if in_backward():  # A checkpointed part, being recomputed.
                    return original(module, *args, **kwargs)
                meet(module)
            self.inside = True
            try:
                if _Models.around is not None and is_model[id(module)]:
                    return _Models.around(original, module, args, kwargs)
                return original(module, *args, **kwargs)
            finally:
                self.inside = False

        Module.__call__ = call  # type: ignore[method-assign]


_models = _Models()


def _align_state(optimizer: Optimizer) -> None:
    """Fused updates walk a weight and its state in memory order, so a checkpoint's state must take the new layout."""
    for weight, state in optimizer.state.items():
        for key, value in state.items() if isinstance(weight, torch.Tensor) and weight.dim() == 4 else ():
            if isinstance(value, torch.Tensor) and value.shape == weight.shape and value.stride() != weight.stride():
                state[key] = torch.empty_like(weight, dtype=value.dtype, device=value.device).copy_(value)


def _channels_last(_: str) -> None:
    optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()

    originals: weakref.WeakKeyDictionary[Module, tuple[int, ...]] = weakref.WeakKeyDictionary()

    # A convolution whose weight is channels-last gives such an output, so the inputs need no conversion.
    def lay_out(convolution: Module) -> None:
        weight: Any = convolution._parameters["weight"]
        with torch.inference_mode(weight.is_inference()):
            if "channels-last" in _on:
                converted = weight.data.to(memory_format=torch.channels_last)
            else:
                converted = weight.data.new_empty_strided(weight.shape, originals[convolution]).copy_(weight.data)
            if converted.stride() != weight.stride():
                weight.data = converted
                if weight.grad is not None:
                    weight.grad = torch.empty_like(converted).copy_(weight.grad)
                applied.add("channels-last")

    def follow(convolutions: Iterable[Module] = originals) -> None:
        for convolution in convolutions:
            lay_out(convolution)
        for optimizer in optimizers:
            _align_state(optimizer)

    def convert(model: Module) -> None:
        found = []
        for _, module in modules.walk(model):
            if isinstance(module, (torch.nn.Conv2d, torch.nn.ConvTranspose2d)):
                weight = module._parameters.get("weight")
                if type(weight) is torch.nn.Parameter and weight.dim() == 4:
                    originals.setdefault(module, weight.stride())
                    found.append(module)
        follow(found)

    distribute = _DDP.__init__

    @wrapping(distribute)
    def convert_and_distribute(wrapper: Module, module: Module, *args: Any, **kwargs: Any) -> None:
        convert(module)  # Its buckets copy the layout that the weights have now.
        distribute(wrapper, module, *args, **kwargs)

    _DDP.__init__ = convert_and_distribute
    _after(Optimizer, "__init__", optimizers.add)
    _after(Optimizer, "load_state_dict", _align_state)
    _models.prepare.insert(0, convert)
    _followers.append(follow)
    _models.watch()


def _optimizer_option(option: str) -> None:
    # The indices of the groups for which the script has made no choice.
    undecided: weakref.WeakKeyDictionary[Optimizer, list[int]] = weakref.WeakKeyDictionary()

    def is_open(group: dict[str, Any]) -> bool:
        chosen = group.get("fused") is not None or group.get("foreach") is not None or group.get("differentiable")
        return not chosen and all(type(p) is torch.nn.Parameter and p.is_floating_point() for p in group["params"])

    def choose(optimizer: Optimizer) -> None:
        on = f"{option}-optimizer" in _on
        for group in (optimizer.param_groups[index] for index in undecided[optimizer]):
            group[option] = on or None
            if on:
                applied.add(f"{option}-optimizer")
            for weight in group["params"] if option == "fused" and not group.get("capturable") else ():
                state = optimizer.state.get(weight, {})
                if isinstance(state.get("step"), torch.Tensor):  # Only a fused kernel counts on the weight's device.
                    state["step"] = state["step"].to(weight.device if on else "cpu")

    def meet(optimizer: Optimizer) -> None:
        if type(optimizer).__module__.startswith("torch.optim.") and option in optimizer.defaults:
            undecided[optimizer] = [index for index, group in enumerate(optimizer.param_groups) if is_open(group)]
            choose(optimizer)

    def follow() -> None:
        for optimizer in undecided:
            choose(optimizer)

    _after(Optimizer, "__init__", meet)
    _followers.append(follow)


def _loader_workers(count: str) -> None:
    original = DataLoader.__init__
    signature = inspect.signature(original)

    @wrapping(original)
    def init(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        # Every worker would replay the whole of an IterableDataset that does not split itself.
        splits = not isinstance(call.arguments["dataset"], IterableDataset)
        if splits and call.arguments.get("num_workers", 0) < int(count) and torch.utils.data.get_worker_info() is None:
            call.arguments["num_workers"] = int(count)
            applied.add("workers")
        original(*call.args, **call.kwargs)

    DataLoader.__init__ = init  # type: ignore[method-assign]


def _prefetch(_: str) -> None:
    def deepen(loader: DataLoader[Any]) -> None:
        if loader.num_workers > 0 and loader.prefetch_factor == 2:  # PyTorch's default.
            loader.prefetch_factor = 6
            applied.add("prefetch")

    _after(DataLoader, "__init__", deepen)


def _default_argument(setting: str, kind: Any, name: str, value: Any) -> None:
    """Passes `value` to the class's constructor, unless the script passes something itself."""
    original = kind.__init__
    position = list(inspect.signature(original).parameters).index(name)

    @wrapping(original)
    def init(*args: Any, **kwargs: Any) -> None:
        if len(args) <= position and name not in kwargs:
            kwargs[name] = value
            applied.add(setting)
        original(*args, **kwargs)

    kind.__init__ = init


def _no_checkpointing(_: str) -> None:
    original = torch.utils.checkpoint.checkpoint
    own_options = {
        name for name, each in inspect.signature(original).parameters.items() if each.kind == each.KEYWORD_ONLY
    }

    @wrapping(original)
    def checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if "no-checkpointing" not in _on:
            return original(function, *args, **kwargs)
        if not is_compiling():
            applied.add("no-checkpointing")
        return function(*args, **{k: v for k, v in kwargs.items() if k not in {*own_options, "preserve_rng_state"}})

    vars(torch.utils.checkpoint)["checkpoint"] = checkpoint


def _no_sync(_: str) -> None:
    skip_early_reductions(lambda: applied.add("ddp-no-sync"))


def _pin_ranks(_: str) -> None:
    if pin_this_rank():
        applied.add("pin-ranks")


def _onednn_linear(_: str) -> None:
    route_linear_layers(lambda: not is_compiling() and "onednn-linear" in _on, lambda: applied.add("onednn-linear"))


def _threads(value: str) -> None:
    """A fresh run of the tuner has the count in its environment instead."""
    if value:
        torch.set_num_threads(int(value))
    defaults: list[int] = []

    def follow() -> None:
        defaults.append(torch.get_num_threads())
        count = int(_on.get("threads", defaults[0]))
        if count != defaults[-1]:
            torch.set_num_threads(count)

    _followers.append(follow)


def _flush_denormals(_: str) -> None:
    # Threads inherit the mode, and none has started yet.
    if torch.set_flush_denormal(True):
        applied.add("flush-denormals")


def _cudnn_autotune(_: str) -> None:
    torch.backends.cudnn.benchmark = True
    applied.add("cudnn-autotune")


def _tf32(_: str) -> None:
    default = torch.get_float32_matmul_precision()

    def follow() -> None:
        torch.set_float32_matmul_precision("high" if "tf32" in _on else default)

    follow()
    _followers.append(follow)
    applied.add("tf32")


def _bf16(_: str) -> None:
    def widen(value: Any) -> Any:
        return value.float() if isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16 else value

    def under_autocast(call: Any, model: Module, args: Any, kwargs: Any) -> Any:
        weight = next(model.parameters(), None)
        if "bf16" not in _on or weight is None or weight.dtype != torch.float32 or torch._C._is_any_autocast_enabled():
            return call(model, *args, **kwargs)
        applied.add("bf16")
        with torch.autocast(weight.device.type, torch.bfloat16):
            result = call(model, *args, **kwargs)
        return tree_map(widen, result)  # The loss is computed outside, and expects what it got before.

    _Models.around = under_autocast
    _models.watch()


def _compile(_: str) -> None:
    def compile_model(model: Module) -> None:
        parts = [vars(module) for _, module in modules.walk(model)]
        if not any("_orig_mod" in part["_modules"] or part.get("_compiled_call_impl") for part in parts):
            model.compile()
            applied.add("compile")

    _models.prepare.append(compile_model)
    _models.watch()


_SETTINGS: dict[str, Callable[[str], None]] = {
    "channels-last": _channels_last,
    "fused-optimizer": lambda _: _optimizer_option("fused"),
    "foreach-optimizer": lambda _: _optimizer_option("foreach"),
    "workers": _loader_workers,
    "pin-memory": lambda _: _default_argument("pin-memory", DataLoader, "pin_memory", True),
    "no-checkpointing": _no_checkpointing,
    "onednn-linear": _onednn_linear,
    "prefetch": _prefetch,
    "threads": _threads,
    "pin-ranks": _pin_ranks,
    "ddp-no-sync": _no_sync,
    "ddp-static-graph": lambda _: _default_argument("ddp-static-graph", _DDP, "static_graph", True),
    "ddp-no-buffer-broadcast": lambda _: _default_argument("ddp-no-buffer-broadcast", _DDP, "broadcast_buffers", False),
    "ddp-bucket-view": lambda _: _default_argument("ddp-bucket-view", _DDP, "gradient_as_bucket_view", True),
    "ddp-buckets": lambda megabytes: _default_argument("ddp-buckets", _DDP, "bucket_cap_mb", int(megabytes)),
    "flush-denormals": _flush_denormals,
    "cudnn-autotune": _cudnn_autotune,
    "tf32": _tf32,
    "bf16": _bf16,
    "compile": _compile,
}


def _parsed(listed: str) -> dict[str, str]:
    items = {name: value for name, _, value in (item.partition("=") for item in listed.split(",") if item)}
    for name, value in items.items():
        if name not in _SETTINGS:
            raise ValueError(f"there is no setting called {name!r}; there are {', '.join(_SETTINGS)}")
        if name in ("threads", "workers", "ddp-buckets"):
            if not value.isdecimal() or int(value) < 1:
                raise ValueError(f"the setting {name} takes a count, as in {name}=2")
        elif value:
            raise ValueError(f"the setting {name} takes no value")
    return items


def apply(listed: str) -> None:
    """`listed` is such as "channels-last,workers=2"."""
    _on.update(_parsed(listed))
    for name, value in _parsed(listed).items():
        _SETTINGS[name](value)


class Switches:
    """Settings that start off, and that a warm trial turns on and off between steps."""

    def __init__(self, listed: str) -> None:
        self._names = list(_parsed(listed))
        for name in self._names:
            _SETTINGS[name]("")

    def turn_on_only(self, listed: str) -> None:
        for name in self._names:
            _on.pop(name, None)
        _on.update(_parsed(listed))
        for follow in _followers:
            follow()
