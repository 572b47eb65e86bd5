"""A graph and its plan as a list of steps for one rank. Everything that can be is worked out once, here."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.node import map_arg

from eaves.graphs.emitter import arguments_of, value_of
from eaves.parallel.graph import weights
from eaves.parallel.graph.batch_norm import batch_norm
from eaves.parallel.graph.matching import Value, match, output_shapes, tensor_arguments, value_at
from eaves.parallel.graph.operators import RULES, LocalCall, Operand
from eaves.parallel.graph.routes import Reshard, Route, follow, moves_to_whole
from eaves.parallel.graph.traces import Trace
from eaves.parallel.mesh import Mesh
from eaves.parallel.plan import Move, Operator, Placements, Plan, Shape, Taken, of_gradient, of_value

# Slots that every program has.
SEED, REGATHERER = 0, 1

# A plan's bucket can hold a small model whole, and then nothing would overlap.
FEWEST_BUCKETS = 8
SMALLEST_BUCKET_BYTES = 1 << 20

LOCAL_RULES = {**RULES, "aten::batch_norm": batch_norm}


@dataclass
class Step:
    function: Callable[..., Any]
    inputs: list[int]
    outputs: list[int]
    several: bool = False  # It returns a sequence.
    freed: Sequence[int] = ()


def _generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


@contextmanager
def _leaving_random_state(device: torch.device) -> Iterator[None]:
    state = _generator(device).get_state()
    try:
        yield
    finally:
        _generator(device).set_state(state)


def _seeded(function: Callable[..., Any], device: torch.device, salt: tuple[int, int]) -> Callable[..., Any]:
    def run(seed: int, *tensors: Tensor) -> Any:
        _generator(device).manual_seed(hash((seed, *salt)))  # Tuples of integers hash alike in every process.
        return function(*tensors)

    return run


def _bind(function: Callable[..., Any], arguments: dict[str, Any]) -> tuple[Callable[..., Any], list[int]]:
    """A function of the tensors alone, and their slots."""
    single = {name: each for name, each in arguments.items() if isinstance(each, Operand)}
    lists = {
        name: each
        for name, each in arguments.items()
        if isinstance(each, (tuple, list)) and any(isinstance(item, Operand) for item in each)
    }
    constants = {name: each for name, each in arguments.items() if name not in single and name not in lists}
    listed = [item for items in lists.values() for item in items if item is not None]

    def run(*tensors: Tensor) -> Any:
        named = dict(constants)
        remaining = iter(tensors)
        named.update(zip(single, remaining))
        for name, items in lists.items():
            named[name] = [None if item is None else next(remaining) for item in items]
        return function(**named)

    return run, [operand.slot for operand in (*single.values(), *listed)]


def _dropping(function: Callable[..., Any], uses: dict[int, weights.Use]) -> Callable[..., Any]:
    return lambda regatherer, *tensors: regatherer.call(function, tensors, uses)


def _local_tensor(parameter: Any) -> Any:
    return parameter.to_local()


@dataclass
class _OpenBucket:
    """A bucket while the program is built."""

    bucket: weights.Bucket
    start: Step
    finish: Step
    size: int = 0


class _Builder:
    def __init__(self, trace: Trace, plan: Plan, mesh: Mesh) -> None:
        self.mesh, self.device = mesh, mesh.world.device
        self.everywhere: Placements = ("R",) * len(mesh.sizes)
        self.steps: list[Step] = []
        self.slots = itertools.count(REGATHERER + 1)
        self.values: dict[Value, Operand] = {}  # By the graph's nodes.
        self.named: dict[str, Operand] = {}  # By the plan's names.
        self.parameters: dict[int, Node] = {}  # By slot.
        self.buckets: list[_OpenBucket] = []
        self.regathered: dict[int, weights.Use] = {}
        self.is_random = False

        for node in (*trace.inputs, *trace.buffers.values(), *trace.constants):
            self.values[node, 0] = self.operand(tuple(value_of(node).shape), self.everywhere)
        for planned in plan.parameters:
            node = trace.parameters[planned.name]
            self.values[node, 0] = self.named[planned.name] = self.operand(planned.shape, planned.placements)
            self.parameters[self.values[node, 0].slot] = node
        size = sum(value_of(node).nbytes for node in trace.parameters.values() if value_of(node).requires_grad)
        self.bucket_bytes = max(SMALLEST_BUCKET_BYTES, min(plan.bucket_bytes, size // FEWEST_BUCKETS))

    def operand(self, shape: Shape, placements: Placements, whole: Operand | None = None) -> Operand:
        return Operand(next(self.slots), shape, placements, self.mesh.local_shape(shape, placements), whole)

    def add(self, function: Callable[..., Any], source: Operand, result: Operand) -> Operand:
        self.steps.append(Step(function, [source.slot], [result.slot]))
        return result

    def routes(self, source: Operand, taken: Taken, background: bool = False) -> tuple[Route, Route | None]:
        """A plan gives no way back to a tensor that has no gradient."""
        start, end = source.placements, taken.placements
        forward = Route(self.mesh, taken.forward, source.shape, (of_value(start), of_value(end)), background)
        ends = of_gradient(end), of_gradient(start)
        if not taken.backward and ends[0] != ends[1]:
            return forward, None
        return forward, Route(self.mesh, taken.backward, source.shape, ends, background)

    def take(self, source: Operand, taken: Taken) -> Operand:
        if source.slot in self.parameters:
            if any(move.size for move in (*taken.forward, *taken.backward)):
                return self.take_weight(source, taken)
            source = self.add(_local_tensor, source, self.operand(source.shape, source.placements))
        whole = source if of_value(source.placements) == self.everywhere else None
        result = self.operand(source.shape, taken.placements, whole)
        forward, backward = self.routes(source, taken)
        if backward is None:
            return self.add(lambda tensor: follow(self.mesh, forward, tensor.detach()), source, result)
        if forward.is_empty and backward.is_empty:
            return dataclasses.replace(result, slot=source.slot)
        return self.add(functools.partial(Reshard.apply, self.mesh, forward, backward), source, result)

    def take_weight(self, source: Operand, taken: Taken) -> Operand:
        result = self.operand(source.shape, taken.placements)
        fake = value_of(self.parameters[source.slot])
        forward, backward = self.routes(source, taken, background=True)
        use = weights.Use(forward, backward if fake.requires_grad else None, taken.regather)
        # From the plan's sizes, since every rank must fill its buckets alike.
        size = math.ceil(max(move.size for move in (*taken.forward, *taken.backward)))
        if not self.buckets or self.buckets[-1].size + size > self.bucket_bytes:
            bucket, link = weights.Bucket(self.mesh.world), [next(self.slots), next(self.slots)]

            def start(regatherer: weights.Regatherer, *parameters: Tensor) -> Any:
                return weights.start(bucket, regatherer, *map(_local_tensor, parameters))

            steps = Step(start, [REGATHERER], link, several=True), Step(weights.finish, link, [], several=True)
            self.buckets.append(_OpenBucket(bucket, *steps))
            self.steps.append(steps[1])
        last = self.buckets[-1]
        last.bucket.uses.append(use)
        last.start.inputs.append(source.slot)
        last.finish.outputs.append(result.slot)
        last.size += size
        if use.regather:
            self.regathered[result.slot] = use
        return result

    def source_of(self, taken: Taken, node: Node) -> Operand:
        return self.named.get(taken.name) or self.values[value_at(node)]

    def pass_on(self, planned: Operator) -> None:
        self.named[planned.outputs[0].name] = self.take(self.named[planned.inputs[0].name], planned.inputs[0])

    def call(self, node: Node, planned: Operator | None) -> None:
        assert isinstance(node.target, OpOverload)
        tensors = tensor_arguments(node)
        if planned is None:
            operands = [self.values[value_at(each)] for each in tensors]
            outputs = [self.operand(shape, self.everywhere) for shape in output_shapes(node)]
        else:
            operands = [self.take(self.source_of(taken, each), taken) for taken, each in zip(planned.inputs, tensors)]
            outputs = [self.operand(each.shape, each.placements) for each in planned.outputs]
            self.named.update(zip((each.name for each in planned.outputs), outputs))
        self.values.update(((node, index), each) for index, each in enumerate(outputs))

        remaining: Iterator[Any] = iter(operands)
        arguments: Any = {name: map_arg(each, lambda _: next(remaining)) for name, each in arguments_of(node).items()}
        if arguments.get("device") is not None:
            arguments["device"] = self.device
        call = LocalCall(self.mesh, node.target, node.target, arguments, outputs, planned.statistics if planned else ())
        if planned is not None and planned.op in LOCAL_RULES:
            LOCAL_RULES[planned.op](call)
        function, slots = _bind(call.function, call.arguments)
        if uses := {place: self.regathered[slot] for place, slot in enumerate(slots) if slot in self.regathered}:
            function, slots = _dropping(function, uses), [REGATHERER, *slots]
        if torch.Tag.nondeterministic_seeded in node.target.tags and arguments.get("dropout_p") != 0:
            # Replicas draw the same numbers, and shards different ones.
            axes = tuple(axis for axis, each in enumerate(outputs[0].placements) if each[0] == "S")
            function, slots = _seeded(function, self.device, (len(self.steps), self.mesh.index(axes))), [SEED, *slots]
            self.is_random = True
        several = not isinstance(value_of(node), Tensor)
        self.steps.append(Step(function, slots, [each.slot for each in outputs], several))

    def moved(self, source: Operand, placements: Placements, moves: tuple[list[Move], list[Move]]) -> Operand:
        return self.take(source, Taken("", placements, tuple(moves[0]), tuple(moves[1])))

    def result(self, source: Operand, gather: bool) -> Operand:
        """As the caller gets it, who sends back a gradient that is the same on every replica."""
        forward, backward = moves_to_whole(source.placements)
        if gather:
            return self.moved(source, self.everywhere, (forward, backward))
        return self.moved(source, of_value(source.placements), ([], [x for x in backward if x.kind == "keep_one"]))

    def schedule(self, kept: set[int]) -> list[Step]:
        """A bucket that gathers starts one ahead of its use, which bounds the memory. Others start at the beginning,
        so that they are waited for at the very end of the backward pass."""
        gathering = [each for each in self.buckets if each.bucket.gathers()]
        steps = [each.start for each in self.buckets if not each.bucket.gathers()] + [x.start for x in gathering[:1]]
        ahead = {id(each.finish): following.start for each, following in zip(gathering, gathering[1:])}
        for step in self.steps:
            steps += [ahead[id(step)], step] if id(step) in ahead else [step]
        for step in reversed(steps):
            step.freed = [slot for slot in {*step.inputs, *step.outputs} if slot not in kept]
            kept.update(step.freed)
        return steps


class Program:
    def __init__(self, trace: Trace, plan: Plan, mesh: Mesh, gather_outputs: bool) -> None:
        captured = trace.captured
        builder = _Builder(trace, plan, mesh)
        for node, planned in match(captured, plan, trace.parameters, trace.training):
            if node is not None:
                builder.call(node, planned)
            elif planned is not None:
                builder.pass_on(planned)

        def slot_of(node: Node) -> int:
            return builder.values[value_at(node)].slot

        has_loss = any(value_of(node).dim() == 0 and value_of(node).is_floating_point() for node in captured.outputs)
        self.outputs = [
            builder.result(builder.take(builder.source_of(taken, node), taken), gather_outputs and not has_loss)
            for taken, node in zip(plan.outputs, captured.outputs)
        ]
        self._updates = [
            (slot_of(buffer), builder.result(builder.values[value_at(node)], gather=True).slot)
            for buffer, node in captured.updates.items()
        ]
        self._steps = builder.schedule({*(each.slot for each in self.outputs), *itertools.chain(*self._updates)})
        self._world, self._is_random = mesh.world, builder.is_random
        self._inputs = [slot_of(node) for node in trace.inputs]
        state = {**trace.parameters, **trace.buffers}
        self._state = [(slot_of(node), operator.attrgetter(name)) for name, node in state.items()]
        self._initial: list[Any] = [None] * next(builder.slots)
        for node, constant in trace.constants.items():
            self._initial[slot_of(node)] = constant.to(mesh.world.device)

    def run(self, module: torch.nn.Module, inputs: Sequence[Tensor], seed: int) -> list[Tensor]:
        """This rank's parts of the outputs."""
        slots = self._initial.copy()
        slots[SEED], slots[REGATHERER] = seed, weights.Regatherer(self._world)
        for slot, tensor in zip(self._inputs, inputs):
            slots[slot] = tensor.to(self._world.device, non_blocking=self._world.device.type == "cuda")
        for slot, find in self._state:
            slots[slot] = find(module)
        if self._is_random:
            with _leaving_random_state(self._world.device):
                self._interpret(slots)
        else:
            self._interpret(slots)
        with torch.no_grad():
            for buffer, value in self._updates:
                slots[buffer].copy_(slots[value])
        return [slots[each.slot] for each in self.outputs]

    def _interpret(self, slots: list[Any]) -> None:
        for step in self._steps:
            if step.several:
                _store(slots, step.outputs, step.function(*[slots[slot] for slot in step.inputs]))
            else:
                slots[step.outputs[0]] = step.function(*[slots[slot] for slot in step.inputs])
            for slot in step.freed:
                slots[slot] = None


def _store(slots: list[Any], outputs: list[int], results: Sequence[Any]) -> None:
    for slot, result in zip(outputs, results):
        slots[slot] = result
