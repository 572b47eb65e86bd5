"""Times the search over layouts, as whole processes that write their JSON. Exits with 1 if a target is missed.

    .venv/bin/python bench/estimate.py [DENSE_GRAPH.json]

The graph is that of a DenseNet block, in which every layer reads all the earlier ones: the solver's hardest case.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from harness import EAVES, print_heading, print_row, timed

ROUNDS = 3
MOST_BYTES = 2e9
TARGET_SECONDS = {
    "plan llama3-8b --nodes 4": 1,
    "plan deepseek-v3 --nodes 256 --batch 15360 --seq 4096": 10,
    "plan llama3-405b --nodes 2048 --batch 2048 --seq 8192": 10,
    f"estimate llama3-70b --nodes {','.join(map(str, range(1, 33)))} --batch 5760 --seq 4096": 5,
}


def main() -> int:
    targets = TARGET_SECONDS | {f"plan {graph} --nodes 4": 10 for graph in sys.argv[1:]}
    print_heading(["Command", "Time", "Resident", "Target"])
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for command, target in targets.items():
            samples = [timed(EAVES, *command.split(), "--json", Path(folder, "out.json"))[0] for _ in range(ROUNDS)]
            seconds = statistics.median(sample.seconds for sample in samples)
            resident = max(sample.peak_bytes for sample in samples)
            met = seconds <= target and resident <= MOST_BYTES
            missed |= not met
            verdict = f"{target} s{'' if met else ': MISSED'}"
            print_row(f"`{command}`", f"{seconds:.2f} s", f"{resident / 1e6:.0f} MB", verdict)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
