"""How often `eaves compare --fail-slower 5%` trips on identical code, and on a planted slowdown of 15%.

    .venv/bin/python bench/gate.py

Jobs have one thread, and are forked from an interpreter that has imported PyTorch, which saves most of the time.
It exits with 1 if more than one pair of recordings in 30 trips, or if --run catches fewer than nine slowdowns in ten.
"""

import argparse
import contextlib
import itertools
import runpy
import shlex
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import EAVES, ROOT, print_heading, print_row

# The slowdown is a share of each step's own time, so that it is 15% whatever the machine is doing.
JOB = """
import sys, time, torch
model = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 512))
optimizer, x, last = torch.optim.SGD(model.parameters(), 1e-4), torch.randn(256, 512), time.perf_counter()
for _ in range(1000):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    until = time.perf_counter() + float(sys.argv[1]) * (time.perf_counter() - last)
    while time.perf_counter() < until:
        pass
    last = time.perf_counter()
    optimizer.step()
"""
TRIPPED = 3


def trips(folder: str, *arguments: str) -> bool:
    done = subprocess.run([EAVES, "compare", "--fail-slower", "5%", *arguments], cwd=folder, capture_output=True)
    if done.returncode not in (0, TRIPPED):
        sys.exit(done.stderr.decode())
    return done.returncode == TRIPPED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--races", type=int, default=10, help="with the slowdown; a third as many run without (%(default)s)"
    )
    races = parser.parse_args().races
    print_heading(["Comparison", "Tripped", "Time for each"])
    warm = contextlib.contextmanager(
        runpy.run_path(str(ROOT / "tests/python/support/profiling.py"))["warm_interpreter"]
    )
    with TemporaryDirectory() as folder, warm(sys.executable, "torch._dynamo") as python:
        Path(folder, "job.py").write_text(JOB)
        plain, slowed = ([python, "job.py", share] for share in ("0", "0.15"))
        runs = [f"run{number}" for number in range(6)]
        for run in runs:
            subprocess.run([EAVES, "profile", "-o", run, "--", *plain], cwd=folder, check=True, capture_output=True)
        false_alarms = sum(trips(folder, *pair) for pair in itertools.permutations(runs, 2))
        print_row("Six recordings of identical code", f"{false_alarms} of 30", "")
        for title, other, count in (
            ("Identical code, `--run`", plain, max(1, races // 3)),
            ("15% slower, `--run`", slowed, races),
        ):
            start = time.perf_counter()
            caught = sum(trips(folder, "--run", shlex.join(plain), shlex.join(other)) for _ in range(count))
            print_row(title, f"{caught} of {count}", f"{(time.perf_counter() - start) / count:.0f} s")
    return 0 if false_alarms <= 1 and caught >= 0.9 * races else 1


if __name__ == "__main__":
    sys.exit(main())
