"""Holds many one-pass plans of many models to one process. Each model is exported once, and each world is started once.

    parallel_worlds.py build/bin/eaves --models mlp gpt2 --worlds 2x2 2x3 --seeds 20

A world is nodes x ranks on each. It prints one JSON object: a row for each plan, and the cases that passed.
"""

# ruff: noqa: E402
import argparse
import contextlib
import copy
import dataclasses
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "examples")]
os.environ["OMP_NUM_THREADS"] = "1"

import eaves
import models
import parallel_cases
import parallel_models
import torch
import torch.distributed as dist
from eaves.graphs.builders import build
from eaves.graphs.tracing import call_arguments
from eaves.parallel import startup
from eaves.parallel.graph.traces import signature, trace_call
from eaves.parallel.plan import read_plan
from eaves.verification.comparison import compare, predicted_bytes
from eaves.verification.ranks import run_ranks

# Slow enough that even these small models are worth splitting.
CLUSTER = {
    "backend": "gloo",
    "device": {"memory_bytes": "1GiB", "memory_bandwidth": "1GB/s", "gflops": {"fp32": 0.1}},
    "intra": {"bandwidth": "1GB/s"},
    "network": {"nic_bandwidth": "100MB/s"},
}


class Zoo:
    """Models in fp64, and their plans for the current world."""

    def __init__(self, program, folder, names):
        self.program, self.folder = program, folder
        self.examples, self.traces, self.planned = {}, {}, {}
        (folder / "cluster.json").write_text(json.dumps(CLUSTER))
        for name in names:
            module, inputs = build(getattr(parallel_models, name, None) or getattr(models, name), dtype="fp64")
            eaves.export(module, inputs, folder / f"{name}.json")
            key, _ = signature(module.modules(), module.parameters(), call_arguments(inputs))
            self.examples[name] = module, inputs
            self.traces[name] = {key: trace_call(module, *call_arguments(inputs))}

    def plan(self, name, world, flags):
        nodes, per_node = world.split("x")
        path = self.folder / f"{name} {world} {' '.join(flags) or 'best'}"
        command = [self.program, "plan", self.folder / f"{name}.json", "--cluster", self.folder / "cluster.json"]
        command += ["--nodes", nodes, "--per-node", per_node, "--one-pass", "-o", path, *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return read_plan(path)

    def plan_all(self, world, seeds):
        """The best plan, and then random ones, every other of which is drawn from the wider space."""
        choices = [[]]
        for seed in seeds:
            method = ("flat", "hierarchical")[seed // 2 % 2]
            choices.append(["--random", str(seed), "--collectives", method, *["--exhaustive"] * (seed % 2)])
        self.planned = {name: [self.plan(name, world, flags) for flags in choices] for name in self.examples}

    def plans(self, name):
        return self.planned[name]

    def plain(self, name):
        return copy.deepcopy(self.examples[name][0])

    def inputs(self, name):
        return self.examples[name][1]

    def parallel(self, name, plan):
        model = eaves.parallelize(self.plain(name), plan, device="cpu", timeout=120)
        model.traces = self.traces[name]
        return model


def on_each_rank(zoo, steps, cases):
    rows = []
    for name, plans in zoo.planned.items():
        for plan in plans:
            try:
                found = compare(zoo.plain(name), zoo.inputs(name), plan, steps, zoo.traces[name], timeout=120)
            except Exception as error:
                raise RuntimeError(Path(plan.source).name) from error
            rows.append(dataclasses.asdict(found))
    for case in cases:
        case(zoo)
    return rows


def features_of(plan):
    taken = [each for operator in plan.operators for each in operator.inputs]
    moves = [move for each in taken for move in each.forward + each.backward]
    found = {move.kind + " hierarchical" * move.hierarchical for move in moves}
    found |= {f"statistics {move.kind}" for operator in plan.operators for move in operator.statistics}
    return sorted(found | {"regather" for each in taken if each.regather})


def run_world(zoo, world, options):
    zoo.plan_all(world, range(options.first_seed, options.first_seed + options.seeds))
    plans = [(name, plan) for name, each in zoo.planned.items() for plan in each]
    cases = parallel_cases.CASES if world == options.cases else []
    ranks = run_ranks(
        plans[0][1].devices, lambda: on_each_rank(zoo, options.steps, cases), lambda _: traceback.format_exc(), "gloo"
    )
    rows = []
    for (name, plan), *found in zip(plans, *ranks, strict=True):
        row = {key: max(each[key] for each in found) for key in found[0] if key.endswith(("error", "bytes"))}
        row |= {"model": name, "world": world, "plan": Path(plan.source).name, "features": features_of(plan)}
        rows.append(row | {"predicted_bytes": predicted_bytes(plan)})
    return rows, [case.__name__ for case in cases]


def end_of_job(zoo, fault):
    """What a job says when rank 2 fails before its second step."""

    def train():
        model = eaves.parallelize(zoo.plain("wide"), zoo.plans("wide")[1], timeout=120)
        model.traces = zoo.traces["wide"]
        model(*zoo.inputs("wide")).sum().backward()
        dist.barrier()
        world = startup.join(torch.device("cpu"), timeout=1)
        if world.rank == 2 and fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if world.rank == 2 and fault == "gone":  # As on another node, where no parent sees it end.
            for descriptor in Path("/proc/self/fd").iterdir():
                with contextlib.suppress(OSError):
                    os.set_inheritable(int(descriptor.name), not descriptor.is_socket())
            os.execvp("sleep", ["sleep", "600"])
        if world.rank == 2:
            time.sleep(600)
        model(*zoo.inputs("wide")).sum().backward()

    try:
        run_ranks(zoo.plans("wide")[1].devices, train, str, "gloo")
    except eaves.RankError as error:
        return {"error": str(error), "left": len(multiprocessing.active_children())}
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("--models", nargs="+", required=True)
    parser.add_argument("--worlds", nargs="+", required=True)
    parser.add_argument("--cases", help="the world, of 4 ranks, that also runs parallel_cases.py and has ranks fail")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for the plans")
    options = parser.parse_args()
    result = {"rows": [], "cases": []}
    with tempfile.TemporaryDirectory() as folder:
        zoo = Zoo(options.program, options.keep or Path(folder), options.models)
        for world in options.worlds:
            rows, cases = run_world(zoo, world, options)
            result["rows"] += rows
            result["cases"] += cases
            if cases:
                result["faults"] = {fault: end_of_job(zoo, fault) for fault in ("killed", "gone", "hung")}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
