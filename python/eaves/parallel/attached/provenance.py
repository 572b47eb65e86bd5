"""Follows what each tensor of a forward pass is made from, to notice where a part of the batch is not enough.

The planner proves that for one example of a module. It cannot for a config's plan, whose loss is the script's own, or
for a branch that the example did not take. A tensor that loses its mark is not checked, so this errs towards silence.
"""

from __future__ import annotations

import enum
import functools
import inspect
import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from eaves.parallel import PlanError
from eaves.parallel.attached.parts import called_parts
from eaves.parallel.user_code import line_of_call


class Samples(enum.IntEnum):
    """Made from this part's samples, each on its own."""

    SOMEWHERE = 1
    AMONG_ROWS = 2  # They are in the first dimension, with other things.
    ROWS = 3


@dataclass(frozen=True)
class Total:
    """Made from means and sums that were completed over the ranks."""

    count: Tensor | None  # What it is the mean of. A sum has none.
    value: Tensor | None = None  # Of a sum, before it was clamped or scaled.
    sizes: frozenset[int] = frozenset()  # Of a sum, the counts that a division might mean.
    is_linear: bool = True  # So micro-batches can be put together.


@dataclass(frozen=True)
class Mixed:
    """Made from several samples, of which this part has only some."""

    cause: str


def _names(text: str) -> set[str]:
    return set(text.split())


# Operators that work along a dimension, by the place of that argument.
ALONG = dict.fromkeys(_names("sum mean nansum nanmean prod std var std_mean var_mean amax amin max min median"), 1)
ALONG |= dict.fromkeys(
    _names("logsumexp softmax log_softmax cumsum cumprod sort argsort flip scatter_add index_add"), 1
)
ALONG |= dict.fromkeys(_names("topk kthvalue norm linalg_vector_norm normalize roll"), 2)
CUTS = {"unbind": 1, "chunk": 2, "split": 2, "narrow": 1, "select": 1}
COUNTS = _names("histc bincount unique")
PRODUCTS = _names("matmul mm linear cdist")
MOVES = _names("stack t T mT get transpose swapaxes permute movedim einsum expand repeat broadcast_to")
SCALINGS = _names("mul rmul imul neg div truediv itruediv to float double type_as clone view reshape squeeze detach")
DIVISIONS = _names("div truediv itruediv")
ADDITIONS = _names("add radd iadd sub rsub isub")
CLAMPS = _names("clamp clamp_min clip max maximum")


def mark_of(value: object) -> Samples | Total | Mixed | None:
    return vars(value).get("_eaves_made_from") if isinstance(value, Tensor) else None


def set_mark(tensor: Tensor, mark: Samples | Total | Mixed | None) -> Tensor:
    vars(tensor)["_eaves_made_from"] = mark
    return tensor


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for each in values:
        if isinstance(each, Tensor):
            found.append(each)
        elif isinstance(each, (list, tuple)):
            found += [item for item in each if isinstance(item, Tensor)]
    return found


def leading_sizes(tensor: Tensor) -> set[int]:
    return set(itertools.accumulate(tensor.shape, operator.mul))


def _here(name: str) -> str:
    return f"{line_of_call(inspect.currentframe())}: `{name}`"


def _has_first_dim(name: str, place: int, args: Any, kwargs: Any) -> bool:
    dims = args[place] if len(args) > place else kwargs.get("dim", kwargs.get("dims", 0 if name in CUTS else None))
    listed = dims if isinstance(dims, (list, tuple)) else [dims]
    return any(type(dim) is int and dim in (0, -args[0].dim()) for dim in listed)


