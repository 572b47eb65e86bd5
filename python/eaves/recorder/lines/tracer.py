"""Following the user's lines on one thread, with a trace function.

Tracing makes plain Python many times slower. So past a budget a thread samples the stack instead, until the next module
is called.
"""

from __future__ import annotations

import _thread
import contextlib
import inspect
import sys
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ..trace_file import CLOCK
from ..uncompiled import frames, never_compile
from .log import CALL, LIBRARY_CALL, MARKS_IN_BURST, RETURN, SAMPLED, TRACED, Log
from .user_code import UserCode, is_rewritten, job_frames

# A few seconds, and 36 MB.
MOST_ENTRIES = 3_000_000
ENTRIES_AFTER_PAUSE = 100_000
MOST_PAUSES = 20
SAMPLE_SECONDS = 0.005
# The two clocks drift apart by well under a microsecond in this time.
_CHECK_NS = 10_000_000
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# These versions copy a frame's variables to a dictionary before each call of a trace function, and back after it.
_COPIES_LOCALS = sys.version_info < (3, 11)

_clock = time.perf_counter_ns


def _with_fresh_locals(callback: Any) -> Any:
    """Otherwise the copy would undo what another thread, or a signal handler, has just assigned to a closure."""

    def refreshing(frame: FrameType, event: str, argument: Any) -> Any:
        return (callback(frame, event, argument), frame.f_locals)[0]

    never_compile(refreshing)
    return refreshing


def _drop_copied_locals(frame: FrameType) -> None:
    """The copy would keep the lead-in's tensors alive. It stays if the job holds it, from `locals()`."""
    code = frame.f_code
    if code.co_flags & inspect.CO_OPTIMIZED:
        copy = frame.f_locals
        if sys.getrefcount(copy) <= 3:
            for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                copy.pop(name, None)


