"""Giving each rank on a machine its own cores. Linux then puts a rank's memory on those cores' NUMA node."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

_CPUS = Path("/sys/devices/system/cpu")


def share_of(rank: int, ranks: int, cpus: Iterable[int], topology: Path = _CPUS) -> list[int]:
    """Neighbouring ranks get neighbouring cores, and the threads of one core stay together."""

    def place(cpu: int) -> tuple[list[int], list[int], int]:
        folder = topology / f"cpu{cpu}"
        node = [int(link.name[len("node") :]) for link in folder.glob("node[0-9]*")]
        core = [
            int(file.read_text())
            for name in ("physical_package_id", "core_id")
            for file in folder.glob(f"topology/{name}")
        ]
        return node, core, cpu

    ordered = sorted(cpus, key=place)
    return ordered[rank * len(ordered) // ranks : (rank + 1) * len(ordered) // ranks]


def pin_this_rank() -> bool:
    """Returns whether it did. The rank's children, such as loader workers, inherit its share."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if ranks < 2 or "LOCAL_RANK" not in os.environ or "EAVES_RANK_PINNED" in os.environ:
        return False
    share = share_of(int(os.environ["LOCAL_RANK"]), ranks, os.sched_getaffinity(0))
    if share:
        os.sched_setaffinity(0, share)
        os.environ["EAVES_RANK_PINNED"] = "1"
    return bool(share)
