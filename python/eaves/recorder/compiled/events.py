"""Turning the ranges around a compiled graph's calls into operators, modules and source lines."""

from __future__ import annotations

import ast
import base64
import bisect
import functools
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ..host_events import HostEvent, host_event, nested, range_event
from ..modules import WRAPPED
from . import KERNEL, MASKS

_KERNEL = KERNEL.encode()
_MODULE = b"nn.Module: "
_WANTED = re.compile(rb'"name"\s*:\s*"(?:eaves\.kernel#|nn\.Module: |CompiledFunction|triton_)')
_SEQUENCE = re.compile(rb'"Sequence number"\s*:\s*(\d+)')
# Dynamo drops the range that PyTorch puts around an optimizer's step.
_COMPILED_UPDATE = "Optimizer.step#compiled.step"
_ARGUMENTS = re.compile(rb'"args"\s*:\s*\{')
_NO_PART_OF_A_PATH = {"L", "G", "getattr", "_modules", *WRAPPED}


class _Labels:
    """Finds the recorder's label for a module, from a path that starts at some variable of the compiled function."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._by_class: dict[str, dict[str, str]] = defaultdict(dict)
        for label in labels:
            place, _, kind = label[:-1].rpartition(" (")
            self._by_class[kind][place] = label
        self.find = functools.lru_cache(maxsize=None)(self._find)

    def _find(self, path: str, kind: str, caller: str) -> str | None:
        known = self._by_class[kind]
        parts = [part for part in re.findall(r"\w+", path) if part not in _NO_PART_OF_A_PATH]
        inside = caller.rpartition(" (")[0]
        for tail in (parts[first:] for first in range(1, len(parts) + 1)):
            for place in (".".join((inside, *tail)), ".".join(tail)):
                if place in known:
                    return known[place]
            ending = [label for place, label in known.items() if f".{place}".endswith(".".join(("", *tail)))]
            if len(ending) == 1:
                return ending[0]
        return None


class _Threads:
    """Ranges that nest, by thread."""

    def __init__(self, ranges: Iterable[HostEvent]) -> None:
        self._ranges = sorted(ranges, key=lambda each: (each.tid, each.start, -each.end))
        self._starts = [(each.tid, each.start) for each in self._ranges]
        self._parents: list[int] = []
        for at, each in enumerate(self._ranges):
            self._parents.append(self._enclosing(at - 1, each))

    def _enclosing(self, at: int, event: HostEvent) -> int:
        while at >= 0 and not (self._ranges[at].tid == event.tid and self._ranges[at].end >= event.end):
            at = self._parents[at]
        return at

    def around(self, event: HostEvent) -> list[HostEvent]:
        """The outermost first."""
        found = []
        at = self._enclosing(bisect.bisect_right(self._starts, (event.tid, event.start)) - 1, event)
        while at >= 0:
            found.append(self._ranges[at])
            at = self._parents[at]
        return found[::-1]


@functools.cache
def _description(encoded: bytes) -> Any:
    return json.loads(base64.b64decode(encoded))


def _visible_shares() -> dict[int, float]:
    """Of the scores, for each block mask by its id. Half of a partly visible block counts, as on a causal diagonal."""
    shares = {}
    for mask in vars(sys.modules.get("torch._inductor", sys)).pop(MASKS, {}).values():
        partly, wholly, blocks_in_row = mask
        if partly is None:
            shares[id(mask)] = 1.0
        else:
            visible = int(partly.sum()) if wholly is None else int(partly.sum()) / 2 + int(wholly.sum())
            shares[id(mask)] = visible / (partly.numel() * blocks_in_row)
    return shares


def _cost(description: dict[str, Any], counts: Any, shares: dict[int, float]) -> dict[str, Any]:
    matrix, others, size, mask = counts or (None,) * 4
    cost = {"fused operators": description["operators"], "compulsory bytes": size}
    if "flex" in description:
        matrix = round(matrix * shares[mask]) if mask in shares and matrix is not None else None
        if matrix is not None and description["flex"] == "backward":
            cost["recomputed flops"] = matrix // 2
            matrix = 2 * matrix + matrix // 2
    return {**cost, "matrix flops": matrix, "fused flops": None if matrix is None else matrix + others}


def described(
    events: Iterable[bytes], labels: Sequence[str], frame_name: Callable[[str, int, str], str | None]
) -> Iterator[bytes]:
    """`frame_name` gives None for a frame that is not the user's."""
    calls: list[HostEvent] = []
    modules: list[HostEvent] = []
    passes: list[HostEvent] = []
    tritons: list[HostEvent] = []
    for text in events:
        event = host_event(text) if _WANTED.search(text) else None
        if event is not None and event.name.startswith((_KERNEL, b"triton_")):
            (calls if event.name.startswith(_KERNEL) else tritons).append(event)
            continue
        if event is not None:
            (modules if event.name.startswith(_MODULE) else passes).append(event)
        yield text

    shares = _visible_shares()
    kernels = []
    for call in calls:
        _, encoded, counts = call.name.split(b"#")
        if "name" in (description := _description(encoded)):
            kernels.append(call)
            members = json.dumps(_cost(description, ast.literal_eval(counts.decode()), shares))[1:-1].encode()
            text = call.text.replace(call.name, description["name"].encode())
            yield _ARGUMENTS.sub(b'"args": {%s, ' % members, text, 1)
    # Triton's launcher records the same call.
    in_kernels = _Threads(kernels)
    yield from (event.text for event in tritons if not in_kernels.around(event))
    if calls:
        yield from _places(calls, _Threads(modules), passes, _Labels(labels), frame_name)


