"""Recording the capture of a CUDA graph, which is the only time at which its operators run."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence

from torch.nn import Module

from . import gpus, trace_file
from .recording import Annotation, Profiling

# A reader takes a trace's header, which holds the captures, up to 64 MiB.
_MOST_BYTES = 32 << 20


def graph_range(number: int) -> Annotation:
    """Around a graph's capture and each of its replays, which ties them together."""
    return Annotation(f"CUDA graph {number}")


class CaptureRecording(Profiling):
    """The profiler starts before the capture and stops after it, since it waits for the GPU."""

    def __init__(self, number: int, known_modules: list[Module]) -> None:
        super().__init__(known_modules)
        self._range = graph_range(number)
        self._start_profiler(profile_memory=False)

    def began(self) -> None:
        self._range.__enter__()

    def ending(self) -> None:
        self._range.__exit__()

    def stop(self) -> None:
        with gpus.one_as_current():
            self._profiler.__exit__(None, None, None)

    def events(self, scratch: str, secrets: Sequence[str]) -> bytes:
        self._names.relabel()
        raw = os.path.join(scratch, f"{os.getpid()}.capture")
        try:
            self._profiler.export_chrome_trace(raw)
            events = trace_file.host_events(raw, self._names.labels, secrets)
            return b",\n".join(self._edited(events, secrets))
        finally:
            with contextlib.suppress(OSError):
                os.remove(raw)


def joined(captures: Iterable[bytes]) -> bytes:
    """As many as a trace can hold."""
    kept = []
    room = _MOST_BYTES
    for events in captures:
        if 0 < len(events) <= room:
            kept.append(events)
            room -= len(events)
    return b",\n".join(kept)
