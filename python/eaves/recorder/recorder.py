"""Deciding when to record, from what hooks.py sees the job do."""

from __future__ import annotations

import collections
import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch
from torch.nn import Module
from torch.optim import Optimizer

from . import captures, gpus, memory, modules, resources
from .channel import Channel
from .exits import ExitWatch, uninterrupted
from .iterations import Iterations, Member
from .out_of_memory import OutOfMemoryWatch
from .recording import Recording, place_in_job
from .stalls import StallWatch
from .unprofiled import MOST_TIMED_STEPS, UnprofiledSteps
from .updates import Updates
from .warm_up import WarmUp

DEFAULT_SKIP = 3
# After a warm-up of several steps: two that are timed, and the lead-in.
SKIP_AFTER_WARM_UP = 3
# How long a script that looks like a trainer may go on evaluating before it is taken for inference.
TRAINING_PATIENCE_SECONDS = 15
# Each costs a run of the profiler, and a server may capture hundreds of graphs.
MOST_RECORDED_CAPTURES = 128


def in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def _mentions_training(code: CodeType) -> bool:
    return any("optim" in name.lower() or name.endswith("Trainer") for name in code.co_names) or any(
        _mentions_training(inner) for inner in code.co_consts if isinstance(inner, CodeType)
    )


def _script_mentions_training() -> bool:
    frame: Any = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") in ("__main__", "__mp_main__") and _mentions_training(frame.f_code):
            return True
        frame = frame.f_back
    return False


class _Nesting(threading.local):
    def __init__(self) -> None:
        self.modules = 0
        self.steps = 0
        self.stepping: dict[int, Member] = {}


@dataclass
class _Capture:
    """What the job did while it captured a CUDA graph, and so does at each replay."""

    number: int = 0
    runs_model: bool = False
    events: bytes = b""
    updates: set[Member] = field(default_factory=set)


