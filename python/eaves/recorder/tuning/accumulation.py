"""DDP's `no_sync` for a script that accumulates gradients without it.

The shorter of the first two steps shows how many micro-batches make one: the first may hold a trial call of the model.
Later steps reduce only after that many.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..hooks import wrapping


@dataclass
class _MicroBatches:
    seen: int = 0
    in_first_steps: tuple[int, ...] = ()
    reduced: bool = True


def skip_early_reductions(on_use: Callable[[], None]) -> None:
    kind: Any = torch.nn.parallel.DistributedDataParallel
    original = kind.forward
    counts: weakref.WeakKeyDictionary[Any, _MicroBatches] = weakref.WeakKeyDictionary()

    @wrapping(original)
    def forward(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled() or not model.require_backward_grad_sync:
            return original(model, *args, **kwargs)
        count = counts.setdefault(model, _MicroBatches())
        count.seen += 1
        count.reduced = len(count.in_first_steps) < 2 or count.seen >= min(count.in_first_steps)
        if count.reduced:
            return original(model, *args, **kwargs)
        on_use()
        with model.no_sync():
            return original(model, *args, **kwargs)

    def before_update(*_: Any) -> None:
        for model, count in counts.items():
            # A step that was cut short, as at the end of an epoch.
            for weight in () if count.reduced else model.parameters():
                if weight.grad is not None:
                    dist.all_reduce(
                        weight.grad.div_(dist.get_world_size(model.process_group)), group=model.process_group
                    )
            if count.seen > 0:
                counts[model] = _MicroBatches(in_first_steps=(*count.in_first_steps, count.seen)[:2])

    kind.forward = forward
    register_optimizer_step_pre_hook(before_update)
