"""Sees every PyTorch function that the forward pass calls, and steps in where a part needs the other ranks."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, Partial
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from eaves.parallel import PlanError
from eaves.parallel.attached import kernels
from eaves.parallel.attached.provenance import Mixed, Provenance, Total, mark_of, set_mark, tensors_in
from eaves.parallel.attached.tensors import Activations, own_randomness, uncompiled
from eaves.parallel.attached.totals import CLASS_LOSSES, POINTWISE_LOSSES, Totals, targets_counted
from eaves.parallel.plan import Runtime
from eaves.parallel.user_code import is_model_code, line_of_call

Handler = Callable[[Any, Any, Any], Any]

BY_TOKEN = functional.linear, functional.layer_norm, functional.rms_norm
SUMS = torch.sum, Tensor.sum
SPREADS = torch.std, Tensor.std, torch.var, Tensor.var  # DTensor fails in their backward pass.
WRITES = {
    getattr(Tensor, name)
    for name in dir(Tensor)
    if (name.endswith("_") and not name.startswith("_") and name != "requires_grad_")
    or name in ("__setitem__", "__iadd__", "__imul__", "__isub__", "__itruediv__")
}
_DATA: Any = vars(torch._C.TensorBase)["data"]
_signature = functools.cache(inspect.signature)


def _named(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    bound = _signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def _tensors_in(args: Any, kwargs: Any) -> list[Tensor]:
    return tensors_in((*args, *kwargs.values()))


class Interception(TorchFunctionMode):
    def __init__(
        self,
        runtime: Runtime,
        activations: Activations,
        totals: Totals,
        copies_weights: bool,
        provenance: Provenance | None,
    ) -> None:
        super().__init__()
        self.activations, self.totals, self.runtime = activations, totals, runtime
        self.provenance = provenance
        self.splits_tensors = bool(runtime.styles) or runtime.cp > 1
        self.whole_batch = 0  # Under a plan that gathers: how many samples a tensor has once it is gathered.
        self._thread = threading.local()
        self._handlers: dict[Any, Handler] = {}
        if copies_weights:
            self._handlers |= dict.fromkeys(WRITES, self._write)
            self._handlers |= dict.fromkeys((_DATA.__get__, Tensor.detach), self._alias)
        if runtime.dp > 1:
            self._handlers[functional.batch_norm] = self._batch_norm
        if provenance is not None:
            self._handlers |= dict.fromkeys((torch.mean, Tensor.mean), self._mean)
            self._handlers |= dict.fromkeys(CLASS_LOSSES + POINTWISE_LOSSES, self._loss)
            self._handlers |= dict.fromkeys(SUMS if runtime.sums else (), self._sum)
        if self.splits_tensors or runtime.gathers:
            self._handlers |= {functional.cross_entropy: self._loss, functional.dropout: self._dropout}
        if self.splits_tensors:
            self._handlers[functional.scaled_dot_product_attention] = self._attention
            self._handlers |= dict.fromkeys(BY_TOKEN, self._by_token)
        if self._handlers or self.splits_tensors:
            self._handlers[_DATA.__set__] = self._write

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if getattr(self._thread, "is_watching", False) or not self._handlers:
            yield
            return
        self._thread.is_watching = True
        try:
            with self:
                yield
        finally:
            self._thread.is_watching = False

    def watch_recomputation(self, module: nn.Module) -> None:
        """Activation checkpointing calls the module again in the backward pass."""
        forward = module.forward

        @functools.wraps(forward)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return forward(*args, **kwargs)
            with self.watching():
                return forward(*args, **kwargs)

        module.forward = watched

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        provenance = None if torch.compiler.is_compiling() else self.provenance
        if func in self._handlers:
            result = self._handle(func, args, kwargs)
        elif provenance is not None and func in SUMS and args and provenance.is_in_loss(args[0]):
            result = self._sum(func, args, kwargs)
            provenance.mattered = provenance.mattered or result.dim() == 0
        else:
            result = self._call(func, args, kwargs) if self.splits_tensors else func(*args, **kwargs)
        if provenance is not None:
            provenance.follow(func, args, kwargs, result)
        return result

    @uncompiled
    def _handle(self, func: Any, args: Any, kwargs: Any) -> Any:
        return self._handlers[func](func, args, kwargs)

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Plain tensors that meet split ones are whole on every rank."""
        tensors = _tensors_in(args, kwargs) if self.splits_tensors else []
        if not any(isinstance(each, DTensor) for each in tensors):
            return func(*args, **kwargs)
        if len(tensors) == 1 and not self.activations.holds(tensors[0]) and not _called_by_model():
            return func(*args, **kwargs)  # FSDP's own.
        return self._call_on_split(func, args, kwargs)

    @uncompiled
    def _call_on_split(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func in SPREADS or (func in WRITES and not isinstance(args[0], DTensor)):
            return self._call_on_whole(func, args, kwargs)
        placed_args, placed_kwargs = pytree.tree_map_only(Tensor, self.activations.adopt, (args, kwargs))
        try:
            result = func(*placed_args, **placed_kwargs)
            # Only a partial sum has a gradient that the other operators take.
            if all(each == Partial() for each in getattr(result, "placements", ()) if each.is_partial()):
                return result
            if func in (torch.mean, Tensor.mean) and result.dim() == 0:
                return placed_args[0].sum(dtype=result.dtype) / placed_args[0].numel()
        except RuntimeError as error:  # DTensor has no rule. An error of the user's own is raised again below.
            if func in WRITES or isinstance(error, torch.OutOfMemoryError):
                raise
        return self._call_on_whole(func, args, kwargs)

    def _call_on_whole(self, func: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = pytree.tree_map_only(DTensor, self.activations.local, (args, kwargs))
        return func(*args, **kwargs)

    def _alias(self, func: Any, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        if _is_weight(args[0]):
            vars(result)["_eaves_weight"] = True
        return result

    def _write(self, func: Any, args: Any, kwargs: Any) -> Any:
        if _is_weight(args[0]) and _called_by_model():
            raise PlanError(
                f"{line_of_call(inspect.currentframe())}: the forward pass writes to a parameter, and under this plan "
                "it has only a copy; change the parameter in the training loop"
            )
        return self._call(func, args, kwargs)

    def _mean(self, func: Any, args: Any, kwargs: Any) -> Any:
        result = self._call(func, args, kwargs)
        if result.dim() > 0:
            return result
        return self._completed_mean(self.activations.local(result), _tensors_in(args, kwargs)[0].numel())

    def _completed_mean(self, local: Tensor, count: Tensor | int) -> Tensor:
        mean = self.totals.mean(local, count)
        return set_mark(mean, Total(self.totals.count))

    def _completed_sum(self, local: Tensor, source: Tensor) -> Tensor:
        if self.provenance is None or isinstance(mark_of(source), Mixed):
            return local
        return self.provenance.sum_of(source, self.totals.sum(local))

    def _sum(self, func: Any, args: Any, kwargs: Any) -> Any:
        result = self._call(func, args, kwargs)
        return (
            result
            if result.dim() > 0
            else self._completed_sum(self.activations.local(result), _tensors_in(args, kwargs)[0])
        )

    def _loss(self, func: Any, args: Any, kwargs: Any) -> Any:
        named = _named(func, args, kwargs)
        scores, target, reduction = named["input"], self.activations.local(named["target"]), named["reduction"]
        if named["size_average"] is not None or named["reduce"] is not None:
            reduction = nn._reduction.legacy_get_string(named["size_average"], named["reduce"], emit_warning=False)
        count = (
            targets_counted(scores, target, named)
            if func in CLASS_LOSSES
            else torch.broadcast_shapes(scores.shape, target.shape).numel()
        )
        is_usual = func is functional.cross_entropy and named["weight"] is None and not named["label_smoothing"]
        if (
            is_usual
            and self.activations.holds(scores)
            and (scores.dim(), target.dim()) == (2, 1)
            and reduction != "none"
        ):
            result = kernels.summed_cross_entropy(self.activations, scores, target, named["ignore_index"])
            if reduction == "mean":
                result = result / torch.as_tensor(count).clamp_min(1)
            result = result if torch.is_autocast_enabled(scores.device.type) else result.to(scores.dtype)
        else:
            result = self._call_on_whole(func, args, kwargs)
        if reduction == "none" or self.runtime.gathers:
            return result
        if reduction == "sum":
            return self._completed_sum(result, scores)
        return self._completed_mean(result, len(scores) if reduction == "batchmean" else count)

    def _is_gathered(self, tensor: Tensor) -> bool:
        return self.runtime.gathers and len(tensor) == self.whole_batch > 1

    def _batch_norm(self, func: Any, args: Any, kwargs: Any) -> Any:
        named = _named(func, args, kwargs)
        if not named["training"] or getattr(named["weight"], "_eaves_whole_batch", self._is_gathered(named["input"])):
            return self._call_on_whole(func, args, kwargs)
        return self.totals.batch_norm(**pytree.tree_map_only(DTensor, self.activations.local, named))

    def _dropout(self, func: Any, args: Any, kwargs: Any) -> Any:
        named = _named(func, args, kwargs)
        source = named["input"]
        if not named["training"] or named["p"] == 0:
            return source
        if isinstance(source, DTensor):
            return kernels.dropout(self.activations, self.activations.adopt(source), named["p"])
        if not self.runtime.gathers or source.dim() == 0 or self._is_gathered(source):
            return func(*args, **kwargs)
        with own_randomness(source.device, self.totals.data.index):
            return func(*args, **kwargs)

    def _attention(self, func: Any, args: Any, kwargs: Any) -> Any:
        tensors = _tensors_in(args, kwargs)
        if tensors[0].dim() == 4 and any(isinstance(each, DTensor) for each in tensors):
            return kernels.attention(self.activations, *args, **kwargs)
        return self._call_on_whole(func, args, kwargs)

    def _by_token(self, func: Any, args: Any, kwargs: Any) -> Any:
        tensors = _tensors_in(args, kwargs)
        spans_tokens = func is not functional.linear and len(args[1] if len(args) > 1 else ()) != 1
        if (
            args
            and self.activations.holds(args[0])
            and not spans_tokens
            and not any(isinstance(each, DTensor) for each in tensors[1:])
        ):
            return kernels.by_token(self.activations, func, *args, **kwargs)
        return self._call(func, args, kwargs)


def _is_weight(tensor: object) -> bool:
    return isinstance(tensor, nn.Parameter) or getattr(tensor, "_eaves_weight", False)


def _called_by_model() -> bool:
    """Whether the function that is being intercepted was called by anything but PyTorch's distributed code."""
    frame = inspect.currentframe()
    while frame is not None and not is_model_code(file := frame.f_code.co_filename):
        if "/torch/distributed/" in file:
            return False
        frame = frame.f_back
    return True
