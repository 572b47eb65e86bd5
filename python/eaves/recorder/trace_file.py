"""Editing the profiler's file down to the recorded steps.

The file is handled as text, an event at a time. It can be large, and it is not JSON if a name holds a quote.
"""

from __future__ import annotations

import contextlib
import gzip
import itertools
import json
import mmap
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .host_events import host_event

STEP = "eaves.step#"
CENSUS = "eaves.census#"
MODULE = "eaves.module#"
CLOCK = "eaves.clock#"

_EVENT_START = re.compile(rb'[,\[]\s*(?=\{\s*"(?:ph|name)"\s*:)')
_EVENTS_END = re.compile(rb"\}\s*\]")
_OWN_NAME = re.compile(rb'"name"\s*:\s*"eaves\.(step|module)#(\d+)"')
_CENSUS_NAME = re.compile(rb'"name"\s*:\s*"eaves\.census#(\d+)"')
_UNWANTED = re.compile(rb'"name"\s*:\s*"(?:ProfilerStep|eaves\.clock)#')
_RANGE_NAME = re.compile(rb'("name"\s*:\s*")(.*?)(?="\s*,\s*"\w+"\s*:)', re.DOTALL)
_METADATA = re.compile(rb'"ph"\s*:\s*"M"')
_GPU_WORK = re.compile(rb'"cat"\s*:\s*"(?:kernel|gpu_memcpy|gpu_memset)"')
_TIME = re.compile(rb'"ts"\s*:\s*([\d.]+)')
_DURATION = re.compile(rb'"dur"\s*:\s*([\d.]+)')
_CORRELATION = re.compile(rb'"correlation"\s*:\s*(\d+)')
_CPU_DEVICE = re.compile(rb'"Device Type"\s*:\s*0\b')
_ADDRESS = re.compile(rb'"Addr"\s*:\s*(-?\d+)')
_BYTES = re.compile(rb'"Bytes"\s*:\s*(-?\d+)')
_TOTAL = re.compile(rb'"Total Allocated"\s*:\s*-?\d+')
_PRIVATE_KEY = re.compile(rb'"host_name"\s*:\s*"[^"]*"\s*,')
_CLOCK_KEY = re.compile(rb'"(?:displayTimeUnit|baseTimeNanoseconds)"\s*:\s*(?:"\w+"|\d+)')


def _field(pattern: re.Pattern[bytes], event: bytes) -> bytes:
    found = pattern.search(event)
    return found[1] if found else b"0"


class RawTrace:
    def __init__(self, text: mmap.mmap) -> None:
        self._text = text
        key = text.find(b'"traceEvents"')
        self._cuts = [found.span() for found in _EVENT_START.finditer(text, max(key, 0))]
        end = _EVENTS_END.search(text, self._cuts[-1][1]) if self._cuts else None
        if key < 0 or end is None:
            raise ValueError("the profiler wrote a file in an unknown format")
        self._cuts.append((end.start() + 1, end.end()))
        clock = b"".join(setting + b"," for setting in _CLOCK_KEY.findall(text[end.end() :]))
        #: The opening brace and the members that are worth keeping, each followed by a comma.
        self.header = _PRIVATE_KEY.sub(b"", text[:key]).strip() + clock

    def events(self) -> Iterator[bytes]:
        for (_, start), (end, _) in zip(self._cuts, self._cuts[1:]):
            yield self._text[start:end].rstrip()


def _census_middles(raw: RawTrace) -> dict[int, float]:
    middles = {}
    for event in raw.events():
        name = _CENSUS_NAME.search(event)
        if name:
            middles[int(name[1])] = float(_field(_TIME, event)) + float(_field(_DURATION, event)) / 2
    return middles


def _with_true_totals(events: list[tuple[float, bytes]]) -> Iterator[bytes]:
    """CPU memory events, totalled afresh: PyTorch's total keeps whatever was freed between two profilers."""
    sizes: dict[bytes, int] = {}
    total = 0
    for _, event in sorted(events, key=lambda timed: timed[0]):
        address, size = _field(_ADDRESS, event), int(_field(_BYTES, event))
        if size > 0 or address in sizes:
            total -= sizes.pop(address, 0)
            if size > 0:
                sizes[address] = size
                total += size
            yield _TOTAL.sub(b'"Total Allocated": %d' % total, event)


