"""One run of the profiler: a lead-in, then steps with a census on each side.

The CPU allocator reports a release only if the profiler saw the allocation. The lead-in lets it see the gradients and
other blocks that one step leaves to the next, and absorbs the profiler's own warm-up. It is also the only step
in which the user's lines are followed.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import platform
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.nn import Module
from torch.optim import Optimizer

from . import distributed, gpus, memory, trace_file
from .backlog import Backlog
from .batches import Batches
from .compiled.events import described
from .cpu_wait import CpuWait
from .lines.ranges import frame_name, line_events
from .lines.tracer import Tracer
from .lines.user_code import UserCode
from .modules import ModuleNames


class Annotation:
    """Like record_function, but it dispatches no operator, so the job's tensor modes never see it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> Annotation:
        self._handle = torch._C._autograd._record_function_with_args_enter(self._name)
        return self

    def __exit__(self, *exception: object) -> None:
        torch._C._autograd._record_function_with_args_exit(self._handle)


_CheapestRange: Callable[[str], Any] = getattr(torch._C._profiler, "_RecordFunctionFast", Annotation)


@contextlib.contextmanager
def _muted_stderr() -> Iterator[None]:
    with open(os.devnull, "wb") as nowhere:
        stderr = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def place_in_job() -> dict[str, Any] | None:
    """The trace's `distributedInfo`; nothing for a job of one process."""
    if dist.is_available() and dist.is_initialized():
        place = {"backend": str(dist.get_backend()), "rank": dist.get_rank(), "world_size": dist.get_world_size()}
        with contextlib.suppress(Exception):
            place["pg_config"] = dist.distributed_c10d._get_all_pg_configs()
        return place
    with contextlib.suppress(KeyError, ValueError):
        rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        if 0 <= rank < world_size:
            return {"rank": rank, "world_size": world_size}
    return None


def _cpu_has_bf16() -> bool | None:
    """None where PyTorch cannot tell. oneDNN's own check also passes where it only emulates bf16."""
    check = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(check()) if check is not None and platform.machine() == "x86_64" else None


class Profiling:
    """PyTorch's profiler, with a range for each call of a module."""

    def __init__(self, known_modules: list[Module]) -> None:
        self.uses_gpu = bool(gpus.in_use())
        self._names = ModuleNames()
        self._names.add(known_modules)
        self._names.add(memory.instances(Module))
        self._user_code = UserCode(sys._getframe())

    def _start_profiler(self, profile_memory: bool) -> None:
        options: dict[str, Any] = {"use_kineto": True, "record_shapes": True, "profile_memory": profile_memory}
        if self.uses_gpu:
            old = "use_cuda" in inspect.signature(torch.autograd.profiler.profile).parameters
            options.update({"use_cuda": True} if old else {"use_device": "cuda"})
        with warnings.catch_warnings(), gpus.one_as_current():
            warnings.simplefilter("ignore")
            self._profiler = torch.autograd.profiler.profile(**options)
            self._profiler.__enter__()

    def open_module(self, module: Module, outermost: bool) -> Any:
        number = self._names.outermost_call(module) if outermost else self._names.number(module)
        scope = _CheapestRange(f"{trace_file.MODULE}{number}")
        scope.__enter__()
        return scope

    def _edited(self, events: Iterator[bytes], secrets: Sequence[str]) -> Iterator[bytes]:
        @functools.cache
        def users_frame(file: str, line: int, function: str) -> str | None:
            return frame_name(file, line, function, secrets) if self._user_code.holds_file(file) else None

        return described(events, self._names.labels, users_frame)


