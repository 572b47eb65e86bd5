"""Reads what a runtime needs of a plan file. docs/reference/plan-file.md is its specification."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eaves.parallel import PlanError
from eaves.text import decode_text

if TYPE_CHECKING:
    from eaves.formats.records import Record

FORMAT = "eaves.plan"
VERSION = 1
LARGEST_PLAN_MIB = 256

SHARE = "eaves::share"
LOCAL_MOVES = ("slice", "pad", "keep_one")
COLLECTIVES = ("all_gather", "reduce_scatter", "all_reduce", "all_to_all")

Shape = tuple[int, ...]
Axes = tuple[int, ...]
Placements = tuple[str, ...]  # For each mesh axis: "R", "B", "P", or "S" and a dimension.


def sharded_dim(placement: str) -> int | None:
    return int(placement[1:]) if placement[0] == "S" else None


def axes_with(placements: Placements, placement: str) -> Axes:
    return tuple(axis for axis, each in enumerate(placements) if each == placement)


def of_value(placements: Placements) -> Placements:
    return tuple("R" if each == "B" else each for each in placements)


def of_gradient(placements: Placements) -> Placements:
    return tuple({"B": "P", "P": "R"}.get(each, each) for each in placements)


@dataclass(frozen=True)
class Move:
    kind: str
    axes: Axes
    source: str
    target: str
    hierarchical: bool = False
    size: float = 0  # In bytes, as nccl-tests counts it.
    sent_bytes: float = 0


@dataclass(frozen=True)
class Placed:
    name: str
    shape: Shape
    dtype: str
    placements: Placements
    trainable: bool = False


@dataclass(frozen=True)
class Taken:
    """A tensor as an operator takes it, or as the model returns it."""

    name: str
    placements: Placements
    forward: tuple[Move, ...]
    backward: tuple[Move, ...]
    regather: bool = False


@dataclass(frozen=True)
class Operator:
    name: str
    op: str
    module: str
    whole: bool
    arguments: tuple[str, ...]
    inputs: tuple[Taken, ...]
    outputs: tuple[Placed, ...]
    statistics: tuple[Move, ...]


@dataclass(frozen=True)
class Runtime:
    """A plan's `runtime`, with its layout's keys beside its own."""

    dp: int
    tp: int
    pp: int
    cp: int
    ep: int
    shard: int
    zero: int
    micro_batch: int
    micro_batches: int
    interleave: int
    recompute: str
    sequence_parallel: bool
    step_us: float
    tensor_bytes: float
    comm_bytes: float
    from_config: bool
    layers: tuple[str, ...]
    stage_layers: tuple[int, ...]
    width: int
    first_parameters: tuple[str, ...]
    last_parameters: tuple[str, ...]
    styles: tuple[tuple[str, str], ...]
    batch_dim: int
    whole_inputs: tuple[str, ...]
    output_dims: tuple[int, ...]
    output_ranks: tuple[int, ...]
    sums: bool
    gathers: bool
    gathered_after: tuple[str, ...]
    whole_batch_parameters: tuple[str, ...]
    hierarchical: tuple[str, ...]

    @property
    def in_parts(self) -> bool:
        """Whether a call runs several micro-batches, forward and backward."""
        return self.micro_batches > 1 or self.pp > 1


@dataclass(frozen=True)
class Plan:
    source: str  # What messages call it.
    model: str
    dtype: str
    backend: str
    mesh: tuple[int, ...]
    per_node: int
    bucket_bytes: int
    inputs: tuple[Placed, ...]
    parameters: tuple[Placed, ...]
    operators: tuple[Operator, ...]
    outputs: tuple[Taken, ...]
    runtime: Runtime | None = None  # Without it, the plan runs as a traced graph.

    @property
    def devices(self) -> int:
        if (own := self.runtime) is not None:
            return own.dp * own.tp * own.pp * own.cp
        return math.prod(self.mesh)

    def collectives(self) -> Iterator[Move]:
        """Those of one training step."""
        for taken in (*(each for operator in self.operators for each in operator.inputs), *self.outputs):
            moves = taken.forward * (2 if taken.regather else 1) + taken.backward
            yield from (move for move in moves if move.kind in COLLECTIVES)
        for operator in self.operators:
            yield from operator.statistics


class _Reader:
    def __init__(self, mesh: list[Any]) -> None:
        self.mesh = tuple(map(int, mesh))
        if min(self.mesh, default=1) < 1:
            raise ValueError(f"the mesh is {mesh}")

    @staticmethod
    def placement(text: str) -> str:
        if not re.fullmatch(r"[RBP]|S\d+", text):
            raise ValueError(f"{text!r} is not a placement")
        return text

    def placements(self, item: Mapping[str, Any]) -> Placements:
        if len(item["placements"]) != len(self.mesh):
            raise ValueError(f"{item['name']} does not have one placement for each axis of the mesh")
        return tuple(map(self.placement, item["placements"]))

    def move(self, item: Mapping[str, Any]) -> Move:
        kind, axes = item["kind"], tuple(map(int, item["axes"]))
        if kind not in LOCAL_MOVES + COLLECTIVES or not axes or not set(axes) <= set(range(len(self.mesh))):
            raise ValueError(f"{kind!r} along {list(axes)} is not a move")
        ends = self.placement(item["from"]), self.placement(item["to"])
        if kind in LOCAL_MOVES:
            return Move(kind, axes, *ends)
        return Move(kind, axes, *ends, bool(item["hierarchical"]), float(item["bytes"]), float(item["sent_bytes"]))

    def placed(self, item: Mapping[str, Any]) -> Placed:
        shape = tuple(map(int, item["shape"]))
        return Placed(item["name"], shape, item["dtype"], self.placements(item), bool(item.get("trainable")))

    def taken(self, item: Mapping[str, Any]) -> Taken:
        forward, backward = (tuple(map(self.move, item[key])) for key in ("forward", "backward"))
        return Taken(item["name"], self.placements(item), forward, backward, bool(item["regather"]))

    def operator(self, item: Mapping[str, Any]) -> Operator:
        whole = bool(item["whole"])
        return Operator(
            item["name"],
            item["op"],
            item["module"],
            whole,
            () if whole else tuple(item["arguments"]),
            () if whole else tuple(map(self.taken, item["inputs"])),
            tuple(map(self.placed, item["outputs"])),
            () if whole else tuple(map(self.move, item["statistics"])),
        )

    @staticmethod
    def runtime(item: Mapping[str, Any]) -> Runtime:
        found = {**item["layout"], **item, "styles": [(each["module"], each["style"]) for each in item["styles"]]}
        own = {field.name: found[field.name] for field in dataclasses.fields(Runtime)}
        for key in ("dp", "tp", "pp", "cp", "ep", "shard", "micro_batch", "micro_batches", "interleave"):
            if not isinstance(own[key], int) or own[key] < 1:
                raise ValueError(f"its {key} is {own[key]!r}")
        fields: dict[str, Any] = {key: tuple(each) if isinstance(each, list) else each for key, each in own.items()}
        return Runtime(**fields)

    def plan(self, document: Mapping[str, Any], source: str) -> Plan:
        return Plan(
            source,
            document["model"]["name"],
            document["model"]["dtype"],
            document["cluster"]["backend"],
            self.mesh,
            max(1, int(document["cluster"]["per_node"])),
            int(document["bucket_bytes"]),
            tuple(map(self.placed, document["inputs"])),
            tuple(map(self.placed, document["parameters"])),
            tuple(map(self.operator, document["operators"])),
            tuple(map(self.taken, document["outputs"])),
            self.runtime(document["runtime"]) if document.get("runtime") else None,
        )


def _load(path: str) -> Any:
    try:
        if Path(path).stat().st_size > LARGEST_PLAN_MIB << 20:
            raise PlanError(f"{path}: larger than {LARGEST_PLAN_MIB} MiB, the limit for a plan")
        return json.loads(decode_text(Path(path).read_bytes()))
    except OSError as error:
        raise PlanError(f"{path}: {error.strerror}") from None
    except UnicodeError as error:
        raise PlanError(f"{path}: {error}") from None
    except ValueError as error:
        raise PlanError(f"{path} is not JSON: {error}") from None


def read_plan(plan: str | os.PathLike[str] | Mapping[str, Any] | Record | Plan) -> Plan:
    """From a file that `eaves plan -o` wrote, its parsed content, or what `eaves.plan` returned."""
    if isinstance(plan, Plan):
        return plan
    if not isinstance(plan, (str, os.PathLike, Mapping)):
        plan = plan.to_dict()
    source = "the plan" if isinstance(plan, Mapping) else os.fspath(plan)
    document = plan if isinstance(plan, Mapping) else _load(source)
    if not isinstance(document, Mapping) or document.get("format") != FORMAT:
        raise PlanError(f"{source} is not a plan; `eaves plan MODEL -o FILE` writes one")
    try:
        if int(document["version"]) > VERSION:
            raise PlanError(
                f"{source}: {FORMAT} version {document['version']} is newer than this eaves reads ({VERSION}); "
                "upgrade eaves"
            )
        if not document["model"]["runnable"] and document.get("layout"):
            raise PlanError(
                f"{source} is an estimate only: its layout, its --framework or its --fp8 is one that parallelize "
                "cannot run. `eaves plan` warned why. Plan again without those flags"
            )
        if not document["model"]["runnable"]:
            raise PlanError(
                f"{source} was made from a description of {document['model']['name']}, and is an estimate only; to "
                "run one, plan from a config without --one-pass, from FILE.py:FUNCTION or from a saved graph"
            )
        return _Reader(document["mesh"]).plan(document, source)
    except KeyError as error:
        raise PlanError(f"{source} is damaged: {error} is missing") from None
    except (TypeError, ValueError) as error:
        raise PlanError(f"{source} is damaged: {error}") from None
