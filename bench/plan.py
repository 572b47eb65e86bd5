"""Times `eaves plan --one-pass` against its targets, against depth, and against the same problem in HiGHS.

    .venv/bin/python bench/plan.py

eaves is timed as a whole process that also finds the four baselines and writes its JSON; the median counts. HiGHS is
timed on the plan's own problems alone. Exits with 1 if a target is missed.
"""

import argparse
import json
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import plan_ilp
from harness import EAVES, print_heading, timed

LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
# Arguments, and the most seconds and gap.
TARGETS = [
    ("llama3-8b --cluster dgx-h100 --nodes 4", 1, 1e-3),
    ("llama3-8b --cluster dgx-a100 --gpu a100-sxm-40gb --nodes 4 --seq 4096", 1, 1e-3),
    ("llama3-70b --cluster dgx-h100 --nodes 64", 10, 1e-2),
]
MOST_BYTES = 2e9


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    result: Any


def run(arguments: list[str], folder: Path, rounds: int) -> Run:
    samples = [timed(EAVES, "plan", "--one-pass", *arguments, "-o", folder / "plan.json")[0] for _ in range(rounds)]
    return Run(
        statistics.median(sample.seconds for sample in samples),
        max(sample.peak_bytes for sample in samples),
        json.loads((folder / "plan.json").read_text()),
    )


def llama_of_depth(layers: int, folder: Path) -> str:
    (folder / "config.json").write_text(json.dumps(LLAMA_8B | {"num_hidden_layers": layers}))
    return str(folder / "config.json")


def check_targets(folder: Path, rounds: int) -> bool:
    print_heading(["Arguments", "Memory limit binds", "Time", "Resident", "Gap", "Target"])
    all_met = True
    for arguments, seconds, gap in TARGETS:
        done = run(arguments.split(), folder, rounds)
        result = done.result
        met = done.seconds <= seconds and result["gap"] <= gap and done.peak_bytes <= MOST_BYTES
        all_met &= met
        binds = "yes" if result["peak_bytes"] > 0.99 * result["memory_limit_bytes"] else "no"
        print(
            f"| `{arguments}` | {binds} | {done.seconds:.2f} s | {done.peak_bytes / 1e6:.0f} MB "
            f"| {100 * result['gap']:.2g}% | {seconds} s, {gap:.1%}{'' if met else ': MISSED'} |"
        )
    return all_met


def check_depth(folder: Path, rounds: int) -> bool:
    times = {
        layers: run([llama_of_depth(layers, folder), "--nodes", "4", "--memory", "1TB"], folder, rounds).seconds
        for layers in (32, 128, 512)
    }
    print("\nDepth: " + ", ".join(f"{layers} layers {seconds:.2f} s" for layers, seconds in times.items()))
    return times[512] <= 1.2 * 4 * times[128]


def race_highs(folder: Path, rounds: int, patience: float) -> None:
    arguments = [llama_of_depth(2, folder), "--nodes", "2", "--per-node", "2", "--memory", "9.2GiB"]
    ours = run(arguments, folder, rounds)
    run([*arguments, "--problems", str(folder / "problems.json")], folder, 1)
    document = plan_ilp.read(folder / "problems.json")
    start = time.perf_counter()
    cost, finished = plan_ilp.solve(document, document["problems"][0], patience)
    seconds = time.perf_counter() - start
    print(
        f"Two Llama layers on 2 x 2 devices: eaves {document['cost'] * 1e6:.1f} us in {ours.seconds:.3f} s, "
        f"HiGHS {cost * 1e6:.1f} us in {seconds:.1f} s{'' if finished else ' (stopped)'}: "
        f"{seconds / ours.seconds:.0f} times"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--patience", type=float, default=60, help="seconds for HiGHS")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        met = check_targets(Path(name), options.rounds) & check_depth(Path(name), options.rounds)
        race_highs(Path(name), options.rounds, options.patience)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
