"""Drives a rank's stages with the schedules of torch.distributed.pipelining."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleInterleaved1F1B
from torch.utils import _pytree as pytree

from eaves.errors import Error
from eaves.parallel import PlanError
from eaves.parallel.attached.batches import Call, is_loss
from eaves.parallel.attached.micro_batches import Accumulation, Forward, only_loss
from eaves.parallel.attached.stages import Stages
from eaves.parallel.attached.tensors import local_of

if TYPE_CHECKING:
    from eaves.parallel.attached.engine import Engine


class _Stage(nn.Module):
    """Every stage has the batch, so the first is given only a placeholder."""

    def __init__(self, stages: Stages, index: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.stages, self.index, self.dtype = stages, index, dtype
        self.step: Accumulation | None = None
        self.turn = 0

    def forward(self, received: Tensor) -> Tensor:
        assert self.step is not None
        self.stages.stage, self.stages.receive = self.index, lambda _: received
        outputs = self.step.run_part(self.turn, self.index)
        self.turn += 1
        is_last = self.index == self.stages.count - 1
        result: Tensor = self.step.weighed(outputs).double().view(1) if is_last else outputs.to(self.dtype).contiguous()
        return result if result.requires_grad else result.requires_grad_()


class Pipeline:
    def __init__(self, engine: Engine, stages: Stages, on_both_ends: list[Tensor]) -> None:
        self.engine, self.stages, self.on_both_ends = engine, stages, on_both_ends
        self.group, self.device = engine.grid.whole.get_group("pp"), engine.grid.world.device
        self.ranks = dist.get_process_group_ranks(self.group)
        self._shapes: Any = None  # Those that the schedule was made for.
        self._schedule: Any = None
        self._modules: list[_Stage] = []

    def _make_schedule(self, step: Accumulation) -> None:
        self.stages.stage = -1
        with torch.no_grad():
            stream = step.run_part(0)
        like = torch.empty(stream.shape, dtype=stream.dtype, device="meta", requires_grad=True)
        placeholder, loss = (
            torch.empty(1, device="meta"),
            torch.empty(1, dtype=torch.float64, device="meta", requires_grad=True),
        )
        count = self.stages.count
        self._modules = [_Stage(self.stages, index, stream.dtype) for index in self.stages.own]
        own = [
            PipelineStage(
                each,
                each.index,
                count,
                self.device,
                like if each.index else placeholder,
                loss if each.index == count - 1 else like,
                group=self.group,
            )
            for each in self._modules
        ]
        options: Any = {"n_microbatches": len(step.parts), "loss_fn": lambda loss, _: loss.sum(), "scale_grads": False}
        self._schedule = (
            ScheduleInterleaved1F1B(list(own), **options) if len(own) > 1 else Schedule1F1B(own[0], **options)
        )

    def _from_last(self, value: Any) -> Any:
        box = [pytree.tree_map_only(Tensor, Tensor.cpu, value)]
        dist.broadcast_object_list(box, self.ranks[-1], self.group)
        return pytree.tree_map_only(Tensor, lambda each: each.to(self.device), box[0])

    def _join_ends(self) -> None:
        """A tied embedding is on the first stage and the last, and each has a part of its gradient."""
        weights, wait = [each for each in self.on_both_ends if each.requires_grad], self.engine.grid.world.watchdog.wait
        if not weights:
            return
        used = torch.tensor([each.grad is not None for each in weights], dtype=torch.int32, device=self.device)
        wait(dist.all_reduce(used, group=self.engine.grid.ends, async_op=True))
        for weight in (each for each, uses in zip(weights, used.tolist()) if uses):
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            wait(dist.all_reduce(local_of(weight.grad), group=self.engine.grid.ends, async_op=True))

    def train(self, step: Accumulation) -> None:
        shapes: list[Any] = [len(step.parts), step.parts[0].samples, step.autocast]
        step.call.mapped(lambda tensor, dim: shapes.append((tensor.shape, tensor.dtype)) or tensor)  # type: ignore[func-returns-value]
        # Replicas that load their own parts may have other shapes, and the first pass has collectives.
        if self.engine.any_rank(shapes != self._shapes):
            self._make_schedule(step)
            self._shapes = shapes
        for module in self._modules:
            module.step, module.turn = step, 0
        placeholders, rank = torch.zeros(len(step.parts), device=self.device), self.engine.grid.pipeline.index
        self.engine.weights.begin_pipeline()
        try:
            self._schedule.step(
                *[placeholders] * (rank == 0),
                target=placeholders if rank == len(self.ranks) - 1 else None,
                return_outputs=False,
            )
        except RuntimeError as error:
            if isinstance(error.__cause__, Error):  # The schedule wraps it.
                raise error.__cause__ from None
            raise
        finally:
            for module in self._modules:
                module.step = None
        self.engine.weights.end_pipeline()
        with torch.no_grad():
            self._join_ends()
        step.sums, step.outputs = self._from_last((step.sums, step.outputs))

    def evaluate(self, forward: Forward, call: Call) -> Any:
        """The stages take turns on the whole of their replica's batch."""
        if call.arguments[1].get("past_key_values") is not None:
            raise PlanError("a pipeline has no cache of keys; generate with use_cache=False, or from full_state_dict()")
        rank, wait, outputs = self.engine.grid.pipeline.index, self.engine.grid.world.watchdog.wait, None

        def receive(like: Tensor) -> Tensor:
            received = torch.empty(like.shape, dtype=torch.promote_types(like.dtype, torch.float32), device=self.device)
            wait(dist.irecv(received, self.ranks[rank - 1], self.group))
            return received

        for stage in self.stages.own:
            self.stages.stage, self.stages.receive = stage, receive
            outputs, shares, own = self.engine.run_share(forward, call)
            if stage < self.stages.count - 1:
                sent = outputs.to(torch.promote_types(outputs.dtype, torch.float32)).contiguous()
                wait(dist.isend(sent, self.ranks[(rank + 1) % len(self.ranks)], self.group))
                outputs = None
        if outputs is not None:
            outputs = only_loss(outputs) if any(map(is_loss, pytree.tree_leaves(outputs))) else outputs
            outputs = pytree.tree_map(lambda each: each if isinstance(each, Tensor) else None, outputs)
            outputs = self.engine.results.finish(outputs, shares, own, whole=True)
        return self._from_last(outputs)
