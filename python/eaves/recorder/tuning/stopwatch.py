"""The clock of one trial of `eaves tune`, in any framework.

The result goes to rankN.json in the channel's folder, and is read by src/tune/runner.cpp.
"""

from __future__ import annotations

import json
import math
import os
import resource
import time
from collections.abc import Callable
from typing import Any

from ..channel import Channel

CHECKED_STEPS = 3
_MOST_STEPS_AHEAD = 32


class Stopwatch:
    """Times `channel.steps` steps after `channel.skip`, and goes on until they have taken `seconds`."""

    def __init__(self, channel: Channel, seconds: float, wait_for_gpu: Callable[[], None]) -> None:
        self._channel = channel
        self._seconds = seconds
        self._wait_for_gpu = wait_for_gpu
        self._warm_up = channel.skip or 1
        self._done = 0
        self._start: tuple[int, int, int] | None = None
        self._end_ns = 0
        #: How many of the first steps may be fingerprinted. None of them is timed.
        self.checked_steps = min(CHECKED_STEPS, self._warm_up)

    @property
    def running(self) -> bool:
        return self._start is not None

    def _now(self, drain: bool) -> int:
        if drain:
            self._wait_for_gpu()
        return time.perf_counter_ns()

    def step_ended(self, done: int, warm: bool = True) -> bool:
        """Returns whether enough steps have been timed. Timing does not start before the job is `warm`."""
        self._done = done
        if self._start is None:
            if done >= self._warm_up and warm:
                self._start = done, _page_faults(), self._now(drain=True)
            return False
        first, _, start_ns = self._start
        timed = done - first
        # A host that only replays a graph can queue minutes of work at once, so it waits whenever the count doubles.
        catch_up = self._seconds > 0 and timed >= _MOST_STEPS_AHEAD and timed & (timed - 1) == 0
        enough = timed >= self._channel.steps and self._now(drain=catch_up) - start_ns >= self._seconds * 1e9
        # Waiting for a GPU at every step would hide the overlap that the job really has.
        self._end_ns = self._now(drain=enough)
        return enough

    def wait_for_last_step(self) -> None:
        """For a loop that has ended before it had enough steps."""
        self._end_ns = self._now(drain=True)

    def write(self, rank: int, fingerprint: dict[str, list[float]], **facts: Any) -> None:
        first, faults, start_ns = self._start or (self._done, 0, 0)
        result = {
            "steps_seen": self._done,
            "steps": self._done - first,
            "elapsed_ns": self._end_ns - start_ns,
            "page_faults": _page_faults() - faults,
            "peak_resident_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            "fingerprint": {part: [x if math.isfinite(x) else None for x in xs] for part, xs in fingerprint.items()},
            **facts,
        }
        path = os.path.join(self._channel.folder, f"rank{rank}.json")
        with open(f"{path}.{os.getpid()}", "w", encoding="utf-8") as file:
            json.dump(result, file)
        os.replace(file.name, path)

    def finish(self, has_peers: bool) -> None:
        # By their own clocks ranks may stop at different steps, and the last needs the others to get there.
        if self._seconds == 0 or not has_peers:
            self._channel.hold()
        self._channel.report(state="done")


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
