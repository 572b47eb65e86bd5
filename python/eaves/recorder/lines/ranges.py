"""Writing lines as the trace's `source_line` events."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

from .anchors import JobThread
from .lead_in import LeadIn, Segment
from .log import Log, Stacks
from .user_code import shown

_EVENT = b'{"ph": "X", "cat": "source_line", "name": %s, "pid": %s, "tid": %s, "ts": %d.%03d, "dur": %d.%03d}'


class _Range:
    def __init__(self, frame: tuple[int, int], start: int) -> None:
        self.frame = frame
        self.start = self.end = start


def _nested(segments: Iterable[Segment], stacks: Stacks) -> list[_Range]:
    """A range goes on while the segments that follow each other share it. Callers come before what they call."""
    ranges: list[_Range] = []
    running: list[_Range] = []
    for start, end, stack in segments:
        if end <= start:
            continue
        frames = stacks.frames[stack]
        shared = 0
        for current, frame in zip(running, frames):
            if current.frame != frame or current.end != start:
                break
            shared += 1
        running[shared:] = [_Range(frame, start) for frame in frames[shared:]]
        ranges += running[shared:]
        for current in running:
            current.end = end
    return ranges


def _printable(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return json.dumps(text.encode("utf-8", "replace").decode())[1:-1]


def line_events(log: Log, events: Iterable[bytes], steps: int, secrets: Sequence[str]) -> list[bytes]:
    """For the first `steps` steps among the profiler's `events`, or for the lead-in itself if that is none."""
    thread = JobThread(events)
    lead_in = LeadIn(log, thread)
    covers = (
        [lead_in.over(thread.anchors(*step)) for step in thread.steps[:steps]] if steps else [lead_in.over_itself()]
    )
    functions = [(_printable(shown(file), secrets), _printable(name, secrets)) for file, name in log.functions]
    written = []
    for cover in covers:
        for found in _nested(cover, lead_in.stacks):
            number, line = found.frame
            file, function = functions[number]
            name = f'"{file}({line}): {function}"'.encode()
            times = (*divmod(found.start, 1000), *divmod(found.end - found.start, 1000))
            written.append(_EVENT % (name, thread.pid, thread.tid, *times))
    return written
