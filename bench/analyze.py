#!/usr/bin/env python3
"""Measures `eaves analyze` beside Holistic Trace Analysis and Python's json.load, and holds it to its targets.

Prints a Markdown table. Exits with 1 if a target is missed or a result is wrong. The inputs of all cases take about
13 GB of disk.
"""

import argparse
import json
import multiprocessing
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from analyze_inputs import Input, Inputs
from harness import CACHE, ROOT, Sample, print_heading, print_row, timed

BENCH = ROOT / "bench"
DEFAULT_SOURCE = ROOT.parent / "shared/traces/a100-train-graphs-triton/trace.json.gz"

CASES = ["100mb", "1gb", "gzip", "5gb", "ranks"]
# With how much faster eaves must be. Its whole analysis, which includes the critical path, stands against each.
PEERS = {
    "hta": ("Holistic Trace Analysis", 60),
    "hta-path": ("Holistic Trace Analysis, critical path", 100),
    "json.load": ("`json.load`", 5),
}
MAX_SLOWDOWN_AT_1GB = 12
MAX_MEMORY_SHARE_AT_1GB = 0.15
MAX_BYTES_FOR_RANKS = 1e9
RANKS = 256


@dataclass
class Series:
    tool: str
    label: str
    input: Input
    run: Callable[[], Sample]
    samples: list[Sample]

    def seconds(self) -> float:
        return statistics.median(sample.seconds for sample in self.samples)

    def peak_bytes(self) -> int:
        return max(sample.peak_bytes for sample in self.samples)


@dataclass(frozen=True)
class Verdict:
    name: str
    measured: str
    target: str
    met: bool


def run_eaves(timer: Executor, program: Path, trace: Input) -> Sample:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result.json"
        sample, _ = timer.submit(timed, program, "analyze", trace.path, "--json", result).result()
        ranks = json.loads(result.read_bytes())["ranks"]
    if not len(ranks) == len({rank["rank"] for rank in ranks}) == trace.ranks:
        sys.exit(f"{trace.path}: the result does not hold {trace.ranks} distinct ranks")
    counts = {sum(gpu["kernel_count"] for gpu in rank["gpus"]) for rank in ranks}
    if counts != {trace.kernels_per_rank}:
        sys.exit(f"{trace.path}: eaves counts {sorted(counts)} kernels a rank; there are {trace.kernels_per_rank}")
    return sample


def run_peer(timer: Executor, python: Path, peer: str, trace: Input) -> Sample:
    sample, output = timer.submit(timed, python, BENCH / "analyze_peers.py", peer, trace.path).result()
    return replace(sample, seconds=float(output.splitlines()[-1]))


def peer_python() -> Path:
    environment = CACHE / "hta-venv"
    script = 'source "$0" && require_environment "$@"'
    subprocess.run(
        ["bash", "-c", script, ROOT / "scripts/setup.sh", environment, BENCH / "analyze_requirements.txt"], check=True
    )
    return environment / "bin/python"


def plan(options: argparse.Namespace, inputs: Inputs, timer: Executor) -> dict[str, Series]:
    cases: dict[str, tuple[str, Callable[[], Input]]] = {
        "100mb": ("plain", inputs.trace),
        "1gb": ("plain", partial(inputs.trace, 10)),
        "gzip": ("gzipped", partial(inputs.trace, suffix=".json.gz")),
        "5gb": ("plain", partial(inputs.trace, 50)),
        "ranks": (f"{RANKS} ranks", partial(inputs.ranks, RANKS)),
    }
    # The time at 1 GB is judged against the time at 100 MB.
    wanted = {*options.cases, *(["100mb"] if "1gb" in options.cases else [])}
    series = {}
    if "100mb" in options.cases and not options.no_peers:
        python, trace = peer_python(), inputs.trace()
        for peer, (name, _) in PEERS.items():
            series[peer] = Series(name, "plain", trace, partial(run_peer, timer, python, peer, trace), [])
    for case, (label, make) in cases.items():
        if case in wanted:
            trace = make()
            series[case] = Series("eaves", label, trace, partial(run_eaves, timer, options.eaves, trace), [])
    return series


