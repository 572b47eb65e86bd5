"""Reading from the profiler's file what the lead-in and the steps have in common: their operators and ranges."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from typing import NamedTuple

from ..host_events import host_event
from ..trace_file import CENSUS, CLOCK, MODULE, STEP

_CENSUS, _CLOCK, _MODULE, _STEP = (prefix.encode() for prefix in (CENSUS, CLOCK, MODULE, STEP))


class Anchor(NamedTuple):
    """A top-level operator, or one end of a range, which takes no time."""

    start: int
    end: int
    name: bytes


class JobThread:
    """The thread that ran the steps."""

    def __init__(self, events: Iterable[bytes]) -> None:
        self.pid = self.tid = b""
        self.steps: list[tuple[int, int]] = []
        self.clock_marks: dict[int, tuple[int, int]] = {}
        threads: dict[bytes, list[Anchor]] = {}
        for event in events:
            found = host_event(event)
            if found is None:
                continue
            category, name, pid, tid, start, end, _ = found
            if name.startswith(_CLOCK):
                self.pid, self.tid = pid, tid
                self.clock_marks[int(name[len(_CLOCK) :])] = (start, end)
            elif name.startswith(_STEP):
                self.steps.append((start, end))
            elif category != b"user_annotation" and not name.startswith(_MODULE):
                threads.setdefault(tid, []).append(Anchor(start, max(end, start + 1), name))
            elif not name.startswith((_CENSUS, b"ProfilerStep#")):
                threads.setdefault(tid, []).extend((Anchor(start, start, b"(" + name), Anchor(end, end, b")" + name)))
        self.steps.sort()

        self._anchors: list[Anchor] = []
        for anchor in sorted(threads.get(self.tid, ()), key=lambda a: (a.start, a.end > a.start, -a.end)):
            if not self._anchors or anchor.start >= self._anchors[-1].end:
                self._anchors.append(anchor)
        self._starts = [anchor.start for anchor in self._anchors]

    def anchors(self, start: int, end: int) -> list[Anchor]:
        """Those between two times, and one for each of the times."""
        inside = self._anchors[bisect.bisect_left(self._starts, start) : bisect.bisect_left(self._starts, end)]
        return [Anchor(start, start, b""), *(a for a in inside if a.end <= end), Anchor(end, end, b"")]
