#!/usr/bin/env python3
"""Foresees four ranks on the two-node bed, under DDP and FSDP, from a recording of one, and then runs them.

    sudo .venv/bin/python bench/forecast_bed.py

On the bed four ranks share this machine's cores. So that the recorded rank has the share that it will have then, three
independent copies run beside it. It exits with 1 if a forecast is off by more than 15%, and with 77 if it cannot make
the bed.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bed import OPTIMIZERS, SKIPPED, Loop, script
from bed_network import ENVIRONMENT, RANKS_A_NODE, UnavailableError, two_nodes
from harness import EAVES, eaves_json, print_heading, print_row

WITHIN = 0.15
RANKS = 2 * RANKS_A_NODE
ZERO_STAGES = {"ddp": 0, "fsdp": 3}


def record_one_rank(model: str, folder: Path) -> None:
    alone = list(map(str, [sys.executable, *script(model), "alone", "--part-of", RANKS, "--plain", "--steps", 10**6]))
    with contextlib.ExitStack() as stack:
        for _ in range(RANKS - 1):
            stack.callback(stack.enter_context(subprocess.Popen(alone, env=ENVIRONMENT)).terminate)
        profile = [EAVES, "profile", "-o", folder, "--"]
        subprocess.run([*map(str, profile), *alone], env=ENVIRONMENT, check=True, capture_output=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=["transformer", "alexnet"], help=", ".join(OPTIMIZERS))
    parser.add_argument("--rate", type=float, default=1000, help="the link's Mb/s (%(default)s)")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder for the cluster file and the recordings")
    options = parser.parse_args()
    errors = []
    with TemporaryDirectory() as scratch, two_nodes(options.rate * 1e6) as bed:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        Loop(bed, EAVES, folder).measure()
        print_heading(["Model", "Way", "Foreseen", "Measured", "Error"])
        for model in options.models:
            record_one_rank(model, folder / model)
            found = json.loads(bed.torchrun([*script(model), *ZERO_STAGES, "--steps", options.steps]))
            for way, zero in ZERO_STAGES.items():
                flags = ["--cluster", folder / "cluster.json", "--zero", zero, "--pp", 1]
                foreseen = eaves_json("estimate", folder / model, *flags)["layouts"][0]["step_us"] / 1e6
                measured = statistics.median(step["seconds"] for step in found[way])
                errors.append(foreseen / measured - 1)
                print_row(model, way.upper(), f"{foreseen:.2f} s", f"{measured:.2f} s", f"{errors[-1]:+.0%}")
    return 0 if max(map(abs, errors)) <= WITHIN else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UnavailableError as error:
        print(f"skipped: {error}", file=sys.stderr)
        sys.exit(SKIPPED)
