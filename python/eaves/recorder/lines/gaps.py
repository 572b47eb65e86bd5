"""Sharing the time between two operators of a recorded step among the lines that ran between them in the lead-in."""

from __future__ import annotations

from typing import NamedTuple

# Beyond both of these, a gap is too unlike the lead-in's to have held the same work.
_MOST_RATIO = 1.5
_SLACK_NS = 1_000_000
# Bounds on what tracing adds to each line or call, and on how little of a line's time can be its own.
_MOST_OVERHEAD_NS = 3000
_LEAST_OWN_SHARE = 0.01
_MOST_PIECES = 100


class Piece(NamedTuple):
    """All that one stack did in a gap of the lead-in."""

    stack: int
    ns: int
    entries: int


def _untraced_ns(pieces: list[Piece], total: int) -> list[float]:
    """Takes off the overhead for each entry that best explains `total`. So a hot loop shrinks, and a sleep does not."""

    def less(overhead: float) -> list[float]:
        return [max(piece.ns - overhead * piece.entries, piece.ns * _LEAST_OWN_SHARE) for piece in pieces]

    low, high = 0.0, float(_MOST_OVERHEAD_NS)
    if sum(piece.ns for piece in pieces) > max(total, _SLACK_NS):
        for _ in range(16):
            middle = (low + high) / 2
            low, high = (middle, high) if sum(less(middle)) > total else (low, middle)
    return less(low)


def divide(pieces: list[Piece], total: int, otherwise: int) -> list[tuple[int, float]]:
    """Stacks in order, with their shares of `total` nanoseconds. `otherwise` gets what the pieces do not explain."""
    times = _untraced_ns(pieces, total)
    expected = sum(times)
    if expected <= 0 or expected > total * _MOST_RATIO + _SLACK_NS:
        return [(otherwise, 1.0)]
    least = sorted(times)[-_MOST_PIECES] if len(times) > _MOST_PIECES else 0
    kept = [(piece.stack, ns) for piece, ns in zip(pieces, times) if ns >= least]
    whole = total if total > expected * _MOST_RATIO + _SLACK_NS else expected
    rest = whole - sum(ns for _, ns in kept)
    if rest >= 1:
        kept.insert(len(kept) - 1, (otherwise, rest))
    return [(stack, ns / whole) for stack, ns in kept]
