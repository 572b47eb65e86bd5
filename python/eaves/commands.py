"""The commands as functions. Each keyword is the flag of the same name, and takes the same text or a number."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import sqlite3
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar, runtime_checkable

from eaves import program
from eaves.errors import UsageError, warn
from eaves.formats.comparison import Comparison
from eaves.formats.document import Document, StrPath
from eaves.formats.estimate import Estimate
from eaves.formats.experiments import Sweep, Tuning
from eaves.formats.memory import MemoryUse
from eaves.formats.plan import Plan, Verification
from eaves.formats.profile import Profile
from eaves.formats.whatif import WhatIf

Result = TypeVar("Result", bound=Document)
Switch = bool | Literal["on", "off"]
Schedule = Literal["1f1b", "zb-1p", "zb-2p", "zb-v", "dualpipe"]
#: 3, [2, 3, 8], range(2, 6) or "2-5,8".
Numbers = int | str | Iterable[int]


@runtime_checkable
class Saveable(Protocol):
    """What stands for a file: a graph from `eaves.export`, or a cluster or a machine from `eaves.load`."""

    def save(self, path: StrPath) -> None: ...


def _word(name: str, value: Any, scratch: Path) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, Saveable):
        value.save(scratch / f"{name}.json")
        return str(scratch / f"{name}.json")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return ",".join(map(str, value)) if isinstance(value, Iterable) else str(value)


def _call(
    kind: type[Result], command: str, operands: Sequence[Any], options: dict[str, Any], more: Sequence[str] = ()
) -> Result:
    for operand in operands:
        if not isinstance(operand, str | os.PathLike | Saveable) or isinstance(operand, Profile):
            hint = "; for a module, pass eaves.export(module, inputs)" if hasattr(operand, "forward") else ""
            hint = "; pass the trace or the folder that was analysed" if isinstance(operand, Profile) else hint
            raise UsageError(f"eaves.{command} takes a path or a name, not a {type(operand).__name__}{hint}")
    with tempfile.TemporaryDirectory(prefix="eaves-") as folder:
        scratch = Path(folder)
        result, report = scratch / "result.json", scratch / "report.html"
        has_report = kind is not Verification
        words = [command, "--json", str(result), *(["--html", str(report)] if has_report else []), *more]
        for name, value in options.items():
            if value is not None and value is not False:
                words.append("--" + name.replace("_", "-"))
                words += [] if value is True else [_word(name, value, scratch)]
        words += ["--", *(_word("model", operand, scratch) for operand in operands)] if operands else []
        text = program.run(words)
        text = "\n".join(line for line in text.splitlines() if not line.endswith(str(report)))
        page = report.read_text("utf-8", "replace") if has_report else None
        document = kind(json.loads(result.read_bytes()), text.rstrip(), page)
    for warning in document.to_dict().get("warnings", ()):
        warn(warning if isinstance(warning, str) else warning["message"])
    return document


def _keywords(arguments: dict[str, Any], *operands: str) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in operands}


def analyze(
    *paths: StrPath,
    step: Numbers | None = None,
    rank: Numbers | None = None,
    gpu: str | None = None,
    machine: StrPath | Saveable | None = None,
    project: str | None = None,
    salvage: bool = False,
) -> Profile:
    """Where the time and memory go. Each path is a trace, or a folder of one trace a rank."""
    return _call(Profile, "analyze", paths, _keywords(locals(), "paths"))


def whatif(
    *paths: StrPath,
    faster: str | Iterable[str] | Mapping[str, float | str | tuple[float, ...]] = (),
    precision: Literal["bf16", "fp16", "fp8", "tf32", "fp32"] | None = None,
    project: str | None = None,
    step: Numbers | None = None,
    rank: Numbers | None = None,
    gpu: str | None = None,
    machine: StrPath | Saveable | None = None,
    salvage: bool = False,
) -> WhatIf:
    """What a change would gain. `faster` is "input=inf", a list of such, {"host": (2, 4)}, or a finding's `whatif`."""
    options = _keywords(locals(), "paths", "faster")
    if isinstance(faster, Mapping):
        faster = [f"{what}={'..'.join(map(str, by)) if isinstance(by, tuple) else by}" for what, by in faster.items()]
    words = [faster] if isinstance(faster, str) or not isinstance(faster, Iterable) else list(faster)
    if not all(isinstance(word, str) for word in words):
        raise TypeError(f"faster takes text, or one finding's `whatif` if it has one; not {faster!r}")
    if words and not words[0].startswith("--"):
        words = [f"--faster={speedup}" for speedup in words]
    return _call(WhatIf, "whatif", paths, options, words)


