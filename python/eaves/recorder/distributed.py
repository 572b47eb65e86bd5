"""Adding what PyTorch's trace leaves out of a distributed job: gloo's groups, and the work of a pipeline's stage."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from .host_events import host_event
from .uncompiled import never_compile

_ARGUMENTS = re.compile(rb'"args"\s*:\s*\{')


def _gloo_threads() -> list[int]:
    """In the order in which they were started."""
    threads = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            name, _, fields = (task / "stat").read_bytes().rpartition(b")")
            if name.endswith(b"(pt_gloo_runloop"):
                threads.append((int(fields.split()[19]), int(task.name)))
    return [thread for _, thread in sorted(threads)]


def gloo_groups() -> dict[int, dict[str, Any]]:
    """By worker thread. Each group starts its own as it is made. Empty if the threads do not add up."""
    groups = []
    with contextlib.suppress(Exception):
        for group in dist.distributed_c10d._world.pg_map:
            if "gloo" in str(dist.get_backend_config(group)):
                ranks = dist.get_process_group_ranks(group)
                known = {"Process Group Name": group.group_name, "Process Group Ranks": str(ranks)}
                backend: Any = group._get_backend(torch.device("cpu"))
                groups += [{**known, "Group size": len(ranks)}] * backend.options._threads
    threads = _gloo_threads() if groups else []
    return dict(zip(threads, groups)) if len(threads) == len(groups) else {}


def with_groups(events: Iterable[bytes], groups: dict[int, dict[str, Any]]) -> Iterator[bytes]:
    for text in events:
        event = host_event(text) if groups and b'"gloo:' in text else None
        if event is None or int(event.tid) not in groups or not event.name.startswith(b"gloo:"):
            yield text
        else:
            members = json.dumps({"Collective name": event.name[len("gloo:") :].decode(), **groups[int(event.tid)]})
            head, tail = _ARGUMENTS.split(text, 1)
            yield b'%s"args": %s, %s' % (head, members[:-1].encode(), tail)


def name_stage_work(annotation: Callable[[str], Any]) -> None:
    """Gives schedules of one stage a rank the ranges that the others have: "PP:2F0" is stage 2's first forward pass."""
    kind: Any = getattr(sys.modules["torch.distributed.pipelining.schedules"], "PipelineScheduleSingle", None)
    if kind is None:
        return
    original = kind.__init__

    def ranged(stage: Any, method: str, letter: str) -> None:
        def call(chunk: int, *args: Any, **kwargs: Any) -> Any:
            with annotation(f"PP:{stage.stage_index}{letter}{chunk}"):
                return getattr(type(stage), method)(stage, chunk, *args, **kwargs)

        never_compile(call)
        vars(stage).setdefault(method, call)

    @functools.wraps(original)
    def initialize(schedule: Any, *args: Any, **kwargs: Any) -> None:
        original(schedule, *args, **kwargs)
        with contextlib.suppress(AttributeError):
            ranged(schedule._stage, "forward_one_chunk", "F")
            ranged(schedule._stage, "backward_one_chunk", "B")

    kind.__init__ = initialize
