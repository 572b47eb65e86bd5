"""Makes one call of the module."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from eaves.errors import warn
from eaves.parallel.agreement import check_same_call, check_same_part
from eaves.parallel.attached.axis import scale_gradient
from eaves.parallel.attached.batches import Call, Results, even_shares, map_tensors
from eaves.parallel.attached.experts import spread_experts
from eaves.parallel.attached.grid import Grid
from eaves.parallel.attached.interception import Interception
from eaves.parallel.attached.micro_batches import Accumulation, Forward
from eaves.parallel.attached.options import Options
from eaves.parallel.attached.parts import Parts, called_parts
from eaves.parallel.attached.pipeline import Pipeline
from eaves.parallel.attached.placement import Placement
from eaves.parallel.attached.provenance import Provenance, mark_of, set_mark
from eaves.parallel.attached.recompute import recompute
from eaves.parallel.attached.stages import Stages, replace_stream
from eaves.parallel.attached.styles import Styles
from eaves.parallel.attached.tensors import Activations, seed_device, uncompiled
from eaves.parallel.attached.totals import Totals
from eaves.parallel.collectives import World
from eaves.parallel.parameters import check_parameter_hooks
from eaves.parallel.plan import Plan


class Engine:
    def __init__(self, module: nn.Module, parts: Parts, plan: Plan, world: World, options: Options) -> None:
        assert plan.runtime is not None
        runtime = self.runtime = plan.runtime
        self.options, self.calls = options, 0
        self.grid = Grid(world, runtime, plan.per_node)
        self.activations = Activations(self.grid, runtime.sequence_parallel)
        self.totals = Totals(self.grid.data)
        self.results = Results(runtime, self.grid, self.activations, options)
        self.state_keys = list(module.state_dict())
        stages = Stages(runtime, self.grid.pipeline.index, self.activations) if runtime.pp > 1 else None
        placement = Placement(module, parts, runtime, self.grid, stages)
        self.weights = placement.apply(plan, options, self.activations)
        self.named_parameters: dict[str, Tensor] = dict(module.named_parameters())
        self.parameters = list(self.named_parameters.values())
        self.on_both_ends = [self.named_parameters[name] for name in placement.on_both_ends]
        copies = placement.is_sharded or options.mixed_precision is not None or runtime.in_parts
        self.provenance = None
        if (runtime.dp > 1 or runtime.in_parts) and not runtime.gathers:
            self.provenance = Provenance(
                runtime.batch_dim, runtime.in_parts, not options.local_batch, bool(parts.layers)
            )
        self.interception = Interception(runtime, self.activations, self.totals, copies, self.provenance)
        self._buffers = module.buffers
        self._followed: set[Any] = set()
        self._shares: list[int] = []
        self._attach_to_parts(module, parts, placement)
        self.pipeline = None
        if stages is not None:
            stages.attach(module, parts.layers)
            self.pipeline = Pipeline(self, stages, self.on_both_ends)
        if self.provenance is not None:
            self.provenance.attach(parts.layers, placement.styles)

    def _attach_to_parts(self, module: nn.Module, parts: Parts, placement: Placement) -> None:
        styles = Styles(self.activations)
        for part, style in placement.styles.items():
            styles.attach(part, style)
        for part in placement.experts:
            spread_experts(part, self.grid.sparse.split.get_group(), self.grid.world)
        layers = [part for layer in placement.layers for part in called_parts(layer)]
        splits_tokens = self.runtime.cp > 1 or self.runtime.sequence_parallel
        # Hugging Face's checkpointing runs a layer again from inside its forward.
        watched = {part for layer in layers for part in (layer.modules() if splits_tokens else [layer])}
        for part in module.modules():
            owns_split_part = any(child in placement.styles for child in part.children())
            if part in watched or owns_split_part or isinstance(part, nn.modules.batchnorm._BatchNorm):
                self.interception.watch_recomputation(part)
        for layer in layers:
            if self.runtime.recompute != "none":
                recompute(layer, self.runtime.recompute)
            if splits_tokens:
                layer.forward = functools.wraps(layer.forward)(functools.partial(self._on_own_tokens, layer.forward))
        for part in parts.gathered:
            part.register_forward_hook(self._gather)

    def _on_own_tokens(self, forward: Forward, *args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            args, kwargs = replace_stream((args, kwargs), self.runtime.width, self.activations.as_stream)
        return forward(*args, **kwargs)

    @uncompiled
    def _gather(self, _: nn.Module, __: Any, result: Tensor) -> Tensor:
        with torch._C.DisableTorchFunction():
            return self.results.gathered(result, 0, self._shares)

    def everyones_samples(self, own: int) -> list[int]:
        data = self.grid.data
        return data.gather(torch.tensor([own], device=self.grid.world.device), 0, [1] * data.size).tolist()

    def any_rank(self, condition: bool) -> bool:
        """Where all ranks have the same batch, they agree without asking."""
        return any(each for (each,) in self.grid.world.gather([condition])) if self.options.local_batch else condition

    def run(
        self, forward: Forward, call: Call, start: int, samples: int, counts: bool, turn: tuple[int, ...] = ()
    ) -> Any:
        """The module's own forward on some samples. The process's random state is left as it was."""
        device = self.grid.world.device
        args, kwargs = call.part(start, samples, device, self.options.mixed_precision)
        self.totals.counts, self.totals.count = counts, None
        if self.provenance is not None:
            inputs: list[Tensor] = []
            map_tensors(inputs.append, (args, kwargs))
            numbers = {each for each in pytree.tree_leaves((args, kwargs)) if type(each) is int}
            self.provenance.begin((each for each, dim in zip(inputs, call.dims) if dim is not None), samples, numbers)
        replica = 0 if self.runtime.gathers else self.grid.data.index
        with torch.random.fork_rng([device] if device.type == "cuda" else []), self.weights.in_use():
            seed_device(device, hash((self.options.seed, self.calls, replica, *turn)))
            with self.interception.watching():
                outputs = forward(*args, **kwargs)
            if self.provenance is not None:
                self.provenance.check_buffers(self._buffers())
            return pytree.tree_map_only(
                Tensor, lambda each: set_mark(self.weights.for_backward(each), mark_of(each)), outputs
            )

    def may_compile(self, args: Any, kwargs: Any) -> bool:
        """Each kind of call first runs in Python, where its tensors can be followed."""
        if self.provenance is None:
            return True
        leaves, structure = pytree.tree_flatten((args, kwargs))
        kind = str(structure), tuple(map(type, leaves)), torch.is_grad_enabled()
        is_known = kind in self._followed
        self._followed.add(kind)
        if self.provenance.mattered:
            warn(
                "the loss has sums or terms that its plan does not know of, so the module is not compiled; plan from a "
                "function that returns it"
            )
        return is_known and not self.provenance.mattered

    def run_share(self, forward: Forward, call: Call, is_whole: bool = False) -> tuple[Any, list[int] | None, int]:
        """On this replica's samples. Also gives each replica's share, unless it brought its own, and how many ran."""
        if self.options.local_batch and not is_whole:
            self.totals.samples = functools.cache(lambda: (call.samples, sum(self.everyones_samples(call.samples))))
            return self.run(forward, call, 0, call.samples, True), None, call.samples
        data = self.grid.data
        shares = self._shares = even_shares(call.samples, data.size)
        start, own = (sum(shares[: data.index]), shares[data.index]) if shares[data.index] else (0, 1)
        self.totals.samples, self.interception.whole_batch = lambda: (own, call.samples), call.samples
        return self.run(forward, call, start, own, shares[data.index] > 0), shares, own

    def _with_everyones_parts(self, forward: Forward, args: Any, kwargs: Any) -> Any:
        """A plan that gathers needs the whole batch."""
        data, device = self.grid.data, self.grid.world.device
        own = Call.of(args, kwargs, self.runtime, every_input=True)
        sizes = self.everyones_samples(own.samples)
        args, kwargs = own.mapped(
            lambda tensor, dim: tensor if dim is None else data.gather(tensor.to(device), dim, sizes)
        )
        outputs = self.results.finish(*self.run_share(forward, Call.of(args, kwargs, self.runtime), True), whole=True)

        def own_part(tensor: Tensor) -> Tensor:
            if tensor.shape[:1] != (sum(sizes),):
                return tensor
            return scale_gradient(data.moved(tensor, "own", "gather", 0, sizes), 1 / data.size)

        return map_tensors(own_part, outputs)

    def call(self, forward: Forward, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        world = self.grid.world
        check_parameter_hooks(self.named_parameters)
        if not self.options.local_batch:
            check_same_call(world, (args, kwargs), '; or pass batch="local" to parallelize')
        elif world.ranks > self.runtime.dp:
            check_same_part(world, (args, kwargs), self.grid.data.index)
        self.calls += 1
        if self.options.local_batch and self.runtime.gathers:
            return self._with_everyones_parts(forward, args, kwargs)
        call = Call.of(args, kwargs, self.runtime)
        if self.runtime.in_parts and torch.is_grad_enabled():
            step = Accumulation(self, forward, call)
            gradients: list[Tensor | None] = []
            with step.apart(gradients):
                step.run_in_turn() if self.pipeline is None else self.pipeline.train(step)
            return step.result(gradients)
        if self.pipeline is not None:
            return self.pipeline.evaluate(forward, call)
        return self.results.finish(*self.run_share(forward, call))
