"""Writing lines as the trace's `source_line` events."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from ..host_events import nested, range_event
from .anchors import JobThread
from .lead_in import LeadIn
from .log import Log
from .user_code import shown


def frame_name(file: str, line: int, function: str, secrets: Sequence[str]) -> str:
    def printable(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, "***")
        return text.encode("utf-8", "replace").decode()

    return f"{printable(shown(file))}({line}): {printable(function)}"


def line_events(log: Log, events: Iterable[bytes], steps: int, secrets: Sequence[str]) -> list[bytes]:
    """For the first `steps` steps among the profiler's `events`, or for the lead-in itself if that is none."""
    thread = JobThread(events)
    lead_in = LeadIn(log, thread)
    covers = (
        [lead_in.over(thread.anchors(*step)) for step in thread.steps[:steps]] if steps else [lead_in.over_itself()]
    )
    functions = list(log.functions)

    @functools.cache
    def name(number: int, line: int) -> str:
        file, function = functions[number]
        return frame_name(file, line, function, secrets)

    @functools.cache
    def names(stack: int) -> list[str]:
        return [name(*frame) for frame in lead_in.stacks.frames[stack]]

    return [
        range_event("source_line", found.name, thread.pid, thread.tid, found.start, found.end)
        for cover in covers
        for found in nested((start, end, names(stack)) for start, end, stack in cover)
    ]