def measure(series: dict[str, Series], rounds: int) -> None:
    """Tools take turns, so that a change in the machine's load falls on all. A first round warms the file cache."""
    # The biggest inputs could push the others out of that cache, so they run apart, and less often.
    big = [key for key in series if key in ("5gb", "ranks")]
    small = [key for key in series if key not in big]
    for keys, count in [(small, rounds), *(([key], 1) for key in big)]:
        for round_number in range(count + 1):
            for key in keys:
                sample = series[key].run()
                print(f"{key}: {sample.seconds:.3f} s{'' if round_number else ' (warm-up)'}", file=sys.stderr)
                if round_number:
                    series[key].samples.append(sample)


def judge(series: dict[str, Series]) -> list[Verdict]:
    verdicts = []
    for peer, (name, target) in PEERS.items():
        if peer in series:
            ratio = series[peer].seconds() / series["100mb"].seconds()
            verdicts.append(Verdict(f"Speed over {name}", f"{ratio:.1f}x", f"at least {target}x", ratio >= target))
    if big := series.get("1gb"):
        ratio = big.seconds() / series["100mb"].seconds()
        share = big.peak_bytes() / big.input.size_bytes()
        most_time, most_memory = MAX_SLOWDOWN_AT_1GB, MAX_MEMORY_SHARE_AT_1GB
        verdicts += [
            Verdict("Time at 1 GB over time at 100 MB", f"{ratio:.1f}x", f"at most {most_time}x", ratio <= most_time),
            Verdict(
                "Peak memory over the 1 GB file", f"{share:.1%}", f"at most {most_memory:.0%}", share <= most_memory
            ),
        ]
    if ranks := series.get("ranks"):
        peak = ranks.peak_bytes()
        verdicts.append(
            Verdict(f"Peak memory for {RANKS} ranks", f"{peak / 1e6:.0f} MB", "under 1 GB", peak < MAX_BYTES_FOR_RANKS)
        )
    return verdicts


def series_row(series: Series) -> list[str]:
    times = [sample.seconds for sample in series.samples]
    return [
        series.tool,
        f"{series.input.size_bytes() / 1e6:,.0f} MB, {series.label}",
        f"{series.seconds():.3f} s",
        f"{min(times):.3f} to {max(times):.3f} s over {len(times)} runs" if len(times) > 1 else "one run",
        f"{series.peak_bytes() / 1e6:,.0f} MB",
        f"{series.input.kernels_per_rank * series.input.ranks:,}" if series.tool == "eaves" else "",
    ]


def report(series: dict[str, Series], verdicts: list[Verdict]) -> None:
    model = re.search(r"model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text())
    print(f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} CPUs, files in the page cache.")
    print("eaves is timed as a whole process; the peers without the interpreter's start, imports and exit.\n")
    print_heading(["Tool", "Input", "Median", "Range", "Peak memory", "Kernels (all counted)"])
    for one in series.values():
        print_row(*series_row(one))
    if verdicts:
        print()
        print_heading(["Ratio", "Measured", "Target", "Result"])
    for verdict in verdicts:
        print_row(verdict.name, verdict.measured, verdict.target, "met" if verdict.met else "MISSED")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help="default: all")
    parser.add_argument("--source", type=Path, default=DEFAULT_SOURCE, help="a trace of a GPU job, of 10 to 100 MB")
    parser.add_argument("--scratch", type=Path, default=CACHE / "bench", help="for inputs; default: %(default)s")
    parser.add_argument("--eaves", type=Path, help="the program to measure; default: this checkout's, built if stale")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each tool; default: %(default)s")
    parser.add_argument("--no-peers", action="store_true", help="time eaves alone")
    options = parser.parse_args()
    if not options.source.is_file():
        parser.error(f"there is no trace at {options.source}; name one with --source")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> int:
    options = parse_options()
    try:
        if not options.eaves:
            subprocess.run([ROOT / "eaves", "--version"], stdout=sys.stderr, check=True)
            options.eaves = ROOT / "build/bin/eaves"
        # A small process of its own starts the tools, so that their peak memory is theirs.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as timer:
            series = plan(options, Inputs(options.source, options.scratch.resolve()), timer)
            measure(series, options.rounds)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"benchmark failed: {error}") from error
    verdicts = judge(series)
    report(series, verdicts)
    return 0 if all(verdict.met for verdict in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
