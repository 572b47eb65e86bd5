"""Saves a snapshot of the CUDA allocator when a request fails, which `eaves profile` explains if the job dies of it."""

from __future__ import annotations

import contextlib
import os
import pickle
import traceback
from typing import Any

import torch

from .channel import Channel

MOST_ENTRIES = 200_000
MOST_SNAPSHOTS = 8  # cuDNN and searches for a batch size fail on purpose, and go on.


class OutOfMemoryWatch:
    """Stacks cost time in every allocation, so they are kept only through the first step, in which most jobs fail."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._saved = 0
        self._is_first_step = True
        self._keeps_stacks = self._was_stopped = False
        with contextlib.suppress(Exception):
            torch.cuda._lazy_call(self._attach)

    def _attach(self) -> None:
        """As CUDA starts. An error here would end the job."""
        with contextlib.suppress(Exception):
            torch._C._cuda_attach_out_of_memory_observer(self._save)  # type: ignore[attr-defined]
            if self._is_first_step:
                self._record = torch.cuda.memory._record_memory_history
                self._record("all", context="alloc", stacks="python", max_entries=MOST_ENTRIES)
                self._keeps_stacks = True
                torch.cuda.memory._record_memory_history = self._hand_over

    def _hand_over(self, *args: Any, **kwargs: Any) -> Any:
        """The job keeps a history of its own, which must not be turned off."""
        self._keeps_stacks = self._was_stopped = False
        return self._record(*args, **kwargs)

    def first_step_ended(self) -> None:
        self._is_first_step = False
        if self._keeps_stacks:
            self._hand_over(None)
            self._was_stopped = True

    def _save(self, device: int, size: int, _limit: int, device_free: int) -> None:
        self._saved += 1
        if self._saved > MOST_SNAPSHOTS:
            return
        with contextlib.suppress(Exception):
            snapshot = torch.cuda.memory._snapshot()
            if self._was_stopped:  # What is left of the first step does not lead to this state.
                snapshot["device_traces"] = [[] for _ in snapshot["device_traces"]]
            history = snapshot["device_traces"][device]
            if not any(entry["action"] == "oom" for entry in history[-2:]):
                history.append({"action": "oom", "size": size, "device_free": device_free, "frames": _frames()})
            name = f"rank{int(os.environ.get('RANK', '0'))}.oom.pickle"
            with open(os.path.join(self._channel.folder, name), "wb") as file:
                pickle.dump(snapshot, file)


def _frames() -> list[dict[str, Any]]:
    """Innermost first, without this module's own."""
    stack = [each for each in traceback.extract_stack() if each.filename != __file__]
    return [{"filename": each.filename, "line": each.lineno, "name": each.name} for each in reversed(stack)]
