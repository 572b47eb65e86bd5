"""Checks that the ranks were given the same things."""

from __future__ import annotations

import inspect
import zlib
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from eaves.parallel import PlanError
from eaves.parallel.collectives import World, checksum
from eaves.parallel.graph.python_state import PLAIN
from eaves.parallel.user_code import line_of_call
from eaves.parallel.watchdog import name_ranks


def dissenters(world: World, number: int) -> list[int]:
    """The ranks whose number is not rank 0's."""
    numbers = world.gather([number])
    return [rank for rank, each in enumerate(numbers) if each != numbers[0]]


def _digest(call: Any) -> int:
    """Equal on ranks that pass equal arguments, also inside an object such as a dataclass."""
    leaves = pytree.tree_leaves(call)
    fields = [getattr(each, "__dict__", None) for each in leaves if not isinstance(each, Tensor)]
    found: list[Any] = []
    for each in (*leaves, *pytree.tree_leaves(fields)):
        if isinstance(each, Tensor):
            found.append((each.shape, checksum(each)))
        elif isinstance(each, PLAIN):
            found.append(each)
        elif hasattr(each, "tobytes"):  # NumPy's arrays and numbers.
            found.append(zlib.crc32(each.tobytes()))
    return zlib.crc32(repr(found).encode())


def check_same_call(world: World, call: Any, advice: str = "") -> None:
    if others := dissenters(world, _digest(call)):
        raise PlanError(
            f"{line_of_call(inspect.currentframe())}: {name_ranks(others)} and rank 0 have different inputs. Every "
            "rank passes the same whole batch and the plan picks its part, so use no DistributedSampler, and seed "
            f"any shuffling and augmentation alike{advice}"
        )


def check_same_part(world: World, call: Any, data_rank: int) -> None:
    first: dict[int, tuple[int, int]] = {}
    for rank, (part, digest) in enumerate(world.gather([data_rank, _digest(call)])):
        if first.setdefault(part, (rank, digest))[1] != digest:
            raise PlanError(
                f"{line_of_call(inspect.currentframe())}: ranks {first[part][0]} and {rank} work on the same part of "
                "the batch, and have different inputs. Give the sampler num_replicas=model.data_ranks and "
                "rank=model.data_rank, and seed any augmentation by model.data_rank"
            )
