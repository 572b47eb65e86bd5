"""eaves from Python: see docs/reference/python.md. Importing this package imports neither PyTorch nor pandas."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    __version__: str

    from eaves.commands import analyze as analyze
    from eaves.commands import compare as compare
    from eaves.commands import estimate as estimate
    from eaves.commands import events as events
    from eaves.commands import memory as memory
    from eaves.commands import plan as plan
    from eaves.commands import sweep as sweep
    from eaves.commands import tune as tune
    from eaves.commands import verify as verify
    from eaves.commands import whatif as whatif
    from eaves.errors import Error as Error
    from eaves.errors import ResultWarning as ResultWarning
    from eaves.errors import UsageError as UsageError
    from eaves.formats.comparison import Comparison as Comparison
    from eaves.formats.estimate import Estimate as Estimate
    from eaves.formats.experiments import Sweep as Sweep
    from eaves.formats.experiments import Tuning as Tuning
    from eaves.formats.files import load as load
    from eaves.formats.memory import MemoryUse as MemoryUse
    from eaves.formats.plan import Plan as Plan
    from eaves.formats.plan import Verification as Verification
    from eaves.formats.profile import Profile as Profile
    from eaves.formats.records import Table as Table
    from eaves.formats.whatif import WhatIf as WhatIf
    from eaves.graphs import ExportError as ExportError
    from eaves.graphs.document import export as export
    from eaves.marks import record as record
    from eaves.parallel import PlanError as PlanError
    from eaves.parallel import RankError as RankError
    from eaves.parallel.entry import parallelize as parallelize
    from eaves.tuned import apply_settings as apply_settings

# Where each public name lives. Its module is imported on first use. No submodule may have one of these names: once
# imported, it would take the name's place.
_HOMES = {
    "analyze": "eaves.commands",
    "compare": "eaves.commands",
    "estimate": "eaves.commands",
    "plan": "eaves.commands",
    "whatif": "eaves.commands",
    "memory": "eaves.commands",
    "events": "eaves.commands",
    "sweep": "eaves.commands",
    "tune": "eaves.commands",
    "verify": "eaves.commands",
    "Sweep": "eaves.formats.experiments",
    "Tuning": "eaves.formats.experiments",
    "Verification": "eaves.formats.plan",
    "Error": "eaves.errors",
    "ResultWarning": "eaves.errors",
    "UsageError": "eaves.errors",
    "Comparison": "eaves.formats.comparison",
    "Estimate": "eaves.formats.estimate",
    "load": "eaves.formats.files",
    "Plan": "eaves.formats.plan",
    "Profile": "eaves.formats.profile",
    "Table": "eaves.formats.records",
    "MemoryUse": "eaves.formats.memory",
    "WhatIf": "eaves.formats.whatif",
    "apply_settings": "eaves.tuned",
    "record": "eaves.marks",
    "ExportError": "eaves.graphs",
    "export": "eaves.graphs.document",
    "parallelize": "eaves.parallel.entry",
    "PlanError": "eaves.parallel",
    "RankError": "eaves.parallel",
}


if not TYPE_CHECKING:  # A type checker would take this to allow any name.

    def __getattr__(name):
        if name == "__version__":
            return importlib.import_module("eaves.program").run(["--version"]).split()[-1]
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    # help() and completion read every name listed.
    unusable = () if importlib.util.find_spec("torch") else ("apply_settings", "export", "parallelize")
    return sorted({*globals(), *_HOMES}.difference(unusable))
