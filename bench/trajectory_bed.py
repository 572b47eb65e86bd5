"""Sweeps the example transformer over the two-node bed, and remakes docs/images/nodes.svg.

    sudo .venv/bin/python bench/trajectory_bed.py

Each node has one rank, on a core of its own.
"""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bed import Loop
from bed_network import ADDRESSES, ENVIRONMENT, Bed, two_nodes
from harness import EAVES, ROOT
from trajectory_plot import save_chart

from tune import KEEP_HEAP


def write_launcher(bed: Bed, path: Path) -> None:
    lines = ['nodes=$1; shift; jobs=""']
    for node, cpu in zip(range(2), sorted(os.sched_getaffinity(0)), strict=False):
        start = shlex.join([*bed.inside(node), "taskset", "-c", str(cpu), "env", f"PET_NODE_RANK={node}"])
        lines.append(f'if [ "$nodes" -gt {node} ]; then {start} "$@" & jobs="$jobs $!"; fi')
    path.write_text("\n".join([*lines, "for job in $jobs; do wait $job || exit; done\n"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rate", type=float, default=1000, help="the link's Mb/s (%(default)s)")
    parser.add_argument("--keep", type=Path, help="a folder for the sweep")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, two_nodes(options.rate * 1e6) as bed:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        Loop(bed, EAVES, folder).measure()
        write_launcher(bed, folder / "launch.sh")
        flags = ["--nodes", "1,2", "--launcher", f"sh {shlex.quote(str(folder / 'launch.sh'))} {{nodes}}"]
        flags += ["--forecast", "4,8,16", "--cluster", str(folder / "cluster.json"), "-o", str(folder / "sweep")]
        # A heap that grows and shrinks would add page faults to some steps and not to others.
        job = [
            "env",
            *KEEP_HEAP.split(),
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nnodes",
            "{nodes}",
            "--master-addr",
            ADDRESSES[0],
        ]
        job += ["examples/transformer.py", "--device", "cpu"]
        subprocess.run([EAVES, "sweep", *flags, "--", *job], cwd=ROOT, env=ENVIRONMENT, check=True)
        save_chart(folder / "sweep/report.html", ROOT / "docs/images/nodes.svg", 0)


if __name__ == "__main__":
    main()