class Tracer:
    """`new_range` makes a range of the running profiler. No fault in a tracer reaches the job."""

    def __init__(self, new_range: Callable[[str], Any]) -> None:
        self._new_range = new_range
        self._log = Log()
        self._thread = _thread.get_ident()
        self._library_files: set[str] = set()
        # Code is slow to hash. It is kept here so that its id stays its own.
        self._calls: dict[int, tuple[int, CodeType]] = {}
        self._budget = MOST_ENTRIES
        self._pauses = 0
        self._samples: list[tuple[int, list[int]]] | None = None
        self._check_at = 0
        self._running = False
        self.failure: Exception | None = None

    @property
    def log(self) -> Log | None:
        return self._log if self._log.entries else None

    def start(self) -> bool:
        """Returns False if a debugger or a coverage tool has the thread's one trace function."""
        if sys.gettrace() is not None:
            return False
        self._aside(self._start)
        return True

    def resume(self) -> None:
        if self._samples is not None and self._pauses <= MOST_PAUSES and self._thread == _thread.get_ident():
            self._aside(self._resume)

    def stop(self) -> None:
        if self._running:
            self._aside(self._stop)

    def forked(self) -> None:
        if self._running:
            self._give_up()

    def _aside(self, action: Callable[..., Any], *arguments: Any) -> Any:
        callback = frames.set_eval_frame(None)
        try:
            return action(*arguments)
        except Exception as error:
            self.failure = error.with_traceback(None)  # Its frames hold the job's tensors.
            self._give_up()
            return None
        finally:
            frames.set_eval_frame(callback)

    def _give_up(self) -> None:
        self._running, self._samples, self._log = False, None, Log()
        with contextlib.suppress(Exception):
            self._unhook()

    def _start(self) -> None:
        never_compile(Tracer._aside)
        self._user_code = UserCode(sys._getframe())
        self._on_call, self._on_line = self._trace_functions()
        self._running = True
        self._hook()

    def _resume(self) -> None:
        if sys.gettrace() is None:
            self._end_sampling()
            self._budget = len(self._log.entries) + ENTRIES_AFTER_PAUSE
            self._hook()

    def _stop(self) -> None:
        self._running, self._check_at = False, 0
        if self._thread != _thread.get_ident():
            self._give_up()  # The traced thread unhooks itself at its next check.
            return
        displaced = self._samples is None and sys.gettrace() is not self._on_call
        self._unhook()
        log = self._log
        del log.entries[len(log.times) :]  # A signal may have come between the two.
        self._end_sampling()
        if displaced:
            log.add(log.times[-1], [TRACED])
        else:
            log.add(_clock(), [TRACED, *self._stack(sys._getframe())])
        self._mark_clock()

    def _trace_functions(self) -> tuple[Any, Any]:
        """They run for every call and line, so they only append. Anything else goes through `_aside`.

        That includes `id` and `frame.f_code`, which call audit hooks that torch.compile would try to compile.
        """
        add_entry, add_time = self._log.entries.append, self._log.times.append
        library_files = self._library_files

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            now = _clock()
            if event == "line":
                add_entry(frame.f_lineno or LIBRARY_CALL)
                add_time(now)
            elif event == "return":
                add_entry(RETURN)
                add_time(now)
                frame.f_trace = None  # A generator's frame lives on.
            if now > self._check_at:
                self._aside(self._check)
            return frame.f_trace

        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            in_library = frame.f_globals.get("__file__") in library_files
            entries = None if in_library else self._aside(self._entering, frame)
            now = _clock()
            for entry in entries or (LIBRARY_CALL,):
                add_entry(entry)
                add_time(now)
            if now > self._check_at:
                self._aside(self._check)
            return self._on_line if entries else None

        never_compile(on_call)
        never_compile(on_line)
        return (_with_fresh_locals(on_call), _with_fresh_locals(on_line)) if _COPIES_LOCALS else (on_call, on_line)

    def _entering(self, frame: FrameType) -> tuple[int, ...]:
        """The entries for a call of `frame`, if it is the user's."""
        code = frame.f_code
        known = self._calls.get(id(code))
        if known is None:
            entry = LIBRARY_CALL
            if not self._user_code.holds(frame):
                if code.co_filename == frame.f_globals.get("__file__"):
                    self._library_files.add(code.co_filename)
            elif not is_rewritten(code):
                functions = self._log.functions
                entry = CALL - functions.setdefault((code.co_filename, code.co_name), len(functions))
            known = self._calls[id(code)] = (entry, code)
        if known[0] == LIBRARY_CALL:
            return ()
        # A generator goes on in the middle of a line.
        return (known[0], frame.f_lineno or LIBRARY_CALL) if code.co_flags & _RESUMABLE else (known[0],)

    def _stack(self, innermost: FrameType | None) -> list[int]:
        entries: list[int] = []
        for frame in job_frames(innermost):
            if call := self._entering(frame):
                entries += (frame.f_lineno or LIBRARY_CALL, call[0])
        return entries[::-1]

    def _hook(self) -> None:
        for frame in job_frames(sys._getframe()):
            if self._entering(frame):
                frame.f_trace = self._on_line
        self._log.add(_clock(), [TRACED, *self._stack(sys._getframe())])
        self._mark_clock()
        sys.settrace(self._on_call)

    def _unhook(self) -> None:
        if sys.gettrace() is self._on_call:
            sys.settrace(None)
        may_drop = _COPIES_LOCALS and sys.gettrace() is None
        for frame in job_frames(sys._getframe()):
            if frame.f_trace is self._on_line:
                frame.f_trace = None
            # Inside a trace function, what is missing from the copy would be deleted from the frame.
            may_drop = may_drop and frame.f_code.co_name != "refreshing"
            if may_drop:
                _drop_copied_locals(frame)

    def _mark_clock(self) -> None:
        marks = self._log.clock_marks
        for _ in range(MARKS_IN_BURST):
            with self._new_range(f"{CLOCK}{len(marks)}"):
                now = _clock()
            marks.append(now)
        self._check_at = now + _CHECK_NS

    def _check(self) -> None:
        if not self._running:
            self._unhook()
        elif len(self._log.entries) < self._budget:
            self._mark_clock()
        else:
            self._unhook()
            self._pauses += 1
            self._samples = [(_clock(), self._stack(sys._getframe()))]
            # The interrupted code may hold one of the locks of `threading`.
            _thread.start_new_thread(self._sample, (self._samples,))

    def _sample(self, samples: list[tuple[int, list[int]]]) -> None:
        try:
            time.sleep(SAMPLE_SECONDS)
            while self._samples is samples:
                samples.append((_clock(), self._stack(sys._current_frames()[self._thread])))
                time.sleep(SAMPLE_SECONDS)
        except Exception:
            samples.append((_clock(), []))

    def _end_sampling(self) -> None:
        samples, self._samples = self._samples, None
        for when, stack in list(samples or ()):
            self._log.add(when, [SAMPLED, *stack])