class Provenance:
    def __init__(self, batch_dim: int, in_parts: bool, is_strict: bool, has_layers: bool) -> None:
        self.whole_rows = Samples.ROWS if batch_dim == 0 else Samples.SOMEWHERE
        self.in_parts, self.is_strict, self.has_layers = in_parts, is_strict, has_layers
        self.is_past_layers = False
        self.mattered = False  # Whether a result has depended on the marks, which compiled code does not keep.
        self._in_layer = self._has_mixed = False
        self._samples = 0
        self._numbers: set[int] = set()

    def begin(self, inputs: Iterable[Tensor], samples: int, numbers: set[int]) -> None:
        self._in_layer, self.is_past_layers = False, not self.has_layers
        self._samples, self._numbers, self._has_mixed = samples, numbers, False
        for each in inputs:
            set_mark(each, self.whole_rows)

    def attach(self, layers: Sequence[nn.Module], split: Iterable[nn.Module]) -> None:
        """The parts in `split` hide their operators."""
        parts = [part for layer in layers for part in called_parts(layer)]
        for part in parts:
            part.register_forward_pre_hook(self._enter_layer)
            part.register_forward_hook(functools.partial(self._leave_layer, part is parts[-1]))
        for part in split:
            part.register_forward_hook(self._pass_through)

    def _enter_layer(self, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            self._in_layer = True

    def _leave_layer(self, is_last: bool, _: nn.Module, __: Any, outputs: Any) -> None:
        if not torch.compiler.is_compiling():
            self._in_layer, self.is_past_layers = False, is_last
            for each in tensors_in([outputs]):
                set_mark(each, self.whole_rows if each.shape[:1] == (self._samples,) else Samples.SOMEWHERE)

    def _pass_through(self, _: nn.Module, args: Any, result: Tensor) -> None:
        if args and not torch.compiler.is_compiling():
            set_mark(result, mark_of(args[0]))

    def check_buffers(self, buffers: Iterable[Tensor]) -> None:
        for mark in map(mark_of, buffers):
            if isinstance(mark, Mixed):
                self.refuse(mark)

    def is_in_loss(self, tensor: Tensor) -> bool:
        """Whether a sum of it is to be the whole batch's. Earlier sums choose kernels and the like, and those after
        samples were combined belong to a term that is the rank's own."""
        return (
            self.is_past_layers and not self._in_layer and not self._has_mixed and isinstance(mark_of(tensor), Samples)
        )

    def sum_of(self, source: Tensor, total: Tensor) -> Tensor:
        return set_mark(total, Total(None, total.detach(), frozenset(leading_sizes(source) | {self._samples})))

    def refuse(self, mixed: Mixed) -> None:
        self.mattered = self._has_mixed = True
        if self.is_strict:
            raise PlanError(
                f"{mixed.cause} combines samples, and this plan shows a call only some of them. Plan from a function "
                'whose example takes this path, or pass batch="local" to combine only a rank\'s own, as DDP does'
            )

    def follow(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        results = tensors_in([result])
        if self._in_layer:  # What leaves a layer by the side, such as a router's scores.
            for each in results:
                if each.dim() > 0 and not (args and each is args[0]):
                    set_mark(each, min(self.whole_rows, Samples.AMONG_ROWS))
            return
        marked = (
            [each for each in tensors_in((*args, *kwargs.values())) if mark_of(each) is not None] if results else []
        )
        if not marked or (isinstance(mark_of(results[0]), Total) and all(results[0] is not each for each in args)):
            return
        name = getattr(func, "__name__", "").strip("_")
        for each in results:
            mark = self._mark_for(name, args, kwargs, marked, each)
            set_mark(each, mark)
            if isinstance(mark, Mixed) and each.requires_grad:
                self.refuse(mark)

    def _mark_for(self, name: str, args: Any, kwargs: Any, marked: list[Tensor], result: Tensor) -> Any:
        if name.startswith("new_") or (name.endswith("_like") and result.dim() == 0):
            return None
        marks = [mark_of(each) for each in marked]
        if mixed := next((each for each in marks if isinstance(each, Mixed)), None):
            if name in DIVISIONS and any(isinstance(each, Total) and each.count is None for each in marks):
                raise PlanError(
                    f"{_here(name)} divides a rank's own term by a sum over all ranks; take that sum afterwards"
                )
            return mixed
        sources = [each for each in marked if isinstance(mark_of(each), Samples)]
        if not sources:
            return self._total_for(name, args, result)
        if (self.in_parts and len(sources) < len(marked)) or self._mixes(name, args, kwargs, sources, result):
            return Mixed(_here(name))
        return self._place_for(name, args, sources[0], result) if result.dim() > 0 else None

    def _mixes(self, name: str, args: Any, kwargs: Any, sources: list[Tensor], result: Tensor) -> bool:
        if name in COUNTS:
            return True
        if result.dim() == 0:  # Such as the greatest length, a whole number only sizes things.
            return name == "sum" or result.is_floating_point()
        rows = [each for each in sources if mark_of(each) != Samples.SOMEWHERE]
        if not rows or not args or not isinstance(args[0], Tensor):
            return False
        if name in PRODUCTS:
            return len(sources) == 2 and all(each.dim() == 2 for each in sources)
        if name in ALONG:
            return _has_first_dim(name, ALONG[name], args, kwargs)
        if mark_of(args[0]) != Samples.ROWS or len(args[0]) != self._samples:
            return False
        if name == "getitem":
            index = args[1][0] if isinstance(args[1], tuple) and args[1] else args[1]
            cuts = type(index) is int or (isinstance(index, slice) and index != slice(None))
        else:
            cuts = name in CUTS and _has_first_dim(name, CUTS[name], args, kwargs)
        if cuts and self.in_parts and result.requires_grad:
            raise PlanError(
                f"{_here(name)} picks samples by their place, which micro-batches change; plan without them"
            )
        return cuts

    def _place_for(self, name: str, args: Any, source: Tensor, result: Tensor) -> Samples:
        mark = mark_of(source)
        assert isinstance(mark, Samples)
        if name == "cat" or (name == "getitem" and tensors_in(args[1:])):
            keeps = name == "cat" or source is args[0]
            return min(mark, Samples.AMONG_ROWS) if keeps else mark
        moves = name in MOVES and not (name == "transpose" and not {0, -source.dim()} & set(args[1:]))
        prepends = result.dim() > source.dim() and result.shape[-source.dim() :] == source.shape
        stays = result.shape[0] in leading_sizes(source) | {self._samples}
        return mark if stays and not moves and not prepends else Samples.SOMEWHERE

    def _total_for(self, name: str, args: Any, result: Tensor) -> Total:
        first, second = (mark if isinstance(mark := mark_of(each), Total) else None for each in (*args, None, None)[:2])
        only = first or second or Total(None, is_linear=False)
        if name in DIVISIONS and first is not None and first.count is None:
            if second is not None and second.value is not None and not args[1].requires_grad:
                return replace(first, count=second.value.double(), value=None)
            if type(args[1]) in (int, float) and args[1] in first.sizes - self._numbers:
                raise PlanError(
                    f"{_here(name)} divides a sum over the whole batch by {args[1]}, which is the size of only a part "
                    "of it; take a mean"
                )
        if first is not None and second is not None:
            counts = first.count, second.count
            alike = counts[0] is counts[1] or (
                all(each is not None for each in counts) and bool(counts[0] == counts[1])
            )
            return Total(first.count, is_linear=name in ADDITIONS and alike and first.is_linear and second.is_linear)
        guards_a_count = name in CLAMPS | ADDITIONS and only.value is not None and not result.requires_grad
        scales = name in SCALINGS and (name not in DIVISIONS or first is not None)
        if scales or guards_a_count or (name in ADDITIONS and only.count is not None):
            return only
        return replace(only, is_linear=False, value=None)

    def count_of(self, loss: Tensor, last_mean: Tensor | None) -> Tensor | None:
        """How much a micro-batch's loss weighs, or None if the losses add up."""
        mark = mark_of(loss)
        if not isinstance(mark, Total):
            return last_mean
        self.mattered = self.mattered or mark.count is not last_mean
        if not mark.is_linear and self.is_strict:
            raise PlanError(
                "the loss is not one mean or sum over the batch, so micro-batches cannot be put together to give it; "
                "plan with --pp 1 and a --micro-batch that is a replica's whole share"
            )
        return mark.count
