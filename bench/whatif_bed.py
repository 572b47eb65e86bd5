#!/usr/bin/env python3
"""Foresees half and twice the link's rate on the two-node bed, from one recording, and then runs both.

    sudo .venv/bin/python bench/whatif_bed.py

It exits with 1 if a prediction is off by more than 15%, and with 77 if it cannot make the bed.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bed import OPTIMIZERS, SKIPPED, script
from bed_network import UnavailableError, two_nodes
from harness import EAVES, eaves_json, print_heading, print_row

WITHIN = 0.15


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=OPTIMIZERS, default="transformer")
    parser.add_argument("--way", choices=["ddp", "fsdp"], default="ddp")
    parser.add_argument("--rate", type=float, default=400, help="of the recording, in Mbit/s")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--keep", type=Path, help="record into this folder")
    options = parser.parse_args()
    job = [*script(options.model), options.way, "--steps"]
    errors = []
    with TemporaryDirectory() as scratch:
        folder = options.keep or scratch
        with two_nodes(options.rate * 1e6) as bed:
            bed.torchrun([*job, 100, "--plain"], before=[EAVES, "profile", "-o", folder, "--"])
        print_heading(["Link", "Recorded step", "Foreseen", "Range", "Measured", "Error"])
        for factor in (0.5, 2):
            result = eaves_json("whatif", folder, "--faster", f"communication={factor}")
            recorded, step, low, high = (
                result[f"{key}_us"] / 1e6 for key in ("recorded", "step", "step_low", "step_high")
            )
            with two_nodes(factor * options.rate * 1e6) as bed:
                steps = json.loads(bed.torchrun([*job, options.steps]))[options.way]
            measured = statistics.median(each["seconds"] for each in steps)
            errors.append(step / measured - 1)
            times = [f"{recorded:.2f} s", f"{step:.2f} s", f"{low:.2f} to {high:.2f}", f"{measured:.2f} s"]
            print_row(f"{factor * options.rate:.0f} Mbit/s", *times, f"{errors[-1]:+.0%}")
    return 0 if max(map(abs, errors)) <= WITHIN else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UnavailableError as error:
        print(f"skipped: {error}", file=sys.stderr)
        sys.exit(SKIPPED)
