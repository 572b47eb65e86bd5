"""Injected into a job, this records a few steps for `eaves profile`, or tunes and times it for `eaves tune`.

site/sitecustomize.py loads this package under a private name, so that the job's own `eaves`, if it has one, is
untouched. Nothing happens until the job imports torch, or TensorFlow, whose recorder is in tf/. The code must run on
Python 3.8 and PyTorch 2.0.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import announce
from .channel import Channel


class ImportWatcher:
    """An import finder that finds nothing itself, and calls `action` once the package `name` has loaded."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name = name
        self._action = action
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.origin is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_attach(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._action()

            loader.exec_module = execute_and_attach
        return spec


def after_import(name: str, action: Callable[[], None]) -> None:
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, ImportWatcher(name, action))


def attach(channel: Channel | None) -> None:
    if listed := os.environ.get("EAVES_SETTINGS"):
        from .tuning import settings

        settings.apply(listed)  # First, so that a trial times their wrappers too.
    if channel is None:
        return
    channel.mark("torch")
    try:
        from . import hooks, recorder

        if switches := os.environ.get("EAVES_SWITCHES"):
            from .tuning.settings import Switches
            from .tuning.switcher import Switcher

            hooks.install(Switcher(channel, Switches(switches)))
        elif seconds := os.environ.get("EAVES_TIME_SECONDS"):
            from .tuning.timer import Timer

            hooks.install(Timer(channel, float(seconds)))
        else:
            from .compiled.codegen import Instrumenter
            from .distributed import name_stage_work
            from .recording import Annotation

            hooks.install(recorder.Recorder(channel, hooks.watch_step_of))
            Instrumenter(channel.note).watch(after_import)
            after_import("torch.distributed.pipelining.schedules", lambda: name_stage_work(Annotation))
    except Exception as error:
        channel.fail(f"the recorder, which needs PyTorch 2.0 or later, could not attach: {error!r}")


class TensorFlowWatcher:
    """TensorFlow and Keras import each other, so either may be the first to finish loading."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._hooks: Any = None
        self._unwatched: list[str] = []
        for package in ("tensorflow", "keras", "tf_keras"):
            after_import(package, functools.partial(self._loaded, package))

    def _loaded(self, package: str) -> None:
        try:
            if package == "tensorflow":
                self._channel.mark("tensorflow")
                from . import tf

                self._hooks = tf.attach(self._channel)
            else:
                self._unwatched.append(package)
            while self._hooks is not None and self._unwatched:
                self._hooks.watch_keras(sys.modules[self._unwatched.pop()])
        except Exception as error:
            # Not a failure: a PyTorch job may import TensorFlow only to write its logs.
            self._channel.note(f"the recorder could not attach to this {package}: {error!r}")


def inject() -> None:
    channel = Channel.from_environment()
    if channel is not None:
        channel.mark("python")
        announce.install(channel.scratch, after_import)
    elif not os.environ.get("EAVES_SETTINGS"):
        return
    after_import("torch", lambda: attach(channel))
    if channel is not None:
        TensorFlowWatcher(channel)
