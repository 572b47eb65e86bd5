"""Getting a last word in when the job ends before the recording does."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing.util
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator


def _can_handle_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Puts off SIGINT and SIGTERM. When one rank dies, its launcher signals the rest just as they save their traces."""
    arrived: list[int] = []
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if _can_handle_signals() and signal.getsignal(n) is not None]
    handlers = {n: signal.signal(n, lambda number, frame: arrived.append(number)) for n in numbers}
    # Any signal can interrupt a change to a file that waits for the keeper, and PyTorch's profiler does not try again.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for arrival in arrived:
            signal.raise_signal(arrival)


class ExitWatch:
    """Calls `on_exit`, with whether the end is abrupt, when the process exits or SIGTERM would kill it."""

    def __init__(self, on_exit: Callable[[bool], None]) -> None:
        self._on_exit = on_exit
        self._registered_in = 0

    def start(self) -> None:
        if self._registered_in != os.getpid():
            self._registered_in = os.getpid()
            atexit.register(self._exiting)
            # A process forked by multiprocessing runs these and skips atexit.
            multiprocessing.util.Finalize(None, self._exiting, exitpriority=100)
        if _can_handle_signals() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._terminated)

    def stop(self) -> None:
        if _can_handle_signals() and signal.getsignal(signal.SIGTERM) == self._terminated:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _exiting(self) -> None:
        self._on_exit(hasattr(sys, "last_value"))  # An uncaught exception is left there.

    def _terminated(self, number: int, frame: object) -> None:
        # A handler that the job set over this one may call it, and expects to go on.
        if signal.getsignal(number) == self._terminated:
            self._on_exit(True)
            self.stop()
            signal.raise_signal(number)