class Recording(Profiling):
    def __init__(self, known_modules: list[Module], optimizers: Callable[[], list[Optimizer]]) -> None:
        super().__init__(known_modules)
        self.place = place_in_job()
        self._optimizers = optimizers
        self._gloo_groups = distributed.gloo_groups()
        self._old_blocks = memory.OldBlocks(self._names, optimizers())
        self._censuses: list[list[memory.Block]] = []
        self._untracked_bytes = 0
        self._step: Annotation | None = None
        self._keeps_lead_in = False
        self.backlog = Backlog()
        self.batches = Batches()
        self._batch_a_step: dict[str, float] = {}
        self._cpu_wait = CpuWait()
        self._cpu_wait_share: float | None = None
        self._tracer = Tracer(_CheapestRange)
        #: Why the saved trace has no source lines, if that is a fault.
        self.lines_failure: Exception | None = None

        # The allocator logs the first release of a block that the profiler never saw, and then each thousandth.
        # Such blocks are accounted for, so that first one is made here, out of the user's sight.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            unseen = [torch.UntypedStorage(1, device="cpu")]
        self._start_profiler(profile_memory=True)
        with _muted_stderr():
            unseen.clear()

    @property
    def in_lead_in(self) -> bool:
        return not self._censuses

    @property
    def whole_steps(self) -> int:
        return max(0, len(self._censuses) - 1)

    def follow_lines(self) -> bool:
        """Until the lead-in ends. Returns False if another tool is tracing the thread."""
        return self._tracer.start()

    def forked(self) -> None:
        self._tracer.forked()

    def open_module(self, module: Module, outermost: bool) -> Any:
        self._tracer.resume()
        return super().open_module(module, outermost)

    def end_step(self) -> None:
        """Ends the current step or the lead-in."""
        self._close_step()
        self._tracer.stop()
        if self.in_lead_in:
            gpus.synchronize()
        with Annotation(f"{trace_file.CENSUS}{len(self._censuses)}"):
            if self.in_lead_in:
                self._cpu_wait = CpuWait()
            self._censuses.append(memory.census(self._names, self._optimizers()))
            # Read now, since a job that ends early has dropped its model by the time that the trace is saved.
            self._untracked_bytes = self._old_blocks.surviving_bytes()
            self._names.relabel()
            self._batch_a_step = self.batches.a_step(self.whole_steps)

    def prolong_lead_in(self) -> None:
        """By one step, in which no lines are followed."""
        self._tracer.stop()

    def keep_lead_in(self) -> None:
        """Ends a lead-in that no step will follow, and lets it stand for what ran of the first."""
        self._keeps_lead_in = True
        self.end_step()

    def begin_step(self, number: int) -> None:
        self._step = Annotation(f"{trace_file.STEP}{number}").__enter__()

    def _close_step(self) -> None:
        if self._step is not None:
            self._step.__exit__()
            self._step = None

    def stop(self) -> None:
        self._close_step()
        self._tracer.stop()
        self._cpu_wait_share = self._cpu_wait.share()
        gpus.synchronize()
        with gpus.one_as_current():
            self._profiler.__exit__(None, None, None)

    def _find_lines(self, secrets: Sequence[str], events: Iterator[bytes]) -> list[bytes]:
        log, self.lines_failure = self._tracer.log, self._tracer.failure
        if log is None:
            return []
        try:
            return line_events(log, events, 0 if self._keeps_lead_in else max(1, self.whole_steps), secrets)
        except Exception as error:
            self.lines_failure = error
            return []

    def save(self, path: str, scratch: str, facts: dict[str, Any], secrets: Sequence[str], captures: bytes) -> bool:
        """Returns whether the trace holds GPU work."""
        labels = self._names.labels
        header: dict[str, Any] = {"distributedInfo": self.place} if self.place else {}
        header["eaves"] = {
            "version": 1,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "threads": torch.get_num_threads(),
            **facts,
            **self._batch_a_step,
            "cpu_has_bf16": _cpu_has_bf16(),
            "cpu_wait_share": self._cpu_wait_share,
            "untracked_cpu_bytes": self._untracked_bytes,
            "censuses": [
                [[*block[:4], "" if block.module is None else labels[block.module]] for block in census]
                for census in self._censuses
            ],
        }
        raw = os.path.join(scratch, f"{os.getpid()}.raw")
        try:
            self._profiler.export_chrome_trace(raw)
            lines = functools.partial(self._find_lines, secrets)
            return trace_file.write(
                raw,
                path,
                header,
                self.whole_steps,
                labels,
                self._keeps_lead_in,
                secrets,
                lines,
                lambda events: self._edited(distributed.with_groups(events, self._gloo_groups), secrets),
                captures,
            )
        finally:
            with contextlib.suppress(OSError):
                os.remove(raw)
