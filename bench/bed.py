"""Runs the whole loop on two nodes that this machine stands in for: measure, plan, train, profile, compare.

    sudo .venv/bin/python bench/bed.py
    sudo .venv/bin/python bench/bed.py transformer --rate 200 --steps 9 --keep results

The plan, one-pass plans, PyTorch's usual ways and plans with those ways' layouts take turns, a step each. Times are
medians, with their range. It exits with 1 if a target is missed, and with 77 if it cannot make the bed.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bed_network import Bed, UnavailableError, two_nodes
from harness import EAVES, eaves_json, print_heading, print_row

BENCH = Path(__file__).resolve().parent
SKIPPED = 77
# By function of bed_models.py.
OPTIMIZERS = {"alexnet": "momentum", "transformer": "adam", "experts": "adam", "mlp": "momentum"}

BYTES_WITHIN = 0.1
TIME_WITHIN = 0.15
ALEXNET_SPEEDUP = 3.0
MOST_OVERHEAD = 0.05

PLAN, DDP = "The plan", "DistributedDataParallel"
PEERS = {DDP: "ddp", "FSDP": "fsdp", "FSDP with tensor parallelism": "fsdp+tp"}
ONE_PASS = {"One-pass": "--one-pass", "One-pass, fewest bytes": "--objective volume"}
PLAIN = "--pp 1 --cp 1 --recompute none"
SAME_LAYOUTS = {
    DDP: f"{PLAIN} --tp 1 --zero 0 --micro-batch 2",
    "FSDP": f"{PLAIN} --tp 1 --zero 3 --micro-batch 2",
    "FSDP with tensor parallelism": f"{PLAIN} --tp 2 --zero 3 --micro-batch 4 --sequence-parallel off",
}


@dataclass
class Way:
    title: str
    seconds: list[float]
    link_bytes: float
    loss: float  # After the last step.
    plan: dict[str, Any] | None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def promise(self) -> dict[str, Any]:
        """The figures of what runs."""
        runtime = (self.plan or {}).get("runtime")
        return {**runtime["layout"], **runtime} if runtime else self.plan or {}


def script(model: str) -> list[object]:
    return [BENCH / "bed_train.py", model, OPTIMIZERS[model]]


@dataclass
class Loop:
    bed: Bed
    eaves: Path
    folder: Path

    def measure(self) -> str:
        flags = ["--measure", "--device", "cpu", "--python", sys.executable, "-o", self.folder / "cluster.json"]
        return self.bed.torchrun(["--no-python", self.eaves, "cluster", *flags])

    def plan(self, model: str, flags: str = "") -> Path:
        path = self.folder / f"{model}{flags.replace(' ', '')}.json"
        source: list[object] = [f"{BENCH}/bed_models.py:{model}", "--python", sys.executable]
        if model == "experts":
            source = [BENCH / "bed_experts.json", "--batch", 8, "--seq", 64, "--dtype", "fp32"]
        job = ["--cluster", self.folder / "cluster.json", "--optimizer", OPTIMIZERS[model], *flags.split()]
        eaves_json("plan", *source, *job, "-o", path, program=self.eaves)
        return path

    def train(self, model: str, ways: dict[str, str | Path], steps: int) -> list[Way]:
        found = json.loads(self.bed.torchrun([*script(model), *ways.values(), "--steps", steps]))
        return [
            Way(
                title,
                [step["seconds"] for step in found[str(way)]],
                statistics.median(step["link_bytes"] for step in found[str(way)]),
                found[str(way)][-1]["loss"],
                json.loads(way.read_text()) if isinstance(way, Path) else None,
            )
            for title, way in ways.items()
        ]

    def profile(self, model: str, plan: Path) -> Any:
        folder = self.folder / f"{model}-profile"
        job = [*script(model), plan, "--steps", 100, "--plain"]
        self.bed.torchrun(job, before=[self.eaves, "profile", "-o", folder, "--"])
        return eaves_json("analyze", folder, program=self.eaves)


def print_table(ways: list[Way]) -> None:
    print_heading(["", "Step", "Predicted", "Link, a node", "Predicted", "Last loss"])
    for way in ways:
        cells = [way.title, f"{way.median:.2f} s ({min(way.seconds):.2f} to {max(way.seconds):.2f})"]
        cells += [f"{way.promise['step_us'] / 1e6:.2f} s" if way.plan else "", f"{way.link_bytes / 1e6:.1f} MB"]
        cells += [f"{way.promise['inter_bytes'] / 1e6:.1f} MB" if way.plan else ""]
        print_row(*cells, f"{way.loss:.4f}")


def print_profile(profile: Any) -> None:
    lines = ", ".join(f"{line['name']} {line['time_us'] / 1e3:.0f}" for line in profile["budget"] if line["time_us"])
    planned = profile["ranks"][0]["planned_peak_bytes"]
    peak = max(memory["peak_bytes"] for rank in profile["ranks"] for memory in rank["memory"])
    print(
        f"\nThe plan's step in ms, as profiled: {lines}. Peak memory: {peak / 1e6:.0f} MB, planned {planned / 1e6:.0f}."
    )


def targets(model: str, ways: dict[str, Way]) -> dict[str, bool]:
    found = {}
    for way in ways.values():
        if way.plan is not None:
            of_bytes = way.promise["inter_bytes"] / way.link_bytes - 1
            of_time = way.promise["step_us"] / 1e6 / way.median - 1
            found[f"{way.title}: predicted link bytes {of_bytes:+.1%}"] = abs(of_bytes) <= BYTES_WITHIN
            found[f"{way.title}: predicted step {of_time:+.0%}"] = abs(of_time) <= TIME_WITHIN
        if same := ways.get(f"A plan like {way.title}"):
            overhead = same.median / way.median - 1
            found[f"{same.title}: {overhead:+.0%} of its time"] = overhead <= MOST_OVERHEAD
    plan, best = ways[PLAN], min((ways[each] for each in PEERS if each in ways), key=lambda way: way.median)
    found[f"{best.median / plan.median:.2f} times the speed of the best peer, {best.title}"] = (
        plan.median <= best.median
    )
    if model == "alexnet":
        speedup = ways[DDP].median / plan.median
        found[f"{speedup:.2f} times the speed of {DDP}"] = speedup >= ALEXNET_SPEEDUP
    return found


def run_model(loop: Loop, model: str, options: argparse.Namespace) -> bool:
    plan = loop.plan(model)
    choices: dict[str, str | Path] = {PLAN: plan}
    if model != "experts":
        choices |= {title: loop.plan(model, flags) for title, flags in ONE_PASS.items()}
    choices |= {title: way for title, way in PEERS.items() if model in ("transformer", "experts") or way != "fsdp+tp"}
    if model == "transformer":
        choices |= {f"A plan like {title}": loop.plan(model, flags) for title, flags in SAME_LAYOUTS.items()}
    ways = loop.train(model, choices, options.steps)
    assert ways[0].plan is not None
    print(f"\n## {model}\n\n{' '.join(ways[0].plan['summary'])}\n")
    print_table(ways)
    if not options.no_profile:
        print_profile(loop.profile(model, plan))
    met = targets(model, {way.title: way for way in ways})
    print("\n" + "\n".join(f"{'met   ' if each else 'MISSED'} {title}" for title, each in met.items()), flush=True)
    return all(met.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=["alexnet", "transformer", "experts"], help=", ".join(OPTIMIZERS))
    parser.add_argument("--rate", type=float, default=1000, help="the link's Mb/s (%(default)s)")
    parser.add_argument("--steps", type=int, default=5, help="timed steps for each way (%(default)s)")
    parser.add_argument("--keep", type=Path, help="a folder for the cluster file, the plans and the traces")
    parser.add_argument("--no-profile", action="store_true")
    parser.add_argument("--eaves", type=Path, default=EAVES)
    options = parser.parse_args()
    if unknown := set(options.models) - set(OPTIMIZERS):
        parser.error(f"there is no model {unknown.pop()}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        try:
            bed = stack.enter_context(two_nodes(options.rate * 1e6))
        except UnavailableError as error:
            print(f"The bed is skipped: {error}", file=sys.stderr)
            return SKIPPED
        folder = options.keep or Path(stack.enter_context(TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        loop = Loop(bed, options.eaves, folder.resolve())
        print(f"The link carries {options.rate:g} Mb/s. The machine's load is {os.getloadavg()[0]:.1f}.\n", flush=True)
        print(loop.measure(), flush=True)
        met = [run_model(loop, model, options) for model in options.models]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
