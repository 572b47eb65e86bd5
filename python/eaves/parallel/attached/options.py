"""What the user chose besides the plan."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from eaves.parallel.parameters import Initializer


@dataclass(frozen=True)
class Options:
    local_batch: bool
    mixed_precision: torch.dtype | None
    gather_outputs: bool
    initialize: Initializer | None
    seed: int