def memory(snapshot: StrPath, second: StrPath | None = None) -> MemoryUse:
    """Who holds a GPU's memory in a snapshot of PyTorch's allocator or, given two, what differs."""
    return _call(MemoryUse, "memory", [snapshot] if second is None else [snapshot, second], {})


def events(*paths: StrPath, rank: Numbers | None = None, salvage: bool = False) -> Any:
    """Every host and device event as a row of a pandas DataFrame, with the columns of `--events`."""
    import pandas

    with tempfile.TemporaryDirectory(prefix="eaves-") as folder:
        path = Path(folder) / "events.sqlite"
        _call(Profile, "analyze", paths, {"rank": rank, "salvage": salvage, "events": path})
        with contextlib.closing(sqlite3.connect(path)) as database:
            return pandas.read_sql("SELECT * FROM events", database, index_col="id", dtype_backend="numpy_nullable")


def compare(
    a: StrPath,
    b: StrPath,
    *,
    fail_slower: str | None = None,
    fail_memory: str | None = None,
    fail_flops: str | None = None,
    fail_kernels: str | None = None,
    fail_syncs: str | None = None,
    run: bool = False,
    budget: float | str | None = None,
    output: StrPath | None = None,
    markdown: StrPath | None = None,
    step: Numbers | None = None,
    step_a: Numbers | None = None,
    step_b: Numbers | None = None,
    rank: Numbers | None = None,
    rank_a: Numbers | None = None,
    rank_b: Numbers | None = None,
    gpu: str | None = None,
    gpu_a: str | None = None,
    gpu_b: str | None = None,
    machine: StrPath | Saveable | None = None,
    machine_a: StrPath | Saveable | None = None,
    machine_b: StrPath | Saveable | None = None,
    salvage: bool = False,
) -> Comparison:
    """Why job B is faster or slower than job A. A gate, as `fail_slower="5%"`, only sets `gate_tripped`."""
    return _call(Comparison, "compare", [a, b], _keywords(locals(), "a", "b"))


def _run_job(kind: type[Result], name: str, arguments: dict[str, Any]) -> Result:
    command, more = arguments["command"], []
    for parameter, values in (arguments["param"] or {}).items():
        more += ["--param", f"{parameter}=" + ",".join(str(value).replace(",", "\\,") for value in values)]
    words = shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
    return _call(kind, name, words, _keywords(arguments, "command", "param"), more)


def sweep(
    command: str | Sequence[StrPath],
    *,
    threads: Iterable[int] | None = None,
    ranks: Iterable[int] | None = None,
    nodes: Iterable[int] | None = None,
    launcher: str | None = None,
    forecast: Iterable[int] | None = None,
    cluster: StrPath | Saveable | None = None,
    device: Iterable[str] | None = None,
    param: Mapping[str, Iterable[object]] | None = None,
    output: StrPath | None = None,
    timeout: float | str | None = None,
    retry: bool = False,
    skip: int | None = None,
    steps: int | None = None,
    step_on: Literal["optimizer", "forward"] | None = None,
    memory: str | int | None = None,
    gpu: str | None = None,
    machine: StrPath | Saveable | None = None,
) -> Sweep:
    """How a job scales. `command` is a list of words, or a line that is split as a shell would split it."""
    return _run_job(Sweep, "sweep", locals())


def tune(
    command: str | Sequence[StrPath],
    *,
    budget: float | str | None = None,
    param: Mapping[str, Iterable[object]] | None = None,
    allow: Iterable[str] | None = None,
    only: Iterable[str] | None = None,
    without: Iterable[str] | None = None,
    memory: str | int | None = None,
    nodes: int | None = None,
    launcher: str | None = None,
    skip: int | None = None,
    step_on: Literal["optimizer", "forward"] | None = None,
    output: StrPath | None = None,
) -> Tuning:
    """The settings under which a job runs fastest. `command` is as for `sweep`."""
    return _run_job(Tuning, "tune", locals())


def verify(
    model: StrPath,
    *,
    plan: StrPath | Saveable,
    steps: int | None = None,
    tolerance: float | None = None,
    device: Literal["cpu", "cuda"] | None = None,
    timeout: float | str | None = None,
    batch: int | None = None,
    seq: int | None = None,
    dtype: str | None = None,
    python: StrPath = sys.executable,
) -> Verification:
    """Runs a plan on this machine, and compares it with one process. A difference only makes `passed` false."""
    if not isinstance(model, str | os.PathLike):
        raise UsageError('eaves.verify builds the module in each rank, so name it as "file.py:function"')
    return _call(Verification, "verify", [model], _keywords(locals(), "model"))


