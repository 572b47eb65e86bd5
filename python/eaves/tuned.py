"""`eaves.apply_settings`: the tuner's settings, from a script."""

from __future__ import annotations

from collections.abc import Iterable

from eaves.errors import UsageError
from eaves.recorder.tuning import settings


def apply_settings(names: str | Iterable[str]) -> None:
    """Applies such as "onednn-linear,workers=2" to this process. Call it before the script makes its model."""
    try:
        settings.apply(names if isinstance(names, str) else ",".join(names))
    except ValueError as error:
        raise UsageError(str(error)) from None
