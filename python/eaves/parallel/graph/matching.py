"""Pairs a plan's operators with the calls of a module's graph, or says where the two differ."""

from __future__ import annotations

import collections
import operator
from collections.abc import MutableMapping, Sequence
from typing import Any

from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from eaves.graphs.capture import Captured
from eaves.graphs.document import reached_by_gradients
from eaves.graphs.emitter import arguments_of, value_of
from eaves.parallel import PlanError
from eaves.parallel.parameters import other_model
from eaves.parallel.plan import SHARE, Operator, Plan, Shape, Taken

Value = tuple[Node, int]  # A call, and which of its outputs.
Pair = tuple["Node | None", "Operator | None"]

# They change no sharding rule, or differ between training and evaluation.
FREE_ARGUMENTS = {"training", "train", "cudnn_enabled", "use_input_stats", "enable_gqa"}


def value_at(node: Node) -> Value:
    if node.target is operator.getitem:
        return node.args[0], node.args[1]  # type: ignore[return-value]
    return node, 0


def tensor_arguments(node: Node) -> list[Node]:
    """In the plan's order, with repeats."""
    found: list[Node] = []
    map_arg(list(arguments_of(node).values()), found.append)
    return found


def output_shapes(node: Node) -> list[Shape]:
    made = value_of(node)
    return [tuple(each.shape) for each in ([made] if isinstance(made, Tensor) else made)]


def op_name(node: Node) -> str:
    return str(node.target._schema.name)  # type: ignore[union-attr]


def _shapes(shapes: Sequence[Shape]) -> str:
    return ", ".join(str(list(shape)) for shape in shapes) or "nothing"


def check_inputs(inputs: Sequence[Tensor], plan: Plan) -> None:
    planned, given = [each.shape for each in plan.inputs], [tuple(each.shape) for each in inputs]
    if sorted(planned) != sorted(given):  # Keyword arguments may come in any order.
        raise PlanError(
            f"{plan.source} was made for inputs of shape {_shapes(planned)}, and these are {_shapes(given)}. Every "
            "rank passes the whole batch, and each batch has the planned size"
        )


def _is_structural(argument: Any) -> bool:
    """Dimensions, sizes and flags decide how an operator may be split. A rate or a type does not."""
    items = argument if isinstance(argument, (tuple, list)) else [argument]
    return all(isinstance(each, (int, str)) for each in items)


class _Matcher:
    def __init__(self, captured: Captured, plan: Plan, parameters: dict[str, Node], training: bool) -> None:
        self.captured, self.plan, self.training = captured, plan, training
        # What the plan's names stand for. Tensors that every rank computes whole need no name.
        self.owners: dict[str, Value] = {name: (node, 0) for name, node in parameters.items()}
        self.planned = set(self.owners.values())
        self.waiting = collections.deque(each for each in plan.operators if not each.whole)
        made = (output for each in plan.operators if each.whole for output in each.outputs)
        self.whole_shapes = {each.name: each.shape for each in (*plan.inputs, *made)}
        self.pairs: list[Pair] = []

    def is_same(self, taken: Taken, node: Node, owners: MutableMapping[str, Value]) -> bool:
        if taken.name in owners:
            return owners[taken.name] == value_at(node)
        shape = tuple(value_of(node).shape)
        return value_at(node) not in self.planned and self.whole_shapes.get(taken.name, shape) == shape

    def difference(self, planned: Operator, node: Node, owners: MutableMapping[str, Value]) -> str | None:
        if planned.op != op_name(node):
            return f"the module calls {op_name(node)} in {node.meta['module'][0] or 'its forward'}"
        if [each.shape for each in planned.outputs] != output_shapes(node):
            return f"it makes {_shapes(output_shapes(node))}, and not {_shapes([o.shape for o in planned.outputs])}"
        tensors = tensor_arguments(node)
        if len(tensors) != len(planned.inputs) or not all(
            self.is_same(taken, tensor, owners) for taken, tensor in zip(planned.inputs, tensors)
        ):
            return "the module gives it other tensors"
        for (name, argument), text in zip(arguments_of(node).items(), planned.arguments):
            own = str(list(argument) if isinstance(argument, (tuple, list)) else argument)
            if name not in FREE_ARGUMENTS and _is_structural(argument) and own != text:
                return f"its {name} is {own}, and not {text}"
        return None

    def pass_over(self, planned: Operator, owners: MutableMapping[str, Value]) -> bool:
        """Whether the module can do without the operator, as evaluation does without dropout."""
        if planned.op == SHARE:
            return True
        source = planned.inputs[0] if planned.inputs else None
        if source is None or source.name not in owners or (self.training and "dropout" not in planned.op):
            return False
        node, index = owners[source.name]
        if [(each.shape, each.placements) for each in planned.outputs] != [
            (output_shapes(node)[index], source.placements)
        ]:
            return False
        owners[planned.outputs[0].name] = owners[source.name]
        return True

    def operators_before(self, node: Node) -> int | None:
        """How many to pass over until the one that fits the call."""
        owners = collections.ChainMap({}, self.owners)
        for count, planned in enumerate(self.waiting):
            if planned.op != SHARE and self.difference(planned, node, owners) is None:
                return count
            if not self.pass_over(planned, owners):
                break
        return None

    def refuse(self, difference: str) -> PlanError:
        if self.training:
            return other_model(self.plan, difference)
        return PlanError(
            f"in evaluation mode the module differs too much from {self.plan.source}: {difference}. Load a checkpoint "
            "into the plain model to evaluate it"
        )

    def add(self, node: Node) -> None:
        count = self.operators_before(node)
        if count is None and any(value_at(each) in self.planned for each in node.all_input_nodes):
            planned = next((each for each in self.waiting if each.op != SHARE), None)
            if planned is None:
                raise self.refuse(f"the plan ends before the module's {op_name(node)}")
            place = f"{planned.op} in {planned.module or 'the top module'}"
            raise self.refuse(f"where the plan has {place}, {self.difference(planned, node, self.owners)}")
        if count is None:
            self.pairs.append((node, None))
            return
        for _ in range(count):
            self.pass_over(self.waiting[0], self.owners)
            self.pairs.append((None, self.waiting.popleft()))
        planned = self.waiting.popleft()
        for index, output in enumerate(planned.outputs):
            self.owners[output.name] = node, index
            self.planned.add((node, index))
        self.pairs.append((node, planned))

    def run(self) -> list[Pair]:
        for node in self.captured.calls():
            self.add(node)
        for planned in self.waiting:
            if not self.pass_over(planned, self.owners):
                raise self.refuse(f"the module ends before the plan's {planned.op}")
            self.pairs.append((None, planned))
        outputs = self.captured.outputs
        if len(outputs) != len(self.plan.outputs) or not all(
            self.is_same(taken, node, self.owners) for taken, node in zip(self.plan.outputs, outputs)
        ):
            raise self.refuse("the module returns other tensors")
        return self.pairs


def _check_frozen(captured: Captured, plan: Plan, parameters: dict[str, Node]) -> None:
    reached = reached_by_gradients(captured)
    for planned in plan.parameters:
        if parameters[planned.name] in reached and not planned.trainable:
            raise other_model(plan, f"{planned.name} is frozen in the plan and trained in the module")


def match(captured: Captured, plan: Plan, parameters: dict[str, Node], training: bool) -> list[Pair]:
    """Every call, in order. One with no operator runs whole on every rank; an operator with no call only moves its
    first input. `parameters` has the placeholders by name."""
    _check_frozen(captured, plan, parameters)
    return _Matcher(captured, plan, parameters, training).run()
