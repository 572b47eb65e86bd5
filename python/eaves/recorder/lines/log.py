"""What the tracer saw, in a form that is quick to append to, and the call stacks that follow from it."""

from __future__ import annotations

import bisect
from array import array
from collections.abc import Sequence

# A positive entry is the line that the innermost function has reached.
LIBRARY_CALL = 0
RETURN = -1
#: Each empties the stack. What follows was seen line by line, or only now and then.
TRACED, SAMPLED = -2, -3
#: This, less a function's number, enters the function.
CALL = -4

#: Clock marks come in bursts, since the first is slow and another may be interrupted.
MARKS_IN_BURST = 3

NO_LINE = 0
_NO_SAMPLED_LINE = 1


class Log:
    def __init__(self) -> None:
        self.entries = array("i")
        self.times = array("q")
        #: The number of each function, by its file and name.
        self.functions: dict[tuple[str, str], int] = {}
        #: The time inside each of the ranges that tie this clock to the profiler's.
        self.clock_marks: list[int] = []

    def add(self, time: int, entries: Sequence[int]) -> None:
        self.entries.extend(entries)
        self.times.extend([time] * len(entries))


class Stacks:
    """The user's call stack at each moment of a log. A stack is known by its number."""

    def __init__(self, log: Log) -> None:
        #: For each stack, its functions and their lines, outermost first.
        self.frames: list[tuple[tuple[int, int], ...]] = [(), ()]
        self.sampled = [False, True]
        self._times = log.times
        self._after = array("i")
        self._replay(log.entries)

    def _replay(self, entries: Sequence[int]) -> None:
        known: dict[tuple[int, int], dict[int, int]] = {}
        callers: list[tuple[int, int, dict[int, int]]] = []
        stack, caller, function = NO_LINE, NO_LINE, 0
        lines: dict[int, int] = {}
        for entry in entries:
            if entry > 0 and callers:
                if entry not in lines:
                    lines[entry] = len(self.frames)
                    self.frames.append((*self.frames[caller], (function, entry)))
                    self.sampled.append(self.sampled[caller])
                stack = lines[entry]
            elif entry <= CALL:
                callers.append((caller, function, lines))
                caller, function = stack, CALL - entry
                lines = known.setdefault((caller, function), {})
            elif entry == RETURN and callers:
                stack = caller
                caller, function, lines = callers.pop()
            elif entry in (TRACED, SAMPLED):
                callers.clear()
                stack = NO_LINE if entry == TRACED else _NO_SAMPLED_LINE
            self._after.append(stack)

    def _index(self, time: int) -> int:
        return max(0, bisect.bisect(self._times, time) - 1)

    def at(self, time: int) -> int:
        """Samples are too far apart to say."""
        stack = self._after[self._index(time)]
        return NO_LINE if self.sampled[stack] else stack

    def between(self, start: int, end: int) -> dict[int, list[int]]:
        """The nanoseconds and the number of entries of each stack, in the order in which they first ran."""
        first, last = self._index(start), self._index(end)
        totals: dict[int, list[int]] = {}
        ends = self._times[first + 1 : last + 1]
        ends.append(end)
        for stack, until in zip(self._after[first : last + 1], ends):
            total = totals.get(stack) or totals.setdefault(stack, [0, 0])
            total[0] += until - start
            total[1] += 1
            start = until
        return totals
