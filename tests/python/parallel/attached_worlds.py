"""Holds layouts of many models to one process, in fp64. Each model is exported once, and each world is started once.

    attached_worlds.py build/bin/eaves 4 "llama --tp 2 --pp 2" "mlp --zero 3" resumes_under_another_plan

An argument is a model and its layout flags, or a function of attached_cases.py. It prints a JSON row for each.
"""

# ruff: noqa: E402
import copy
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "examples")]
os.environ["OMP_NUM_THREADS"] = "1"

import attached_cases
import eaves
import models
import torch.distributed as dist
from attached_models import BUILDERS, CONFIGS
from eaves.graphs.builders import build
from eaves.parallel.plan import read_plan
from eaves.verification.comparison import compare, predicted_bytes
from eaves.verification.ranks import run_ranks

CLUSTER = {
    "backend": "gloo",
    "device": {"memory_bytes": "1GiB", "memory_bandwidth": "1GB/s", "gflops": {"fp32": 1}},
    "intra": {"bandwidth": "1GB/s"},
    "network": {"nic_bandwidth": "10MB/s"},
}
# What a layout has unless its flags say otherwise.
USUAL = {"--tp": 1, "--pp": 1, "--cp": 1, "--zero": 0, "--recompute": "none", "--interleave": 1}


class Zoo:
    def __init__(self, program, folder, ranks):
        self.program, self.folder, self.ranks = program, folder, ranks
        self.examples, self.plans = {}, {}
        (folder / "cluster.json").write_text(json.dumps(CLUSTER))

    def prepare(self, job):
        name, *flags = job.split()
        path = self.folder / f"{name}.json"
        if name not in self.examples:
            self.examples[name] = build(BUILDERS.get(name) or getattr(models, name), dtype="fp64")
            if name in CONFIGS:
                path.write_text(json.dumps(CONFIGS[name]))
            else:
                eaves.export(*self.examples[name], path)
        if flags:
            flags += [str(word) for flag, value in USUAL.items() if flag not in flags for word in (flag, value)]
        flags += ["--dtype", "fp64", "--batch", "8", "--seq", "8"] if name in CONFIGS else []
        shape = ["--cluster", self.folder / "cluster.json", "--nodes", str(self.ranks // 2), "--per-node", "2"]
        done = subprocess.run(
            [self.program, "plan", path, *shape, "-o", self.folder / job, *flags], capture_output=True, text=True
        )
        assert done.returncode == 0, f"{job}: {done.stderr}"
        self.plans[job] = read_plan(self.folder / job)

    def plain(self, job):
        return copy.deepcopy(self.examples[job.split()[0]][0])

    def inputs(self, job):
        return self.examples[job.split()[0]][1]

    def parallel(self, job, **options):
        return eaves.parallelize(self.plain(job), self.plans[job], device="cpu", timeout=60, **options)


def run(zoo, job):
    if case := getattr(attached_cases, job, None):
        for each in case.jobs:
            try:
                case(zoo, each)
            except Exception as error:
                raise RuntimeError(f"{job} under {each}") from error
        return {}
    return dataclasses.asdict(compare(zoo.plain(job), zoo.inputs(job), zoo.plans[job], 2, {}, timeout=60))


def main(program, ranks, *jobs):
    with tempfile.TemporaryDirectory() as folder:
        zoo = Zoo(program, Path(folder), int(ranks))
        for planned in {each for job in jobs for each in getattr(getattr(attached_cases, job, None), "jobs", [job])}:
            zoo.prepare(planned)

        def on_each_rank(remaining):
            for job in remaining:
                found, start = [None] * zoo.ranks, time.monotonic()
                dist.all_gather_object(found, run(zoo, job))
                if dist.get_rank() == 0:
                    row = {
                        key: max(each[key] for each in found)
                        for key in found[0]
                        if key.endswith(("error", "sent_bytes"))
                    }
                    if plan := zoo.plans.get(job):
                        row |= {"predicted_bytes": predicted_bytes(plan), "runtime": dataclasses.asdict(plan.runtime)}
                    print(json.dumps({"job": job, "seconds": round(time.monotonic() - start, 1), **row}), flush=True)
                    (zoo.folder / "done").write_text(job)
                dist.barrier()

        # A failure ends the ranks, so the rest get new ones.
        while jobs:
            (zoo.folder / "done").write_text("")
            try:
                run_ranks(zoo.ranks, lambda jobs=jobs: on_each_rank(jobs), lambda _: traceback.format_exc(), "gloo")
                return
            except eaves.RankError as error:
                done = (zoo.folder / "done").read_text()
                failed, *jobs = jobs[jobs.index(done) + 1 if done else 0 :]
                print(json.dumps({"job": failed, "failure": str(error)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