def _with_switches(options: dict[str, Any]) -> dict[str, Any]:
    switches = ("sequence_parallel", "tp_overlap", "ep_overlap", "compile", "mtp")
    return options | {name: ("off", "on")[options[name]] for name in switches if isinstance(options.get(name), bool)}


def plan(
    model: StrPath | Saveable,
    *,
    batch: int | None = None,
    seq: int | None = None,
    dtype: str | None = None,
    python: StrPath = sys.executable,
    cluster: StrPath | Saveable | None = None,
    nodes: int | None = None,
    per_node: int | None = None,
    gpu: str | None = None,
    intra: str | float | None = None,
    inter: str | float | None = None,
    latency: str | None = None,
    memory: str | int | None = None,
    objective: Literal["time", "comm", "volume"] | None = None,
    optimizer: Literal["adam", "momentum", "sgd"] | None = None,
    collectives: Literal["best", "flat", "hierarchical"] | None = None,
    axes: int | None = None,
    effort: int | None = None,
    exhaustive: bool = False,
    ties: Literal["cheapest", "dearest"] | None = None,
    random: int | None = None,
    one_pass: bool = False,
    dp: int | None = None,
    tp: int | None = None,
    pp: int | None = None,
    cp: int | None = None,
    ep: int | None = None,
    etp: int | None = None,
    micro_batch: int | None = None,
    interleave: int | None = None,
    schedule: Schedule | None = None,
    zero: int | None = None,
    shard: int | None = None,
    recompute: Literal["none", "selective", "full"] | None = None,
    sequence_parallel: Switch | None = None,
    tp_overlap: Switch | None = None,
    ep_overlap: Switch | None = None,
    framework: Literal["pytorch", "megatron", "torchtitan"] | None = None,
    compile: Switch | None = None,
    fp8: Literal["off", "tensor", "rowwise", "block", "mx"] | None = None,
    routing: Literal["balanced", "drop", "dropless"] | None = None,
    mtp: Switch | None = None,
    lora_rank: int | None = None,
    calibrate: StrPath | None = None,
    attention: Literal["flash", "plain"] | None = None,
    loss_dtype: str | None = None,
    grad_dtype: str | None = None,
) -> Plan:
    """The fastest way to split the model over a cluster. `model` is as on the command line, or an exported graph."""
    return _call(Plan, "plan", [model], _with_switches(_keywords(locals(), "model")))


def estimate(
    model: StrPath | Saveable,
    *,
    batch: int | None = None,
    seq: int | None = None,
    dtype: str | None = None,
    python: StrPath = sys.executable,
    cluster: StrPath | Saveable | None = None,
    nodes: Numbers | None = None,
    per_node: int | None = None,
    gpu: str | None = None,
    intra: str | float | None = None,
    inter: str | float | None = None,
    latency: str | None = None,
    dp: int | None = None,
    tp: int | None = None,
    pp: int | None = None,
    cp: int | None = None,
    ep: int | None = None,
    etp: int | None = None,
    micro_batch: int | None = None,
    interleave: int | None = None,
    schedule: Schedule | None = None,
    zero: int | None = None,
    shard: int | None = None,
    recompute: Literal["none", "selective", "full"] | None = None,
    sequence_parallel: Switch | None = None,
    tp_overlap: Switch | None = None,
    ep_overlap: Switch | None = None,
    framework: Literal["pytorch", "megatron", "torchtitan"] | None = None,
    compile: Switch | None = None,
    fp8: Literal["off", "tensor", "rowwise", "block", "mx"] | None = None,
    routing: Literal["balanced", "drop", "dropless"] | None = None,
    mtp: Switch | None = None,
    lora_rank: int | None = None,
    calibrate: StrPath | None = None,
    attention: Literal["flash", "plain"] | None = None,
    loss_dtype: str | None = None,
    grad_dtype: str | None = None,
    optimizer: Literal["adam", "momentum", "sgd"] | None = None,
    memory: str | int | None = None,
    tokens: str | float | None = None,
) -> Estimate:
    """A job's time and memory under each usual layout. What is left out of the layout is searched."""
    return _call(Estimate, "estimate", [model], _with_switches(_keywords(locals(), "model")))