def _places(
    calls: list[HostEvent],
    modules: _Threads,
    passes: list[HostEvent],
    labels: _Labels,
    frame_name: Callable[[str, int, str], str | None],
) -> Iterator[bytes]:
    def number(event: HostEvent) -> bytes:
        found = _SEQUENCE.search(event.text)
        return found[1] if found else b""

    def names(event: HostEvent) -> list[str]:
        return [json.loads(b'"%s"' % each.name[len(_MODULE) :]) for each in modules.around(event)]

    forward = {number(each): each for each in passes if each.name == b"CompiledFunction"}
    backward = _Threads(each for each in passes if each.name == b"CompiledFunctionBackward")
    segments: dict[tuple[str, bytes, bytes], list[tuple[int, int, Sequence[str]]]] = defaultdict(list)
    previous = None
    for call in sorted(calls, key=lambda each: (each.tid, each.start)):
        description = _description(call.name.split(b"#")[1])
        running = names(call)
        # Blocks that were compiled one by one share their code, so only the forward call tells them apart.
        node = backward.around(call)[-1:]
        callers = running or (names(forward[number(node[0])]) if node and number(node[0]) in forward else [])
        own = (labels.find(path, kind, "".join(callers[-1:])) for path, kind in description["modules"])
        stack = [label for label in dict.fromkeys((*callers, *own)) if label and label not in running]
        frames = (frame_name(file, int(line), function) for file, line, function in description["frames"])
        # What the wrapper does before a call, such as allocating its results, is for that call.
        start = previous[2] if previous and previous[:2] == (call.tid, description["at"] - 1) else call.start
        updates = any("/torch/optim/" in file for file, _, _ in description["frames"])
        start -= updates and start == call.start  # So that its range lies around the kernel, and not inside it.
        previous = (call.tid, description["at"], call.end)
        ranges = [_COMPILED_UPDATE] if updates else [f"nn.Module: {module}" for module in stack]
        segments["user_annotation", call.pid, call.tid].append((start, call.end, ranges))
        segments["source_line", call.pid, call.tid].append((start, call.end, [frame for frame in frames if frame]))
    for (category, pid, tid), parts in segments.items():
        for found in nested(parts):
            yield range_event(category, found.name, pid, tid, found.start, found.end)
