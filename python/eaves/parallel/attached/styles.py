"""Linear layers and embeddings whose weights are split over the tensor-parallel ranks.

They differ from PyTorch's styles of the same names in that they keep tied weights tied, take Hugging Face's Conv1D, and
share one exchange among the layers that read one tensor.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, Placement, Shard
from torch.nn import functional

from eaves.parallel.attached.axis import chunks
from eaves.parallel.attached.tensors import TOKENS, WHOLE, Activations, local_of, uncompiled


class Styles:
    def __init__(self, activations: Activations) -> None:
        self.activations, self.axis = activations, activations.tensor

    def attach(self, module: nn.Module, style: str) -> None:
        split_forward = getattr(self, style)

        @uncompiled
        def forward(*args: Tensor, **kwargs: Tensor) -> Any:
            with torch._C.DisableTorchFunction():
                return split_forward(module, *args, *kwargs.values())

        module.forward = forward

    def _own(self, weight: Tensor) -> Tensor:
        """Each context-parallel rank has a share of its gradient."""
        if isinstance(weight, DTensor) and self.activations.holds(weight):
            return self.activations.local(weight, *weight.placements)
        return local_of(weight)

    def _matrix(self, module: Any) -> Tensor:
        """Outputs by inputs."""
        weight = self._own(module.weight)
        return weight if isinstance(module, nn.Linear) else weight.t()

    def _spread(self, source: Tensor) -> tuple[Tensor, Placement]:
        """All of this context's tokens. Queries, keys and values share it, so that their gradients are reduced once."""
        context, own = self.activations.token_placements(source)
        state = (0 if source.is_inference() else source._version), torch.is_grad_enabled()
        known_state, known = vars(source).get("_eaves_spread", (None, None))
        if known_state == state:
            return known, context
        local = self.activations.local(source, context, own)
        if own == TOKENS:
            local = self.axis.moved(
                local, "gather", "add_up_own", 1, self.activations.token_lengths(source.shape, context)
            )
        else:
            local = self.axis.broadcast(local)
        if local is not source:
            vars(source)["_eaves_spread"] = state, local
        return local, context

    def _sum(self, partial: Tensor, shape: tuple[int, ...], context: Placement, bias: Tensor | None) -> Tensor:
        own = (
            self.activations.stream_placements(shape)[1]
            if context == self.activations.stream_placements(shape)[0]
            else WHOLE
        )
        if own == TOKENS:
            total = self.axis.moved(partial, "add_up_own", "gather", 1, self.activations.token_lengths(shape, context))
        else:
            total = self.axis.reduced(partial)
        if bias is not None:
            total = total + (self.axis.broadcast(bias) if own == TOKENS else bias).to(total.dtype)
        return total if (context, own) == (WHOLE, WHOLE) else self.activations.wrap(total, context, own, shape)

    def column(self, module: Any, source: Tensor) -> DTensor:
        local, context = self._spread(source)
        result = functional.linear(local, self._matrix(module), None if module.bias is None else self._own(module.bias))
        features = module.weight.shape[0 if isinstance(module, nn.Linear) else 1]
        return self.activations.wrap(result, context, Shard(result.dim() - 1), (*source.shape[:-1], features))

    def row(self, module: Any, source: Tensor) -> Tensor:
        context, _ = self.activations.token_placements(source)
        partial = functional.linear(
            self.activations.local(source, context, Shard(source.dim() - 1)), self._matrix(module)
        )
        return self._sum(partial, (*source.shape[:-1], partial.shape[-1]), context, module.bias)

    def vocabulary(self, module: Any, indices: Tensor) -> Tensor:
        indices, table = self.activations.local(indices), self._own(module.weight)
        shape = (*indices.shape, table.shape[1])
        context, _ = self.activations.stream_placements(shape)
        first = sum(chunks(module.num_embeddings, self.axis.size)[: self.axis.index])
        own = self.activations.own_context(indices, context) - first
        # An index outside the vocabulary must still fail, so the ranks at its two ends do not clamp it.
        near = own.clamp(
            None if first == 0 else 0, None if first + len(table) == module.num_embeddings else len(table) - 1
        )
        padding = module.padding_idx - first if module.padding_idx in range(first, first + len(table)) else None
        rows = functional.embedding(near, table, padding).masked_fill((own != near).unsqueeze(-1), 0)
        return self._sum(rows, shape, context, None)
