"""Keeping the recorder's code out of torch.compile's sight."""

from __future__ import annotations

from typing import Any

import torch

frames: Any = torch._C._dynamo.eval_frame


def never_compile(function: Any) -> None:
    """torch.compile runs this function's frames as they are, and may still compile what they call."""
    if hasattr(frames, "set_code_exec_strategy"):
        strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, strategy)
    else:
        frames.skip_code(function.__code__)
