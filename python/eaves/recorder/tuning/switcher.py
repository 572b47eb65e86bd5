"""The warm trials of `eaves tune`: one process times a few steps under each choice that src/tune/warm_job.cpp asks for.

Request N is the file N/on in the channel's folder, and each rank answers beside it. All ranks take a request at the
same step, and wait for the next.
"""

from __future__ import annotations

import json
import os
import time

from .. import gpus
from ..channel import Channel
from ..hooks import watch_step_of
from ..recorder import Recorder
from . import settings

_POLL_SECONDS = 0.002


class Switcher(Recorder):
    records_captures = False

    def __init__(self, channel: Channel, switches: settings.Switches) -> None:
        super().__init__(channel, watch_step_of)
        self._switches = switches
        self._requests = 0
        self._on: str | None = None
        self._warmed: set[str] = set()
        self._timed_from: int | None = None
        self._start_ns = 0

    def _boundary(self) -> None:
        self._boundary_due = False
        done = self._iterations.count
        if self._timed_from is None:
            self._report(state="waiting")
            if done < (self._channel.skip or 1):
                return
            self._take_request(done)
        elif done >= self._timed_from + self._channel.steps:
            self._answer(done - self._timed_from)
            self._take_request(done)
        if done == self._timed_from:
            gpus.synchronize()
            self._start_ns = time.perf_counter_ns()

    def _folder(self) -> str:
        return os.path.join(self._channel.folder, str(self._requests))

    def _take_request(self, done: int) -> None:
        path = os.path.join(self._folder(), "on")
        while not os.path.exists(path):
            time.sleep(_POLL_SECONDS)
        with open(path, encoding="utf-8") as file:
            on = file.read()
        # A switch costs a step to settle, and a new choice another to build its kernels and grow its heap.
        self._timed_from = done + (on != self._on) + (on not in self._warmed)
        if on != self._on:
            self._switches.turn_on_only(on)
        self._on = on
        self._warmed.add(on)

    def _answer(self, steps: int) -> None:
        gpus.synchronize()
        answer = {
            "steps": steps,
            "elapsed_ns": time.perf_counter_ns() - self._start_ns,
            "applied": sorted(settings.applied),
        }
        path = os.path.join(self._folder(), f"rank{self._rank}.json")
        with open(f"{path}.part", "w", encoding="utf-8") as file:
            json.dump(answer, file)
        os.replace(file.name, path)
        self._requests += 1
