"""Pairing the operators of the lead-in with those of a recorded step."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

# Comparisons for one search, which bounds it to a fraction of a second.
_MOST_WORK = 500_000
# Common operators match by chance, but not many in a row.
_CONVINCING_RUN = 8


def _shortest_edit(old: Sequence[Hashable], new: Sequence[Hashable]) -> dict[int, int]:
    """By Myers's method, the earliest index in `old` for indices in `new`. If that is slow, their common ends."""
    # For each diagonal, how far into `old` it has come, and the chain of matching runs that led there.
    reach: dict[int, tuple[int, object]] = {1: (0, None)}
    work = 0
    for edits in itertools.count():
        for diagonal in range(-edits, edits + 1, 2):
            if diagonal == -edits or (diagonal != edits and reach[diagonal - 1][0] < reach[diagonal + 1][0]):
                start, chain = reach[diagonal + 1]
            else:
                start, chain = reach[diagonal - 1]
                start += 1
            end = start
            while end < len(old) and end - diagonal < len(new) and old[end] == new[end - diagonal]:
                end += 1
            if end > start:
                chain = (chain, start, end, diagonal)
            if end >= len(old) and end - diagonal >= len(new):
                return _pairs_of(chain)
            reach[diagonal] = (end, chain)
            work += 1 + end - start
        if work > _MOST_WORK + len(old):
            break
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    return {**{i: i for i in range(head)}, **{len(new) - i: len(old) - i for i in range(1, tail + 1)}}


def _common_start(old: Sequence[Hashable], new: Sequence[Hashable]) -> int:
    return next((i for i, (a, b) in enumerate(zip(old, new)) if a != b), min(len(old), len(new)))


def _pairs_of(chain: object) -> dict[int, int]:
    pairs = {}
    while isinstance(chain, tuple):
        chain, start, end, diagonal = chain
        pairs.update({index - diagonal: index for index in range(start, end)})
    return pairs


def align(old: Sequence[Hashable], new: Sequence[Hashable], lines: Sequence[int]) -> list[tuple[int, int]]:
    """Pairs of indices, in order. `lines` says what called each of `old`. A pair that is in doubt is left out."""
    if old == new:
        return [(index, index) for index in range(len(old))]
    # An extra operator beside its like can be either of the two. Searches from opposite ends then disagree.
    early = _shortest_edit(old, new)
    late = {len(new) - 1 - j: len(old) - 1 - i for j, i in _shortest_edit(old[::-1], new[::-1]).items()}
    partner = {i: j for j, i in early.items() if j in late and lines[late[j]] == lines[i]}

    pairs: list[tuple[int, int]] = []
    for _, group in itertools.groupby(range(len(old)), lines.__getitem__):
        visit = list(group)
        paired = [(i, partner[i]) for i in visit if i in partner]
        for _, members in itertools.groupby(enumerate(paired), lambda p: (p[1][0] - p[0], p[1][1] - p[0])):
            run = [pair for _, pair in members]
            if len(run) >= min(len(visit), _CONVINCING_RUN):
                pairs += run
    return pairs
