"""Writes exports of Nsight Systems and memory snapshots whose content is known."""

import pickle
import sqlite3
from pathlib import Path
from typing import Any

MICROSECOND = 1000
GPU_COLUMNS = "start, end, deviceId, streamId, correlationId, globalPid"
SCHEMA = f"""
CREATE TABLE StringIds (id INTEGER NOT NULL PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL ({GPU_COLUMNS}, demangledName);
CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE ({GPU_COLUMNS}, graphId);
CREATE TABLE NVTX_EVENTS (start, end, eventType, text, globalTid, jsonText);
"""


class Export:
    """Times are in microseconds. Correlations count from 1 in each process, as CUDA's do."""

    def __init__(self, path: Path) -> None:
        self.path, self.database = path, sqlite3.connect(path)
        self.database.executescript(SCHEMA)
        self._strings: dict[str, int] = {}
        self._correlations: dict[int, int] = {}

    def string(self, text: str) -> int:
        if text not in self._strings:
            self._strings[text] = len(self._strings)
            self._add("StringIds", self._strings[text], text)
        return self._strings[text]

    def _add(self, table: str, *row: object) -> None:
        self.database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def range(self, text: str, start: int, end: int, pid: int = 1, thread: int = 1, payload: str | None = None) -> None:
        self._add("NVTX_EVENTS", start * MICROSECOND, end * MICROSECOND, 59, text, pid << 24 | thread, payload)

    def launch(self, name: str | int, at: int, start: int, end: int, pid: int = 1, thread: int = 1) -> None:
        """Of a kernel, or of the graph with that number. Process `pid` has GPU `pid - 1`."""
        correlation = self._correlations[pid] = self._correlations.get(pid, 0) + 1
        is_kernel = isinstance(name, str)
        call = self.string("cudaLaunchKernel_v7000" if is_kernel else "cudaGraphLaunch_v10000")
        self._add(
            "CUPTI_ACTIVITY_KIND_RUNTIME",
            at * MICROSECOND,
            (at + 1) * MICROSECOND,
            pid << 24 | thread,
            correlation,
            call,
        )
        self._add(
            f"CUPTI_ACTIVITY_KIND_{'KERNEL' if is_kernel else 'GRAPH_TRACE'}",
            *(start * MICROSECOND, end * MICROSECOND, pid - 1, 7, correlation, pid << 24),
            self.string(name) if isinstance(name, str) else name,
        )

    def close(self) -> Path:
        self.database.commit()
        self.database.close()
        return self.path


def frames(line: int | None) -> list[dict[str, Any]]:
    """Of a call that a line of train.py made through PyTorch. The backward pass has none."""
    library = {"filename": "/env/site-packages/torch/nn/functional.py", "line": 9, "name": "linear"}
    return [] if line is None else [library, {"filename": "/job/train.py", "line": line, "name": "step"}]


class Allocator:
    """One segment, in which no address is used twice."""

    def __init__(self, reserved: int) -> None:
        self.reserved, self.requested = reserved, 0
        self.live: dict[int, dict[str, Any]] = {}
        self.history: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []
        self._stacks: dict[int | None, list[dict[str, Any]]] = {}

    def note(self, action: str, size: int, line: int | None = None, **more: int) -> dict[str, Any]:
        if line not in self._stacks:
            self._stacks[line] = frames(line)
        entry = {"action": action, "size": size, "stream": 0, "time_us": 10**15 + len(self.history), **more}
        self.history.append(entry | {"frames": list(self._stacks[line])})
        return self.history[-1]

    def allocate(self, size: int, line: int | None) -> int:
        address = (1 << 46) + len(self.history) * 512
        self.live[address] = self.note("alloc", size, line, addr=address)
        self.requested += size
        return address

    def free(self, address: int) -> None:
        size = self.live.pop(address)["size"]
        self.requested -= size
        for action in ("free_requested", "free_completed"):
            self.note(action, size, addr=address)

    def end_step(self) -> None:
        time = self.history[-1]["time_us"]
        self.annotations.append({"stage": "END", "name": "Optimizer.step#SGD.step", "device": 0, "time_us": time})

    def snapshot(self) -> dict[str, Any]:
        blocks = [
            {"address": address, "size": each["size"], "requested_size": each["size"], "frames": each["frames"]}
            | {"state": "active_allocated"}
            for address, each in self.live.items()
        ]
        blocks.append({"size": self.reserved - self.requested, "requested_size": 0, "state": "inactive", "frames": []})
        segment = {"device": 0, "address": 1 << 46, "total_size": self.reserved, "stream": 0, "blocks": blocks}
        return {"segments": [segment], "device_traces": [self.history], "external_annotations": self.annotations}

    def save(self, path: Path, protocol: int = 4) -> Path:
        with path.open("wb") as file:
            pickle.dump(self.snapshot(), file, protocol)
        return path
