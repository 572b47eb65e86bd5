"""Reading and writing single host events of the profiler's file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# The profiler does not escape names.
_HOST_EVENT = re.compile(
    rb'"cat"\s*:\s*"(cpu_op|user_annotation|\w+_runtime|\w+_driver)"\s*,\s*"name"\s*:\s*"(.*?)"\s*,\s*'
    rb'"pid"\s*:\s*(-?\d+)\s*,\s*"tid"\s*:\s*(-?\d+)\s*,\s*"ts"\s*:\s*([\d.]+)\s*,\s*"dur"\s*:\s*([\d.]+)',
    re.DOTALL,
)
_RANGE = b'{"ph": "X", "cat": "%s", "name": %s, "pid": %s, "tid": %s, "ts": %d.%03d, "dur": %d.%03d}'


class HostEvent(NamedTuple):
    """Times are nanoseconds."""

    category: bytes
    name: bytes
    pid: bytes
    tid: bytes
    start: int
    end: int
    text: bytes


def _ns(microseconds: bytes) -> int:
    """A float has too few digits."""
    whole, _, fraction = microseconds.partition(b".")
    return int(whole + fraction[:3].ljust(3, b"0"))


def host_event(text: bytes) -> HostEvent | None:
    found = _HOST_EVENT.search(text)
    if found is None:
        return None
    category, name, pid, tid, time, duration = found.groups()
    return HostEvent(category, name, pid, tid, _ns(time), _ns(time) + _ns(duration), text)


def range_event(category: str, name: str, pid: bytes, tid: bytes, start: int, end: int) -> bytes:
    times = (*divmod(start, 1000), *divmod(end - start, 1000))
    return _RANGE % (category.encode(), json.dumps(name).encode(), pid, tid, *times)


@dataclass
class Range:
    name: str
    start: int
    end: int


def nested(segments: Iterable[tuple[int, int, Sequence[str]]]) -> list[Range]:
    """A range goes on while the segments that follow each other have it on their stacks. Callers come first."""
    ranges: list[Range] = []
    running: list[Range] = []
    for start, end, stack in segments:
        if end <= start:
            continue
        shared = 0
        for current, name in zip(running, stack):
            if current.name != name or current.end != start:
                break
            shared += 1
        running[shared:] = [Range(name, start, start) for name in stack[shared:]]
        ranges += running[shared:]
        for current in running:
            current.end = end
    return ranges
