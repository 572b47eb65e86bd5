"""The wrappers through which the recorder watches PyTorch.

PyTorch's own hooks will not do: global module hooks change what torch.compile traces, and optimizer hooks run inside
the optimizer's range, where a step cannot end. The wrappers are set once, before anything is compiled, and while
being traced each is a plain call of what it wraps. So they cause no graph break and no recompilation.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.nn import Module
from torch.optim import Optimizer

from .recorder import Recorder
from .uncompiled import frames, never_compile

Function = Any
Wrapper = TypeVar("Wrapper")

#: The recorder that watches this process, if one does.
installed: Recorder | None = None

is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None) or torch._utils.is_compiling


def wrapping(original: Function) -> Callable[[Wrapper], Wrapper]:
    def decorate(wrapper: Function) -> Function:
        never_compile(wrapper)
        return functools.wraps(original)(wrapper)

    return decorate


def tell(recorder: Recorder, event: Function, *arguments: Any) -> Any:
    """Runs a method of the recorder out of torch.compile's sight. No fault in it reaches the job."""
    if not recorder.active:
        return None
    callback = frames.set_eval_frame(None)
    try:
        return event(*arguments)
    except Exception as error:
        recorder.fail(error)
        return None
    finally:
        frames.set_eval_frame(callback)


def _watch_modules(recorder: Recorder) -> None:
    original = Module.__call__

    @wrapping(original)
    def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not recorder.active:
            return original(module, *args, **kwargs)
        scope = tell(recorder, recorder.enter_module, module)
        if scope is not None:
            tell(recorder, recorder.count_batch, module, args, kwargs)
        returned = False
        try:
            result = original(module, *args, **kwargs)
            returned = True
            if recorder.observing:
                tell(recorder, recorder.observe, module, (args, kwargs), result)
            return result
        finally:
            tell(recorder, recorder.leave_module, module, scope, returned)

    Module.__call__ = call  # type: ignore[method-assign]


def _watched_step(recorder: Recorder, original: Function, is_update: bool) -> Function:
    """Wraps an optimizer's `step`, or else a GradScaler's, which may skip the update."""

    @wrapping(original)
    def step(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not recorder.active:
            return original(owner, *args, **kwargs)
        optimizer = owner if is_update else args[0] if args else kwargs.get("optimizer")
        tell(recorder, recorder.enter_step, optimizer, is_update)
        returned = False
        try:
            result = original(owner, *args, **kwargs)
            returned = True
            return result
        finally:
            tell(recorder, recorder.leave_step, returned)

    return step


def watch_step_of(recorder: Recorder, kind: Any) -> None:
    if not hasattr(kind.step, "watched_by_eaves"):
        kind.step = _watched_step(recorder, kind.step, is_update=True)
        kind.step.watched_by_eaves = True


def _watch_optimizers(recorder: Recorder) -> None:
    # Making or unpickling an optimizer calls this, to put the profiler's range around its class's `step`.
    original = Optimizer._patch_step_function

    @wrapping(original)
    def patch_step_function(optimizer: Optimizer) -> None:
        original(optimizer)
        if not is_compiling():
            tell(recorder, recorder.optimizer_made, optimizer)

    Optimizer._patch_step_function = patch_step_function  # type: ignore[method-assign,assignment]
    scaler: Any = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    scaler.step = _watched_step(recorder, scaler.step, is_update=False)


def _watch_graphs(recorder: Recorder) -> Callable[[], None]:
    """Returns what undoes it."""
    kind = torch.cuda.CUDAGraph
    originals = {}

    def watch(name: str, before: Function, after: Function, around: Function = None) -> None:
        original = originals[name] = getattr(kind, name)

        @wrapping(original)
        def call(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(graph, *args, **kwargs)
            tell(recorder, before, graph)
            with (around and tell(recorder, around, graph)) or contextlib.nullcontext():
                result = original(graph, *args, **kwargs)
            tell(recorder, after, graph)
            return result

        setattr(kind, name, call)

    def undo() -> None:
        for name, original in originals.items():
            setattr(kind, name, original)

    watch("capture_begin", recorder.capture_starting, recorder.capture_began)
    watch("capture_end", recorder.capture_ending, recorder.capture_ended)
    watch("replay", recorder.replay_starting, recorder.replayed, recorder.replay_range)
    return undo


def _watch_profilers(recorder: Recorder) -> None:
    def watch(name: str, before: Function) -> None:
        original = getattr(torch.autograd.profiler, name)

        @wrapping(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            tell(recorder, before)
            return original(*args, **kwargs)

        setattr(torch.autograd.profiler, name, call)

    watch("_prepare_profiler", recorder.profiler_starting)
    watch("_enable_profiler", recorder.profiler_starting)
    watch("_disable_profiler", recorder.profiler_stopped)


def install_for_marks(recorder: Recorder) -> Callable[[], None]:
    """All that a job which marks its own steps needs. Returns what undoes it."""
    never_compile(tell)
    original = Module.__call__
    _watch_modules(recorder)
    unwatch_graphs = _watch_graphs(recorder)
    os.register_at_fork(after_in_child=recorder.forked)

    def undo() -> None:
        Module.__call__ = original  # type: ignore[method-assign]
        unwatch_graphs()

    return undo


def install(recorder: Recorder) -> None:
    global installed
    installed = recorder
    never_compile(tell)
    _watch_optimizers(recorder)
    _watch_modules(recorder)
    _watch_graphs(recorder)
    _watch_profilers(recorder)
    os.register_at_fork(after_in_child=recorder.forked)
