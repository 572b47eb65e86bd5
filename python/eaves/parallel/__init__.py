"""Trains a module under a plan. docs/reference/parallelize.md is the guide.

`entry` has `parallelize`, which reads the `plan`, joins the ranks (`startup`) and places the `parameters`. A plan for a
whole job is then `attached` to the module's own parts, and a one-pass plan runs as a `graph`. Below both, `mesh` knows
which part a rank holds, `collectives` talks to the backend, and `watchdog` names a rank that fails.
"""

from eaves.errors import Error

promised: dict[str, float] = {}  # What the plan in use predicts. `eaves profile` shows it beside what it measures.


class PlanError(Error):
    """The plan cannot be run with this module, these inputs or these ranks. The message names the difference."""


class RankError(Error, RuntimeError):
    """A collective failed because of another rank. The message names it."""
