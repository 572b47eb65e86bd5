"""An operator's call as one rank makes it.

Most run on their shards just as they are. Those here name a size, or divide by one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from eaves.parallel.mesh import Mesh
from eaves.parallel.plan import Move, Placements, Shape, axes_with

# at::Reduction
MEAN = 1
SUM = 2

POINTWISE_LOSSES = (
    "mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss kl_div binary_cross_entropy "
    "binary_cross_entropy_with_logits"
)
CONVOLUTIONS = "convolution _convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"


@dataclass(frozen=True)
class Operand:
    """A tensor of the running program."""

    slot: int
    shape: Shape
    placements: Placements
    local_shape: Shape
    whole: Operand | None = None  # What it was sliced from, if every rank has all of that.


@dataclass
class LocalCall:
    """`function(**arguments)`, with a tensor in the place of each Operand. Rules change both."""

    mesh: Mesh
    op: OpOverload
    function: Callable[..., Any]
    arguments: dict[str, Any]
    outputs: list[Operand]
    statistics: tuple[Move, ...]

    def scale(self, share: float) -> None:
        function = self.function
        if share != 1:
            self.function = lambda **named: function(**named) * share


def _sized(call: LocalCall) -> None:
    call.arguments["shape" if "shape" in call.arguments else "size"] = list(call.outputs[0].local_shape)


def _convolution(call: LocalCall) -> None:
    weight = call.arguments["weight"].local_shape
    transposed = call.arguments.get("transposed", "transpose" in call.op.name())
    grouped = call.outputs[0] if transposed else call.arguments["input"]
    call.arguments["groups"] = grouped.local_shape[1 - len(weight)] // weight[1]


def _mean(call: LocalCall) -> None:
    source, result = call.arguments["self"], call.outputs[0]
    if "P" in result.placements:
        local = math.prod(source.local_shape) // math.prod(result.local_shape)
        call.scale(local / (math.prod(source.shape) // math.prod(result.shape)))


def _pointwise_loss(call: LocalCall) -> None:
    operands = [each for each in call.arguments.values() if isinstance(each, Operand)]
    if call.arguments["reduction"] == MEAN and "P" in call.outputs[0].placements:
        local = torch.broadcast_shapes(*(each.local_shape for each in operands))
        call.scale(math.prod(local) / math.prod(torch.broadcast_shapes(*(each.shape for each in operands))))


def _class_loss(call: LocalCall) -> None:
    """The mean is over the targets that are not ignored, on all the ranks."""
    axes = axes_with(call.outputs[0].placements, "P")
    if call.arguments["reduction"] != MEAN or not axes:
        return
    target = call.arguments["target"]
    function, ignored, world = call.function, call.arguments["ignore_index"], call.mesh.world
    group = call.mesh.group(axes) if target.whole is None else None

    def mean(counted: Tensor, **named: Any) -> Any:
        count = (counted != ignored).sum()
        if group is not None:
            count = world.run(group.all_reduce(count.view(1)))[0]
        return function(**named) / count

    call.function = mean
    call.arguments.update(reduction=SUM, counted=target.whole or target)


def _embedding(call: LocalCall) -> None:
    call.arguments["sparse"] = False  # Collectives and DTensors take dense gradients.
    table = call.arguments["weight"]
    if "S0" not in table.placements:
        return
    first, rows = call.mesh.span(table.shape[0], axes_with(table.placements, "S0"))
    # An index outside the vocabulary must still fail, so the ranks at its two ends do not clamp it.
    least = None if first == 0 else 0
    most = None if first + rows == table.shape[0] else rows - 1

    def look_up(weight: Tensor, indices: Tensor, **_: Any) -> Tensor:
        own = indices - first
        near = own.clamp(least, most)
        return torch.embedding(weight, near).masked_fill((own != near).unsqueeze(-1), 0)

    call.function = look_up


RULES: dict[str, Callable[[LocalCall], None]] = {
    f"aten::{name}": rule
    for names, rule in (
        ("reshape expand", _sized),
        (CONVOLUTIONS, _convolution),
        ("mean", _mean),
        (POINTWISE_LOSSES, _pointwise_loss),
        ("cross_entropy_loss nll_loss nll_loss_nd nll_loss2d", _class_loss),
        ("embedding", _embedding),
    )
    for name in names.split()
}
