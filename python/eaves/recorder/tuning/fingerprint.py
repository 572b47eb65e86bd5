"""A few thousand numbers that stand for what a job computed in its first steps, whatever its tensors' layout."""

from __future__ import annotations

import contextlib
import math
import os
import random
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim import Optimizer
from torch.utils._pytree import tree_flatten
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from ..hooks import wrapping

MOST_TENSORS = 512


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_flatten(value)[0] if isinstance(leaf, torch.Tensor)]


def sample(tensor: torch.Tensor, count: int) -> list[float]:
    """Elements at scattered logical positions. Nothing for a tensor that cannot be read so, such as a sparse one."""
    try:
        size = tensor.numel()
        places = range(size) if size <= count else [index * 2654435761 % size for index in range(count)]
        values = torch.take(tensor.detach(), torch.tensor(places, dtype=torch.long, device=tensor.device))
        return [float(value) for value in values.tolist()]
    except (RuntimeError, TypeError, AssertionError):
        return []


def _weights(optimizer: Optimizer) -> list[torch.Tensor]:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    return weights[:: 1 + len(weights) // MOST_TENSORS]


class Fingerprint:
    """Rounding grows from step to step, so only the first is sampled closely. src/tune/check.cpp judges."""

    def __init__(self) -> None:
        self.parts: dict[str, list[float]] = {}
        self._before: dict[int, tuple[torch.Tensor, list[float]]] = {}

    def _add(self, part: str, values: list[float]) -> None:
        if values:
            self.parts.setdefault(part, []).extend(values)

    def add_tensors(self, part: str, value: Any) -> None:
        for tensor in tensors_in(value)[:8]:
            self._add(part, sample(tensor, 256))

    def add_epsilon(self, epsilon: float) -> None:
        self.parts["epsilon"] = [max([epsilon, *self.parts.get("epsilon", ())])]

    def add_loss(self, loss: Any, first_step: bool) -> None:
        for tensor in tensors_in(loss):
            if tensor.numel() == 1:
                self._add("first_loss" if first_step else "later_losses", sample(tensor, 1))

    def _add_gradients(self, weights: list[torch.Tensor]) -> None:
        self._add("gradients", [x for w in weights if w.grad is not None for x in sample(w.grad, 32)])

    def before_first_update(self, optimizer: Optimizer) -> None:
        """For each call of each optimizer in the first step."""
        weights = [weight for weight in _weights(optimizer) if id(weight) not in self._before]
        self._add_gradients(weights)
        self._before.update({id(weight): (weight, sample(weight, 32)) for weight in weights})

    def after_first_update(self) -> None:
        if self._before:
            weights = [weight for weight, _ in self._before.values()]
            before = [x for _, values in self._before.values() for x in values]
            if "gradients" not in self.parts:  # Backward ran in a closure, as Lightning's does.
                self._add_gradients(weights)
            after = [x for w in weights for x in sample(w, 32)]
            # Only its size: Adam turns the rounding in a gradient near zero into a whole step either way.
            if before and len(before) == len(after):
                self._add("update", [math.dist(before, after)])
            self._before = {}


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    numpy = sys.modules.get("numpy")
    states = torch.get_rng_state(), random.getstate(), numpy and numpy.random.get_state()
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    if numpy:
        numpy.random.seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        if numpy:
            numpy.random.set_state(states[2])


def seed_job() -> None:
    """Makes runs comparable. A script's own seeds come later, and so win."""
    rank = os.environ.get("RANK", "")
    seed = int(rank) if rank.isdigit() else 0
    torch.manual_seed(seed)
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)

    fetch: Any = _MapDatasetFetcher.fetch

    # A batch gets the same random augmentation whichever process loads it.
    @wrapping(fetch)
    def seeded_fetch(fetcher: Any, indices: Any) -> Any:
        with _seeded(zlib.crc32(repr(indices).encode())):
            return fetch(fetcher, indices)

    _MapDatasetFetcher.fetch = seeded_fetch  # type: ignore[method-assign]
