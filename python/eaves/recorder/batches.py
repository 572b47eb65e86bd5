"""Counting the samples and the tokens that go into a job's model."""

from __future__ import annotations

from typing import Any

import torch


class Batches:
    """Only the first model counts, since another mostly takes the same samples again."""

    def __init__(self) -> None:
        self._model: int | None = None
        self._samples = self._tokens = 0

    def add(self, model: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._model is None:
            self._model = model
        inputs = [each for each in (*args, kwargs.get("input_ids"), *kwargs.values()) if type(each) is torch.Tensor]
        if model != self._model or not inputs or inputs[0].is_nested:
            return
        with torch._C.DisableTorchFunction():  # The job's own modes are not to see this.
            shape, is_text = inputs[0].shape, inputs[0].dtype in (torch.int32, torch.int64)
        self._samples += shape[0] if shape else 0
        self._tokens += shape.numel() if is_text and len(shape) == 2 else 0

    def a_step(self, steps: int) -> dict[str, float]:
        counts = {"samples": self._samples, "tokens": self._tokens}
        return {name: count / steps for name, count in counts.items() if count and steps}
