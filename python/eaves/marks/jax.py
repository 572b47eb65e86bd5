"""Marks in a JAX loop. JAX has no hook that could find a step, so this is its only recorder."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from eaves.formats.document import write_file
from eaves.recorder.channel import Channel
from eaves.recorder.exits import uninterrupted
from eaves.recorder.tuning.stopwatch import Stopwatch
from eaves.recorder.unprofiled import UnprofiledSteps

TRACE_SUFFIX = ".xplane.pb"
_DEFAULT_SKIP = 3


def place_in_job() -> dict[str, int] | None:
    return {"rank": jax.process_index(), "world_size": jax.process_count()} if jax.process_count() > 1 else None


def _field(number: int, content: bytes) -> bytes:
    """A protobuf field that has a length."""
    length, head = len(content), [number << 3 | 2]
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + content


def _header_plane(header: dict[str, Any]) -> bytes:
    """An XSpace with the plane that the TensorFlow recorder adds. Protobuf merges messages that follow each other."""
    id_one = b"\x08\x01"
    stat_metadata = _field(5, id_one + _field(2, id_one + _field(2, b"header")))
    stat = _field(6, id_one + _field(5, json.dumps(header, separators=(",", ":")).encode()))
    return _field(1, _field(2, b"/host:eaves") + stat_metadata + stat)


class _Recorder:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._skip = _DEFAULT_SKIP if channel.skip is None else channel.skip
        self._place = place_in_job()
        self._rank = self._place["rank"] if self._place else 0
        self._active = True
        self._done = 0
        self._began_ns = 0
        self._unprofiled = UnprofiledSteps()
        self._log_folder: str | None = None
        self._step: Any = None

    def begin_marks(self) -> None:
        self._guarded(self._begin_step)

    def mark(self) -> None:
        if self._active:
            # JAX returns before the work is done. An error in that work is the loop's, so this is not guarded.
            jax.block_until_ready(jax.live_arrays())
        self._guarded(self._end_step)
        self._guarded(self._begin_step)

    def end_marks(self, abrupt: bool) -> None:
        if self._log_folder is not None:
            self._guarded(self._save if self._done > self._skip or abrupt else self._stop)
        self._active = False

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            if self._active:
                action()
        except Exception as error:
            self._active = False
            with contextlib.suppress(Exception):
                self._stop()
            self._channel.fail(f"the recorder failed: {error!r}")

    def _report(self, state: str, **changes: Any) -> None:
        facts = {"step_source": "optimizer", "steps_seen": self._done, "unprofiled": self._unprofiled.later_half()}
        self._channel.report(state=state, **(self._place or {}), **facts, **changes)

    def _begin_step(self) -> None:
        if self._done < self._skip:
            self._report("waiting")
            self._began_ns = time.perf_counter_ns()
            return
        if self._log_folder is None:
            if not self._channel.claim(self._rank):
                self._active = False
                return
            self._start()
        self._step = jax.profiler.StepTraceAnnotation("ProfilerStep", step_num=self._done)
        self._step.__enter__()

    def _end_step(self) -> None:
        self._done += 1
        if self._log_folder is None:
            if self._done > 1:  # The first compiles.
                self._unprofiled.ended(self._done, time.perf_counter_ns() - self._began_ns)
            return
        self._step.__exit__(None, None, None)
        if self._done - self._skip == self._channel.steps:
            self._save()
            self._active = False
            self._channel.complete()

    def _start(self) -> None:
        self._report("recording")
        jax.block_until_ready(jax.live_arrays())
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        options.host_tracer_level = 3  # Below it, JAX 0.6 records no operator on a CPU.
        folder = tempfile.mkdtemp(dir=self._channel.scratch)
        jax.profiler.start_trace(folder, profiler_options=options)
        self._log_folder = folder

    def _stop(self) -> None:
        if self._log_folder is not None:
            self._log_folder = None
            jax.profiler.stop_trace()

    @uninterrupted()
    def _save(self) -> None:
        """A step that is still open gets no marker."""
        self._report("saving")
        folder = Path(str(self._log_folder))
        self._stop()
        header: dict[str, Any] = {"distributedInfo": self._place} if self._place else {}
        header["eaves"] = {
            "version": 1,
            "python": platform.python_version(),
            "jax": jax.__version__,
            "threads": len(os.sched_getaffinity(0)),
            "step_source": "optimizer",
            "steps_wanted": self._channel.steps,
            "unprofiled_step_us": self._unprofiled.latest_us,
        }
        (recorded,) = folder.rglob(f"*{TRACE_SUFFIX}")
        target = Path(self._channel.folder, f"rank{self._rank}{TRACE_SUFFIX}")
        write_file(target, recorded.read_bytes() + _header_plane(header))
        self._report("waiting", steps_saved=self._done - self._skip, saved_source="optimizer")


class _Timer:
    """One trial of `eaves tune`. With no model in sight, the arrays left by the first step stand for outputs."""

    def __init__(self, channel: Channel, seconds: float) -> None:
        self._channel = channel
        self._place = place_in_job()
        self._stopwatch = Stopwatch(channel, seconds, lambda: jax.block_until_ready(jax.live_arrays()))
        self._done = 0
        self._outputs: list[float] = []
        self._active = True

    def begin_marks(self) -> None:
        self._channel.report(state="waiting", step_source="optimizer", **(self._place or {}))

    def mark(self) -> None:
        self._done += 1
        if self._done == 1:
            arrays = [
                each.addressable_data(0)
                for each in jax.live_arrays()
                if jax.numpy.issubdtype(each.dtype, jax.numpy.floating)
            ]
            self._outputs = sorted(float(abs(each).mean()) for each in arrays if each.size)
        if self._active and self._stopwatch.step_ended(self._done):
            self._write()
            self._stopwatch.finish(has_peers=self._place is not None)

    def end_marks(self, abrupt: bool) -> None:
        if self._active and not abrupt:
            self._stopwatch.wait_for_last_step()
            self._write()

    def _write(self) -> None:
        self._active = False
        rank = self._place["rank"] if self._place else 0
        self._stopwatch.write(rank, {"outputs": self._outputs}, threads=len(os.sched_getaffinity(0)))


def injected() -> _Recorder | _Timer | None:
    channel = Channel.from_environment()
    if channel is not None and (seconds := os.environ.get("EAVES_TIME_SECONDS")):
        return _Timer(channel, float(seconds))
    return None if channel is None else _Recorder(channel)


def attached(channel: Channel) -> contextlib.AbstractContextManager[_Recorder]:
    return contextlib.nullcontext(_Recorder(channel))
