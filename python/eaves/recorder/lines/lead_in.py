"""The lead-in's operators with their lines, as a pattern to lay over each recorded step."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from .alignment import align
from .anchors import Anchor, JobThread
from .gaps import Piece, divide
from .log import MARKS_IN_BURST, NO_LINE, Log, Stacks

# An operator's line is read this far into it: past any error of the clock, and before it can call back into Python.
_INTO_OPERATOR_NS = 2000
# A shorter gap holds too few samples.
_LEAST_SAMPLED_NS = 20_000_000
# Where steps differ, only a line that takes this long can be recognised by its time.
_LEAST_NOTABLE_NS = 1_000_000


class Segment(NamedTuple):
    start: int
    end: int
    stack: int


class _Clock:
    """Turns the profiler's time into the tracer's."""

    def __init__(self, theirs: dict[int, tuple[int, int]], ours: list[int]) -> None:
        self._times: list[int] = []
        self._offsets: list[int] = []
        for _, burst in itertools.groupby(sorted(theirs), lambda number: number // MARKS_IN_BURST):
            best = min(burst, key=lambda number: theirs[number][1] - theirs[number][0])
            self._times.append(sum(theirs[best]) // 2)
            self._offsets.append(ours[best] - self._times[-1])

    def __call__(self, time: int) -> int:
        after = max(1, min(bisect.bisect(self._times, time), len(self._times) - 1))
        (start, end), (first, second) = self._times[after - 1 : after + 1], self._offsets[after - 1 : after + 1]
        return time + first + (second - first) * (time - start) // (end - start)


class LeadIn:
    def __init__(self, log: Log, thread: JobThread) -> None:
        self.stacks = Stacks(log)
        self._clock = _Clock(thread.clock_marks, log.clock_marks)
        marks = thread.clock_marks.values()
        self.anchors = thread.anchors(min(marks)[1], max(marks)[1])
        self._names = [anchor.name for anchor in self.anchors[1:-1]]
        self._lines = [
            self.stacks.at(self._clock(start + min((end - start) // 2, _INTO_OPERATOR_NS)))
            for start, end, _ in self.anchors
        ]
        self._known_pieces: dict[int, list[Piece]] = {}

    def over_itself(self) -> Iterator[Segment]:
        return self._segments(self.anchors, [(index, index) for index in range(len(self.anchors))])

    def over(self, step: list[Anchor]) -> Iterator[Segment]:
        """In order, and none overlapping."""
        inner = align(self._names, [anchor.name for anchor in step[1:-1]], self._lines[1:-1])
        pairs = [(ours + 1, theirs + 1) for ours, theirs in inner]
        # A lead-in that is the job's first step starts at the model, and so later in the loop than the others.
        if self._lines[0] == self._lines[-1]:
            pairs = [(0, 0), *pairs, (len(self.anchors) - 1, len(step) - 1)]
        return self._segments(step, pairs)

    def _segments(self, step: list[Anchor], pairs: list[tuple[int, int]]) -> Iterator[Segment]:
        for index, (ours, theirs) in enumerate(pairs):
            if index:
                our_last, their_last = pairs[index - 1]
                yield from self._between(our_last, ours, step[their_last : theirs + 1])
            yield Segment(step[theirs].start, step[theirs].end, self._lines[ours])

    def _pieces_after(self, index: int) -> list[Piece]:
        if index not in self._known_pieces:
            start, end = self._clock(self.anchors[index].end), self._clock(self.anchors[index + 1].start)
            totals = self.stacks.between(start, end)
            following = self._lines[index + 1]
            if following in totals and following != self._lines[index]:
                totals[following] = totals.pop(following)  # So that it joins up with its operator.
            self._known_pieces[index] = [
                Piece(NO_LINE if self.stacks.sampled[stack] and end - start < _LEAST_SAMPLED_NS else stack, *total)
                for stack, total in totals.items()
            ]
        return self._known_pieces[index]

    def _enclosing(self, stacks: set[int]) -> int:
        """The one of them that called all the others, if there is one."""
        frames = self.stacks.frames
        outer = min(stacks, key=lambda stack: len(frames[stack]))
        return outer if all(frames[stack][: len(frames[outer])] == frames[outer] for stack in stacks) else NO_LINE

    def _between(self, first: int, last: int, step: list[Anchor]) -> Iterator[Segment]:
        """Covers the time between the ends of `step`, which are paired with `first` and `last`."""
        pieces = [piece for index in range(first, last) for piece in self._pieces_after(index)]
        stacks = {*self._lines[first : last + 1], *(piece.stack for piece in pieces)}
        start, end = step[0].end, step[-1].start
        if len(stacks) == 1:
            yield Segment(start, end, self._lines[first])
            return
        otherwise = self._enclosing(stacks) if len(step) == 2 else NO_LINE
        if len(step) > 2 or last > first + 1:
            # One of the two ran operators that the other did not. A slow line beside those may still be the same.
            gaps = sorted(((a.end, b.start) for a, b in zip(step, step[1:])), key=lambda gap: gap[0] - gap[1])
            start, end = gaps[0]
            if len(gaps) > 1 and gaps[1][1] - gaps[1][0] > (end - start) / 10:
                return
            unpaired = set(self._lines[first + 1 : last])
            pieces = [piece for piece in pieces if piece.stack not in unpaired and piece.ns >= _LEAST_NOTABLE_NS]
        done, at = 0.0, start
        shares = divide(pieces, end - start, otherwise)
        for count, (stack, share) in enumerate(shares, 1):
            done += share
            until = end if count == len(shares) else min(end, start + int(done * (end - start)))
            yield Segment(at, until, stack)
            at = until