def _renamed(event: bytes, labels: list[str]) -> bytes:
    def rename(name: re.Match[bytes]) -> bytes:
        number = int(name[2])
        text = f"ProfilerStep#{number}" if name[1] == b"step" else f"nn.Module: {labels[number]}"
        return b'"name": ' + json.dumps(text).encode()

    return _OWN_NAME.sub(rename, event, 1)


def _kept_events(raw: RawTrace, whole_steps: int, labels: list[str], lead_in: bool) -> Iterator[bytes]:
    # Cuts through the middle of a census forgive rounded times, and some skew between the host's and GPU's clocks.
    middles = _census_middles(raw)
    start = 0 if lead_in else middles[0]
    end = middles[whole_steps] if whole_steps else float("inf")

    cpu_memory = []
    late_gpu_work = []
    launches = set()
    for event in raw.events():
        time = float(_field(_TIME, event))
        if b'"[memory]"' in event and time <= end:
            if _CPU_DEVICE.search(event):
                cpu_memory.append((time, event))
            else:
                yield event
        elif start <= time <= end:
            own = _OWN_NAME.search(event)
            if own is None:
                if not _UNWANTED.search(event):
                    launches.add(_field(_CORRELATION, event))
                    yield event
            elif whole_steps if own[1] == b"step" else labels[int(own[2])]:
                yield _renamed(event, labels)
        elif time > end and _GPU_WORK.search(event):
            late_gpu_work.append(event)
        elif _METADATA.search(event) or _CENSUS_NAME.search(event):
            yield event
    yield from (event for event in late_gpu_work if _field(_CORRELATION, event) in launches)
    yield from _with_true_totals(cpu_memory)


def _masked(event: bytes, secrets: Sequence[str]) -> bytes:
    """Only a range's name: a secret may be all digits, and so may a time."""
    if not secrets or b'user_annotation"' not in event:
        return event

    def mask(name: re.Match[bytes]) -> bytes:
        text = name[2]
        for secret in secrets:
            text = text.replace(secret.encode(), b"***").replace(json.dumps(secret)[1:-1].encode(), b"***")
        return name[1] + text

    return _RANGE_NAME.sub(mask, event, 1)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[RawTrace]:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        yield RawTrace(text)


def host_events(source: str, labels: list[str], secrets: Sequence[str]) -> Iterator[bytes]:
    """All the operators, ranges and runtime calls in `source` that are valid JSON."""
    with _opened(source) as raw:
        for event in filter(host_event, raw.events()):
            with contextlib.suppress(ValueError):
                json.loads(event)
                yield _masked(_renamed(event, labels), secrets)


def write(
    source: str,
    target: str,
    header: dict[str, Any],
    whole_steps: int,
    labels: list[str],
    lead_in: bool = False,
    secrets: Sequence[str] = (),
    find_lines: Callable[[Iterator[bytes]], list[bytes]] = lambda events: [],
    edit: Callable[[Iterator[bytes]], Iterator[bytes]] = iter,
    captures: bytes = b"",
) -> bool:
    """Replaces `target` with the steps in `source`, and returns whether they hold GPU work.

    Of the lead-in only memory events stay, unless `lead_in` is set. With no whole step, what ran of the first stays,
    without its marker. `find_lines` is given all of the events, and returns those to add for source lines.
    `edit` is given those that stay. `captures` are the events of CUDA graphs' captures, with commas between them.
    """
    draft = os.path.join(os.path.dirname(target), f".{uuid.uuid4().hex}.tmp")
    gpu_work = False
    try:
        with contextlib.ExitStack() as stack:
            raw = stack.enter_context(_opened(source))
            out = stack.enter_context(gzip.GzipFile("", "wb", 3, stack.enter_context(open(draft, "wb")), mtime=0))
            lines = find_lines(raw.events())
            members = json.dumps(header, separators=(",", ":"), default=str)[1:-1].encode()
            members += b',\n"graphCaptures": [%s]' % captures if captures else b""
            pending = [raw.header, b"\n", members, b',\n"traceEvents": [']
            separator = b"\n"
            for event in itertools.chain(edit(_kept_events(raw, whole_steps, labels, lead_in)), lines):
                gpu_work = gpu_work or _GPU_WORK.search(event) is not None
                pending += (separator, _masked(event, secrets))
                separator = b",\n"
                if len(pending) > 4096:
                    out.write(b"".join(pending))
                    pending.clear()
            out.write(b"".join(pending) + b"\n]}\n")
        os.replace(draft, target)
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)
    return gpu_work
