"""The batches that DataLoader workers have ready. While the job stands still, as at start-up or when the profiler
starts, the workers get ahead. Until that lead is used up, a loader that is too slow makes no step wait."""

from __future__ import annotations

import math
import multiprocessing
import weakref
from typing import Any

from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from . import memory

MOST_STEPS = 24
# With fewer batches left, the epoch could end before the recording does.
FEWEST_BATCHES_LEFT = 10


def _batches_left(iterator: Any) -> float:
    try:
        return float(len(iterator) - iterator._num_yielded)
    except TypeError:  # An iterable dataset has no length.
        return math.inf


class Backlog:
    """Read once between each two steps."""

    def __init__(self) -> None:
        found = memory.instances(_MultiProcessingDataLoaderIter) if multiprocessing.active_children() else []
        self._iterators = [weakref.ref(each) for each in found]
        self.restart()

    def restart(self) -> None:
        self._readings: list[int] = []

    def is_draining(self) -> bool:
        """Whether the next step may still live on the workers' lead."""
        live = [each for reference in self._iterators if (each := reference()) is not None and not each._shutdown]
        try:
            live = [each for each in live if _batches_left(each) >= FEWEST_BATCHES_LEFT]
            ready = sum(each._data_queue.qsize() + sum(len(t) > 1 for t in each._task_info.values()) for each in live)
        except (AttributeError, NotImplementedError, OSError):
            return False
        readings = self._readings
        readings.append(ready)
        if ready == 0 or len(readings) > MOST_STEPS:
            return False
        if len(readings) == 1:
            return True
        # Workers deliver in bursts, so a new low may be a round of them away.
        since_lowest = len(readings) - 1 - readings.index(min(readings))
        return min(readings) < readings[0] and since_lowest <= max(each._num_workers for each in live)

    @property
    def shrank(self) -> bool:
        """Whether the steps so far took more batches than the workers made."""
        return len(self._readings) > 2 and self._readings[-1] < self._readings[0] - 1
