"""Weights whose state the replicas share, through PyTorch's FSDP."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard

from eaves.parallel import PlanError
from eaves.parallel.attached.axis import Axis
from eaves.parallel.attached.grid import WeightGrid
from eaves.parallel.plan import Runtime


class _GlooCollective:
    """gloo's own reduce-scatter sends as much as an all-reduce, and it knows nothing of nodes."""

    def __init__(self, axis: Axis, kind: str) -> None:
        self.axis, self.kind = axis, kind

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(*size, dtype=dtype, device=device)

    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, **_: Any) -> None:
        rows = input_tensor if self.kind == "all_gather" else input_tensor.view(self.axis.size, -1)
        output_tensor.copy_(self.axis.world.run(getattr(self.axis.groups[self.kind], self.kind)(rows)).view(-1))


class ShardedWeights:
    def __init__(self, runtime: Runtime, dtype: torch.dtype | None) -> None:
        needed = "finalize_backward" if runtime.pp > 1 else "set_custom_reduce_scatter"
        if not hasattr(FSDPModule, needed):
            raise PlanError(
                f"the FSDP of PyTorch {torch.__version__} has no {needed}; upgrade it, or plan with --zero 0"
            )
        self._runtime = runtime
        self._policy = MixedPrecisionPolicy(dtype, torch.float32 if dtype else None, cast_forward_inputs=False)
        self._units: list[Any] = []  # The root comes last.

    def shard(self, unit: nn.Module, grid: WeightGrid, is_root: bool = False) -> None:
        mesh = grid.whole["replicate", "shard"] if grid.copies.size > 1 else grid.whole["shard"]
        regathers = self._runtime.zero == 3 and self._runtime.pp == 1 and not is_root
        sharded: Any = fully_shard(unit, mesh=mesh, reshard_after_forward=regathers, mp_policy=self._policy)
        sharded.set_gradient_divide_factor(1.0)
        sharded.set_force_sum_reduction_for_comms(True)
        if grid.sharing.world.is_gloo:
            sharded.set_custom_all_gather(_GlooCollective(grid.sharing, "all_gather"))
            sharded.set_custom_reduce_scatter(_GlooCollective(grid.sharing, "reduce_scatter"))
        self._units.append(sharded)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        yield
        if not torch.is_grad_enabled():
            self.release()

    def for_backward(self, result: Tensor) -> Tensor:
        return result

    def set_last(self, is_last: bool, may_sync: bool = True) -> None:
        """Until the last backward pass of a step, each ZeRO stage keeps whole what it does not shard."""
        root, zero = self._units[-1], self._runtime.zero
        root.set_requires_gradient_sync(is_last or (may_sync and zero >= 2))
        root.set_requires_all_reduce(is_last)
        root.set_reshard_after_backward(is_last or zero == 3)

    def begin_pipeline(self) -> None:
        root = self._units[-1]
        root.set_manual_backward_finalization(True)
        root.set_requires_gradient_sync(False)
        root.set_reshard_after_backward(False)

    def end_pipeline(self) -> None:
        self.set_last(True)
        self._units[-1].finalize_backward()
        self._units[-1].set_manual_backward_finalization(False)

    def release(self) -> None:
        for unit in self._units:
            unit.reshard()
