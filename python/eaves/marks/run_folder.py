"""What `eaves profile` does around a recorder, for a job that runs without it."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eaves import program
from eaves.errors import Error, UsageError, warn
from eaves.formats.document import StrPath
from eaves.formats.experiments import Run
from eaves.recorder.channel import Channel


class _Listener(Channel):
    """Keeps in memory what the recorder would tell the program."""

    def __init__(self, scratch: str, folder: Path, skip: int | None, steps: int) -> None:
        self.scratch, self.folder = scratch, str(folder)
        self.skip, self.steps, self.step_source, self.finish = skip, steps, None, True
        self._report = {}
        self._claim = None

    def report(self, **changes: Any) -> None:
        self._report.update(changes)

    def claim(self, rank: int) -> bool:
        return True

    def verdict(self, crashed: bool) -> tuple[str, str]:
        """The run's `outcome` and `message`."""
        saved, seen = self._report.get("steps_saved"), self._report.get("steps_seen", 0)
        if "failure" in self._report:
            return "recorder_failed", self._report["failure"]
        if saved == self.steps:
            return "complete", ""
        if crashed:
            return "crashed", f"the loop raised an exception with {saved or 0} of {self.steps} steps recorded"
        if saved:
            return "short", f"the loop ended with {saved} of {self.steps} steps recorded"
        if seen == 0:
            return "no_steps", "the loop never called step(), so nothing was recorded"
        skip = "at least 3" if self.skip is None else self.skip
        return "too_few_steps", f"the loop ended before any step was recorded: it made {seen}, and skip is {skip}"

    def notes(self) -> list[str]:
        return list(self._report.get("notes", ()))


def _unused(parent: Path, name: str) -> Iterator[Path]:
    return (parent / (name if number == 1 else f"{name}-{number}") for number in itertools.count(1))


def _stamp(seconds: float) -> str:
    return time.strftime("%Y%m%d-%H%M%S", time.localtime(seconds))


def _new_folder() -> Path:
    for folder in _unused(Path("eaves-runs").absolute(), _stamp(time.time())):
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def _set_earlier_run_aside(folder: Path, rank: int) -> None:
    """Ranks that do so together agree on the subfolder, which is named for the last file."""
    traces = sorted([*folder.glob("rank*.pt.trace.json.gz"), *folder.glob("rank*.xplane.pb")])
    if traces and rank > 0 and not any(trace.name.startswith(f"rank{rank}.") for trace in traces):
        return
    results = ("machine.json", "tune.json", "tune.html", "sweep.json", "report.html", "run.json")
    others = [folder / name for name in results]
    old = [*folder.glob("resources-rank*.json"), *traces, *filter(Path.exists, others)]
    with contextlib.suppress(FileNotFoundError, IndexError):
        names = _unused(folder, f"earlier-{_stamp(old[-1].stat().st_mtime)}")
        aside = next(each for each in names if not (each / old[-1].name).exists())
        aside.mkdir(exist_ok=True)
        for file in old:
            with contextlib.suppress(FileNotFoundError):
                file.rename(aside / file.name)


def _masked_command() -> list[str]:
    try:
        return list(json.loads(program.run(["mask", "--", *sys.orig_argv], quiet=True)))
    except Error:
        return sys.orig_argv[:1]


def _try_lock(descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # Some file systems have no locks.
    return True


def _claim(folder: Path, rank: int) -> contextlib.ExitStack:
    """Holds the rank against other runs in the folder until it is closed; see include/eaves/record/folder_lock.h."""
    busy = Error(f"another run is using {folder}; wait for it, or name another folder")
    with contextlib.ExitStack() as held:
        lock = os.open(folder, os.O_RDONLY)
        held.callback(os.close, lock)
        if _try_lock(lock, fcntl.LOCK_EX):
            for stale in folder.glob(".rank*.claim"):
                stale.unlink(missing_ok=True)
        deadline = time.monotonic() + 2  # Another rank holds the folder alone while it drops stale claims.
        while not _try_lock(lock, fcntl.LOCK_SH):
            if time.monotonic() > deadline:
                raise busy
            time.sleep(0.02)
        claim = folder / f".rank{rank}.claim"
        try:
            claim.touch(exist_ok=False)
        except FileExistsError:
            raise busy from None
        held.callback(claim.unlink, missing_ok=True)
        return held.pop_all()


class RunFolder:
    def __init__(self, wanted: StrPath | None, trace_suffix: str, place: dict[str, Any] | None) -> None:
        self._rank: int = place["rank"] if place else 0
        world_size = place["world_size"] if place else 1
        if wanted is None and world_size > 1:
            raise UsageError("a job of several ranks must name the folder, as in eaves.record('run')")
        self._traces = [f"rank{rank}{trace_suffix}" for rank in range(world_size)]
        self._named = wanted is not None
        #: Why this rank left no trace, if it left none.
        self.problem = ""
        try:
            self.path = _new_folder() if wanted is None else Path(wanted).absolute()
            self.path.mkdir(parents=True, exist_ok=True)
            self._claim = _claim(self.path, self._rank)
            _set_earlier_run_aside(self.path, self._rank)
        except OSError as error:
            raise Error(f"{error.filename}: cannot record into this folder: {error.strerror}") from None

    @contextlib.contextmanager
    def listening(self, skip: int | None, steps: int) -> Iterator[Channel]:
        """Gives the channel for a recorder, and completes the folder afterwards."""
        with tempfile.TemporaryDirectory(prefix="eaves-") as scratch:
            listener, crashed = _Listener(scratch, self.path, skip, steps), True
            try:
                yield listener
                crashed = False
            finally:
                self._finish(listener, crashed)

    def _finish(self, listener: _Listener, crashed: bool) -> None:
        self._claim.close()
        outcome, message = listener.verdict(crashed)
        remarks = [*listener.notes(), message]
        if not (self.path / self._traces[self._rank]).exists():
            self.problem = message
            if not self._named:
                with contextlib.suppress(OSError):
                    self.path.rmdir()
                    self.path.parent.rmdir()
        elif self._rank == 0:
            content = {"format": Run.FORMAT, "version": Run.VERSION, "command": _masked_command()}
            request = {"skip": listener.skip, "steps": listener.steps, "outcome": outcome, "message": message}
            Run({**content, **request, "traces": self._traces}).save(self.path / "run.json")
            if len(self._traces) == 1 and not crashed:  # Ranks that are still at work would spoil the figures.
                try:
                    machine = str(self.path / "machine.json")
                    program.run(["machine", "--no-pytorch", "--quick", "--json", machine], quiet=True)
                except Error as error:
                    remarks.append(f"the run has no ceilings: {error}")
        for remark in filter(None, () if crashed else remarks):
            warn(remark)