class Recorder:
    """Forward calls are the steps until an optimizer steps. Then counting, and any recording, starts again.

    It also does when the job first replays a model or an optimizer from a CUDA graph: all before that was warm-up.
    """

    records_captures = True

    def __init__(self, channel: Channel, watch_step_of: Callable[[Recorder, type], None]) -> None:
        self._channel = channel
        self._out_of_memory = OutOfMemoryWatch(channel)
        self._watch_step_of = watch_step_of
        self._nesting = _Nesting()
        self._optimizers: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
        self._outermost: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        self._recording: Recording | None = None
        self._thread: int | None = None
        self._source: str | None = None
        self._updates = Updates()
        self._graphs: weakref.WeakKeyDictionary[Any, _Capture] = weakref.WeakKeyDictionary()
        self._capture: _Capture | None = None
        self._capture_recording: captures.CaptureRecording | None = None
        self._capture_count = 0
        self._replayed: dict[int, _Capture] = {}
        self._replaying = False
        self._updated = False
        self._marked = False
        self._foreign_profiler = False
        self._using_profiler = False
        self._exit_watch = ExitWatch(self._on_exit)
        self._stall_watch = StallWatch(self._stall_signalled)
        self.active = True
        self.observing = False

    # What the job does.

    def optimizer_made(self, optimizer: Optimizer) -> None:
        self._optimizers[id(optimizer)] = optimizer
        self._watch_step_of(self, type(optimizer))

    def enter_step(self, optimizer: Optimizer, is_update: bool) -> None:
        self._nesting.steps += 1
        if id(optimizer) not in self._nesting.stepping:
            self._nesting.stepping[id(optimizer)] = self._updates.stepping(optimizer)
        if is_update:
            self._optimizers[id(optimizer)] = optimizer
            self._updated = True

    def leave_step(self, returned: bool) -> None:
        nesting = self._nesting
        nesting.steps -= 1
        if nesting.steps:
            return
        members, nesting.stepping = set(nesting.stepping.values()), {}
        if self._capture is not None:
            self._capture.updates |= members
        elif returned:
            self._optimizers_stepped(members)

    def enter_module(self, module: Module) -> Any:
        """Returns the module's open range, if it has one."""
        self._nesting.modules += 1
        outermost = self._nesting.modules == 1 and not in_backward()
        if outermost:
            self._before_outermost(module)
        profiling = self._recording or self._capture_recording
        return None if profiling is None else profiling.open_module(module, outermost)

    def count_batch(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        recording = self._recording
        is_model = self._nesting.modules == 1 and id(module) in self._outermost and not in_backward()
        if is_model and recording is not None and not recording.in_lead_in:
            recording.batches.add(id(module), args, kwargs)

    def observe(self, module: Module, inputs: Any, outputs: Any) -> None:
        """Is shown each forward call, before `leave_module`, while a subclass has `observing` set."""

    def leave_module(self, module: Module, scope: Any, returned: bool) -> None:
        if scope is not None:
            scope.__exit__(None, None, None)
        self._nesting.modules -= 1
        outermost = self._nesting.modules == 0 and self._source == "forward" and self._on_job_thread()
        if outermost and returned and id(module) in self._outermost and not in_backward():
            self._act({id(module)})

    def capture_starting(self, graph: Any) -> None:
        self._capture_count += 1
        self._end_capture_recording()  # That of a capture which failed.
        if not self.records_captures or self._capture_count > MOST_RECORDED_CAPTURES or self._foreign_profiler:
            return
        # The steps before a first capture are a warm-up.
        if self._capture_count == 1 and self._recording is not None and self._on_job_thread() and self._replay_counts():
            self._abandon()
        if self._recording is None and not torch._C._autograd._profiler_enabled():
            with self._own_profiler():
                self._capture_recording = captures.CaptureRecording(self._capture_count, list(self._outermost.values()))

    def capture_began(self, graph: Any) -> None:
        self._capture = self._graphs[graph] = _Capture(self._capture_count)
        if self._capture_recording is not None:
            self._capture_recording.began()

    def capture_ending(self, graph: Any) -> None:
        self._capture = None
        if self._capture_recording is not None:
            self._capture_recording.ending()

    def capture_ended(self, graph: Any) -> None:
        recording = self._end_capture_recording()
        if recording is not None:
            self._graphs[graph].events = recording.events(self._channel.scratch, self._channel.secrets)

    def _end_capture_recording(self) -> captures.CaptureRecording | None:
        recording, self._capture_recording = self._capture_recording, None
        if recording is not None:
            with self._own_profiler():
                recording.stop()
        return recording

    def replay_range(self, graph: Any) -> Any:
        capture = self._graphs.get(graph)
        if self._recording is None or capture is None or not capture.events:
            return None
        self._replayed[capture.number] = capture
        return captures.graph_range(capture.number)

    def replay_starting(self, graph: Any) -> None:
        if not self._replay_counts():
            return
        capture = self._graphs.get(graph, _Capture())
        can_stop = self._recording is None or self._on_job_thread()
        if (capture.runs_model or capture.updates) and not self._replaying and can_stop:
            self._replaying = True
            if self._source is not None:
                self._count_afresh(self._source)
        self._before_forward()

    def replayed(self, graph: Any) -> None:
        if not self._replay_counts():
            return
        self._optimizers_stepped(self._graphs.get(graph, _Capture()).updates)
        if self._source == "forward" and self._on_job_thread():
            self._act({id(graph)})

    def profiler_starting(self) -> None:
        """PyTorch has one profiler, and the job's own use of it comes first."""
        if self._using_profiler:
            return
        self._foreign_profiler = True
        if self._capture is None:
            self._end_capture_recording()
        self._channel.note("the job runs a profiler of its own; eaves records only while that one is off")
        if self._recording is not None and self._on_job_thread():
            self._end_early(keep_part=False)

    def profiler_stopped(self) -> None:
        if not self._using_profiler:
            self._foreign_profiler = False

    def forked(self) -> None:
        """A child of a process that has not stepped may be a rank. Any other is a helper, such as a data loader."""
        self._channel.forget_parent()
        self._stall_watch.forked()
        if self._recording is not None:
            self._recording.forked()
        self._exit_watch.stop()
        self.active = self.active and not self._updated and self._recording is None
        self._recording = self._source = self._thread = None

    def fail(self, error: Exception) -> None:
        self.active = False
        with contextlib.suppress(Exception):
            self._abandon()
        self._channel.fail(f"the recorder failed: {error!r}")

    # Steps that the job marks itself, through `eaves.record`. They are reported as an optimizer's.

    def begin_marks(self) -> None:
        self._abandon()
        self._marked = self._updated = True
        self._source = None
        if self._follow("optimizer"):
            self._iterations = Iterations(list)
            self._boundary()

    def mark(self) -> None:
        self._act({0})

    def end_marks(self, abrupt: bool) -> None:
        self._end_early(keep_part=abrupt)

    # Finding steps.

    def _on_job_thread(self) -> bool:
        return self._thread == threading.get_ident()

    def _replay_counts(self) -> bool:
        """torch.compile and make_graphed_callables replay graphs inside calls that are counted themselves."""
        return not (self._marked or self._nesting.modules or self._nesting.steps or in_backward())

    def _optimizers_stepped(self, members: set[Member]) -> None:
        if members and not self._marked and self._channel.step_source != "forward" and self._follow("optimizer"):
            self._act(members)

    def _before_outermost(self, module: Module) -> None:
        if id(module) not in self._outermost:
            if not modules.has_weights(module):
                return  # A loss, or a transform of one sample.
            self._outermost[id(module)] = module
        self._before_forward()

    def _before_forward(self) -> None:
        self._updates.model_ran()
        if self._capture is not None:
            self._capture.runs_model = True
            return
        self._stop_if_stalled()
        if self._marked or not self.active:
            return
        if not self._updated:
            for optimizer in list(self._optimizers.values()):
                self._watch_step_of(self, type(optimizer))  # The first releases of torch.compile unwrap `step`.
                self._updates.before_first(optimizer)
        wanted = self._channel.step_source
        training = wanted is None and len(self._optimizers) > 0 and torch.is_grad_enabled()
        source = wanted or ("optimizer" if training or self._source == "optimizer" else "forward")
        if self._follow(source) and self._boundary_due:
            self._boundary()

    def _follow(self, source: str) -> bool:
        """Takes steps from `source`. Returns whether this is the thread that makes them."""
        if source != self._source:
            if torch.utils.data.get_worker_info() is not None:
                self.active = False
                return False
            if self._recording is not None and not self._on_job_thread():
                return False  # Only the thread that started a profiler can stop it.
            self._count_afresh(source)
        return self._on_job_thread() or in_backward()

    def _count_afresh(self, source: str) -> None:
        self._abandon()
        self._source, self._thread = source, threading.get_ident()
        self._iterations = Iterations(self._optimizers.keys if source == "optimizer" else self._models)
        self._boundary_due = True
        self._warm_up = WarmUp()
        self._stall_watch = StallWatch(self._stall_signalled)
        self._unprofiled_steps = UnprofiledSteps()
        self._timed: collections.deque[tuple[gpus.Instant, gpus.Instant]] = collections.deque(maxlen=MOST_TIMED_STEPS)
        self._last_boundary: tuple[int, gpus.Instant] | None = None
        self._last_act = gpus.Instant()
        self._hold_at: float | None = None

    def _models(self) -> list[int]:
        if self._skip() > 1:
            return [0]  # No module has this id, so the first repeat ends the iteration, in time and with no search.
        return [id(root) for root in modules.roots(memory.instances(Module)) if modules.has_weights(root)]

    def _act(self, members: set[Member]) -> None:
        if self._capture is not None:
            return  # Nothing runs during a capture, and waiting for a GPU would break it.
        before = self._iterations.count
        ended = self._iterations.act(members)
        self._boundary_due = self._boundary_due or ended
        if self._iterations.count - ended > before and not self._foreign_profiler and not gpus.in_use():
            self._last_boundary = (before + 1, self._last_act)  # It is only now known to have been one.
        self._last_act = gpus.Instant()
        # An optimizer that steps inside backward is in the middle of an operator, and nothing says yet how many parts
        # the first update has. For both, the next forward call will do.
        more_may_follow = self._iterations.count == 1 and self._updates.regrouped and self._source == "optimizer"
        if ended and not in_backward() and (self._marked or not more_may_follow):
            self._boundary()

    def _follow_warm_up(self) -> None:
        self._warm_up.step_ended(self._iterations.count, self._source == "optimizer" and not self._updated)

    def _skip(self) -> int:
        if self._channel.skip is not None:
            return self._channel.skip
        return DEFAULT_SKIP if self._warm_up.steps == 1 else self._warm_up.steps + SKIP_AFTER_WARM_UP

    # Recording.

    def _boundary(self) -> None:
        """Called between two iterations, and before the first."""
        done = self._iterations.count
        self._boundary_due = False
        if done > 0:
            self._out_of_memory.first_step_ended()
        if self._hold_at is not None:
            if time.monotonic() >= self._hold_at and not self._optimizers and not self._channel.finish:
                self._channel.hold()
            return
        self._stall_watch.boundary()
        if self._recording is None:
            self._end_unprofiled_step(done)
            if self._recording is not None and done == self._skip() == 0:
                self._end_recorded_step(self._recording, done)  # There is no step to spare for a lead-in.
            elif self._recording is not None and not self._recording.follow_lines():
                self._channel.note("a debugger or a coverage tool is tracing the job, so source lines were not found")
        else:
            self._end_recorded_step(self._recording, done)
        if self._recording is not None:
            self._stall_watch.expect_step()

    def _end_unprofiled_step(self, done: int) -> None:
        now = gpus.Instant(gpus.in_use())
        self._follow_warm_up()
        if self._last_boundary is not None and self._warm_up.steps <= self._last_boundary[0] == done - 1:
            start = self._last_boundary[1]
            self._timed.append((start, now))  # Read later: waiting now would end the overlap of host and GPU.
            self._unprofiled_steps.ended(done, now.host_ns - start.host_ns)
        self._report(state="waiting")
        if done + 1 >= self._skip() and not self._foreign_profiler:
            self._start()
        self._last_boundary = None if self._recording or self._foreign_profiler else (done, gpus.Instant(gpus.in_use()))

    def _end_recorded_step(self, recording: Recording, done: int) -> None:
        draining = recording.backlog.is_draining()
        # Ranks must record the same steps, so none may wait for its own loader.
        if recording.in_lead_in and draining and recording.place is None and self._channel.skip is None:
            recording.prolong_lead_in()
            if recording.backlog.shrank:
                self._timed.clear()  # They lived on such a lead too, so the difference is not the profiler's.
            return
        if recording.in_lead_in and not draining:
            recording.backlog.restart()
        recording.end_step()
        if recording.whole_steps < self._channel.steps:
            recording.begin_step(done)
        else:
            if draining and recording.backlog.shrank:
                self._channel.note(
                    "the recorded steps used up batches that the loader's workers had made in advance, so later steps "
                    "may wait for input; --steps 20 would show that"
                )
            self._complete()

    def _report(self, **changes: Any) -> None:
        place = (self._recording.place if self._recording else place_in_job()) or {"rank": 0, "world_size": 1}
        self._rank = place["rank"]
        self._channel.report(
            rank=self._rank,
            world_size=place["world_size"],
            step_source=self._source,
            steps_seen=self._iterations.count,
            gpus=resources.gpus_in_use(),
            unprofiled=self._unprofiled_steps.later_half(),
            **changes,
        )

    @contextlib.contextmanager
    def _own_profiler(self) -> Iterator[None]:
        self._using_profiler = True
        try:
            yield
        finally:
            self._using_profiler = False

    def _start(self) -> None:
        if not torch._C._autograd.kineto_available():
            self.active = False
            self._channel.fail("the job's PyTorch was built without its profiler, Kineto; the builds on PyPI have it")
            return
        if not self._channel.claim(self._rank):
            self.active = False
            return
        self._report(state="recording")
        self._end_capture_recording()
        self._exit_watch.start()
        with self._own_profiler():
            self._recording = Recording(list(self._outermost.values()), lambda: list(self._optimizers.values()))

    def _stop(self) -> Recording | None:
        self._stall_watch.stop()
        recording, self._recording = self._recording, None
        if recording is not None:
            with self._own_profiler():
                recording.stop()
        return recording

    def _abandon(self) -> None:
        self._stop()
        self._exit_watch.stop()
        self._channel.release()

    @uninterrupted()
    def _save(self) -> None:
        self._report(state="saving")
        recording = self._stop()
        assert recording is not None
        facts = {
            "step_source": self._source,
            "steps_wanted": self._channel.steps,
            "unprofiled_step_us": [end.ns_since(start) / 1000 for start, end in self._timed],
            "plan": getattr(sys.modules.get("eaves.parallel"), "promised", {}),
        }
        path = os.path.join(self._channel.folder, f"rank{self._rank}.pt.trace.json.gz")
        replayed = captures.joined(capture.events for capture in self._replayed.values())
        gpu_work = recording.save(path, self._channel.scratch, facts, self._channel.secrets, replayed)
        if recording.uses_gpu and not gpu_work:
            self._channel.note("the profiler saw no GPU work; if there was some, KINETO_LOG_LEVEL=2 may show why")
        if recording.lines_failure is not None:
            self._channel.note(f"source lines were not found: {recording.lines_failure!r}")
        self._channel.report(state="waiting", steps_saved=recording.whole_steps, saved_source=self._source)

    def _complete(self) -> None:
        self._save()
        self._exit_watch.stop()
        may_train = self._source == "forward" and self._channel.step_source is None
        if may_train and (self._optimizers or _script_mentions_training()):
            self._hold_at = time.monotonic() + TRAINING_PATIENCE_SECONDS
            self._channel.release()
            self._channel.report(state="provisional")
            return
        self.active = False
        self._channel.complete()

    # Keeping what there is when the job ends first, or stops making steps.

    def _stall_signalled(self) -> None:
        from .hooks import tell

        tell(self, self._stop_if_stalled)

    def _stop_if_stalled(self) -> None:
        recording = self._recording
        if recording is None or not self._stall_watch.overdue or not self._on_job_thread():
            return
        if self._capture is not None or in_backward():
            return
        self._channel.note(
            "no step has ended for a long time, so the recording was stopped; --skip can move it past a pause"
        )
        if recording.in_lead_in:
            recording.keep_lead_in()
        self._complete()

    def _end_early(self, keep_part: bool) -> None:
        recording = self._recording
        if recording is not None and not recording.in_lead_in and (recording.whole_steps or keep_part):
            self._save()
        self._abandon()
        self._report(state="waiting")

    def _on_exit(self, abrupt: bool) -> None:
        if self._recording is not None and self._on_job_thread():
            self.active = False
            with uninterrupted():  # So that a failure is reported too.
                try:
                    self._end_early(keep_part=abrupt)
                except Exception as error:
                    self.fail(error)
