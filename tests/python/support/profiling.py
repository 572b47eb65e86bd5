"""Shared by the tests of `eaves profile`: writing a job, recording it and reading the raw trace."""

import gzip
import json
import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

# The jobs may be run under another Python or PyTorch.
PYTHON = os.environ.get("EAVES_JOB_PYTHON", sys.executable)
# One thread keeps tiny jobs quick on a busy machine.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}

PRELUDE = """
import gc, os, signal, sys, time
gc.set_threshold(100_000)  # Collecting during the imports would take a quarter of their time.
import torch
from torch import nn
torch.manual_seed(0)
x = torch.randn(8, 16)
def net():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16))
"""
TRAINER = """
def trainer():
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    def step():
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
    return step
"""


def warm_interpreter(python, module):
    """The body of a fixture: a stand-in for `python` that has imported `module`."""
    script = str(Path(__file__).with_name("warm_python.py"))
    # A socket's path must be shorter than pytest's folders may be.
    with tempfile.TemporaryDirectory() as folder:
        address, program = f"{folder}/socket", Path(folder, "python")
        program.write_text(f'#!/bin/sh\nexec {shlex.join([python, "-IS", script, "run", address])} "$@"\n')
        program.chmod(0o755)
        environment = {**os.environ, **ONE_THREAD, "KINETO_LOG_LEVEL": "6"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([python, "-u", script, "serve", address, module], env=environment, **pipes) as server:
            assert server.stdout.readline() == b"ready\n"
            yield str(program)


def write_job(folder, body, name="job.py"):
    path = folder / name
    path.write_text(PRELUDE + (TRAINER if "trainer" in body else "") + textwrap.dedent(body))
    return path


def profile(eaves, folder, body, *flags, launcher=(PYTHON,), env=None, **options):
    """Records `body` into folder/run and returns the finished process."""
    command = [*launcher, write_job(folder, body)]
    environment = {**ONE_THREAD, **(env or {})}
    return eaves.run("profile", "-o", folder / "run", *flags, "--", *command, cwd=folder, env=environment, **options)


def outcome(folder):
    return json.loads((folder / "run/run.json").read_text())["outcome"]


class Trace:
    def __init__(self, folder, rank=0):
        with gzip.open(folder / f"run/rank{rank}.pt.trace.json.gz") as file:
            self.document = json.load(file)
        self.facts = self.document["eaves"]
        self.events = self.document["traceEvents"]
        self.steps = sorted(self.named("ProfilerStep#"), key=lambda event: event["ts"])
        self.step_numbers = [int(step["name"].partition("#")[2]) for step in self.steps]
        self.modules = {event["name"].removeprefix("nn.Module: ") for event in self.named("nn.Module: ")}

    def named(self, prefix):
        return [event for event in self.events if event["name"].startswith(prefix)]

    def per_step(self, prefix):
        """How many events whose name starts with `prefix` lie wholly inside each step."""
        events = self.named(prefix)
        return [
            sum(step["ts"] <= e["ts"] and e["ts"] + e["dur"] <= step["ts"] + step["dur"] for e in events)
            for step in self.steps
        ]

    def peak_bytes(self):
        inside = [event for event in self.named("[memory]") if event["ts"] >= self.steps[0]["ts"]]
        return max(event["args"]["Total Allocated"] for event in inside) + self.facts["untracked_cpu_bytes"]

    def role_bytes(self, census):
        totals = {}
        for _, _, size, role, _ in self.facts["censuses"][census]:
            totals[role] = totals.get(role, 0) + size
        return totals


def survivors(folder):
    """The command lines of the processes whose working directory is `folder`."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(process / "cwd") == str(folder):
                found.append((process / "cmdline").read_bytes())
        except OSError:
            pass
    return found


def local_launcher(folder):
    """A `--launcher` whose nodes are processes of this machine, with one rank each."""
    (folder / "launch.py").write_text("""
import os, socket, subprocess, sys
with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
shared = {"WORLD_SIZE": sys.argv[1], "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
nodes = [subprocess.Popen(sys.argv[2:], env={**os.environ, **shared, "RANK": str(n)}) for n in range(int(sys.argv[1]))]
sys.exit(max(node.wait() for node in nodes))
""")
    return f"{shlex.quote(sys.executable)} launch.py {{nodes}}"
