#!/usr/bin/env python3
"""Holds the gains that findings promise to what their fixes really give.

Each job of fixes_jobs.py is recorded with `eaves profile`. Its fix is then applied, and both versions are timed by the
script's own clock. Prints a Markdown table, and exits with 1 if a target is missed. Run it with the project's Python.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import ROOT, eaves_json, print_heading, print_row

SCRIPT = ROOT / "bench/fixes_jobs.py"
LEAST_SHARE_IN_RANGE = 0.8
MOST_MEDIAN_ERROR = 0.25


@dataclass(frozen=True)
class Pair:
    job: str
    title: str
    kind: str  # Of the finding whose advice the fix follows.
    what: str = ""  # How its what-if begins, where several findings may have that kind.
    ranks: int = 1
    steps: int = 1
    turns: int = 7


PAIRS = [
    Pair("slow_storage", "A loader that waits for storage: 4 workers", "input_pipeline", steps=8, turns=2),
    Pair("slow_tokenizer", "A loader that tokenizes in Python: 4 workers", "input_pipeline", steps=8, turns=2),
    Pair("slow_line", "A planted slow line: deleted", "launch_bound", "source:"),
    Pair("logging_line", "A line that logs weight statistics: deleted", "side_work"),
    Pair("compiled_logging_line", "The same line in a compiled GPT: deleted", "side_work"),
    Pair("lora_checkpointing", "LoRA on a Llama: checkpointing off", "recomputation"),
    Pair("plain_attention", "Attention written out: scaled_dot_product_attention", "unfused_attention"),
    Pair("plain_adam", "AdamW: fused", "unfused_optimizer"),
    Pair("tiny_layers", "36 tiny layers: torch.compile", "launch_bound", "dispatch", steps=40),
    Pair("graph_breaks", "A compiled GPT with a graph break: removed", "graph_break", steps=40),
    Pair("recompiling", "A GPT that recompiles for each length: padded", "recompilation", turns=3),
    Pair("full_precision", "An fp32 GPT: bf16 autocast", "precision"),
    Pair("buffers", "DDP with 200 buffers: no broadcast", "buffer_broadcast", ranks=2, turns=15),
    Pair("late_rank", "DDP with one slow loader: as fast as the other", "straggler", ranks=2, turns=15),
]


def command_of(pair: Pair) -> list[str]:
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", str(pair.ranks)]
    return [sys.executable, *(launcher if pair.ranks > 1 else []), str(SCRIPT), pair.job]


def promise(pair: Pair, folder: Path) -> Any:
    profile = eaves_json("profile", "-o", folder / pair.job, "--", *command_of(pair))
    for finding in profile["findings"]:
        if finding["kind"] == pair.kind and finding["whatif"] and finding["whatif"][1].startswith(pair.what):
            return finding
    return None


def measure(pair: Pair) -> tuple[float, float]:
    """The step before the fix, and the gain, in microseconds."""
    command = [*command_of(pair), "--compare", "--steps", str(pair.steps), "--turns", str(pair.turns)]
    times = json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
    return times["step"] * 1e6, times["gain"] * 1e6


def milliseconds(microseconds: float) -> str:
    return f"{microseconds / 1000:.{2 if microseconds < 1e4 else 0}f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"default: all of {', '.join(pair.job for pair in PAIRS)}")
    parser.add_argument("--keep", type=Path, help="record into this folder")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    has_bf16 = any(flag in Path("/proc/cpuinfo").read_text() for flag in ("avx512_bf16", "amx_bf16"))
    errors, in_range = [], []
    print_heading(["Job and fix", "Step, ms", "Promised gain", "Range", "Real gain", "In range", "Error"])
    with tempfile.TemporaryDirectory() as scratch:
        for pair in PAIRS:
            if options.jobs and pair.job not in options.jobs:
                continue
            if pair.kind == "precision" and not has_bf16:
                print_row(pair.title, "not run: this CPU has no bf16", *[""] * 5)
                continue
            finding = promise(pair, options.keep or Path(scratch))
            before, gain = measure(pair)
            if finding is None:
                in_range.append(False)
                errors.append(1.0)
                print_row(pair.title, milliseconds(before), "not found", "", milliseconds(gain), "no", "")
                continue
            promised, low, high = (finding[key] for key in ("recoverable_us", "gain_low_us", "gain_high_us"))
            in_range.append(low <= gain <= high)
            errors.append(abs(gain / promised - 1))
            figures = [milliseconds(before), milliseconds(promised), f"{milliseconds(low)} to {milliseconds(high)}"]
            print_row(pair.title, *figures, milliseconds(gain), "yes" if in_range[-1] else "no", f"{errors[-1]:.0%}")
    median = statistics.median(errors)
    print(f"\n{sum(in_range)} of {len(in_range)} gains lie in their range; the median error is {median:.0%}.")
    return 0 if statistics.mean(in_range) >= LEAST_SHARE_IN_RANGE and median <= MOST_MEDIAN_ERROR else 1


if __name__ == "__main__":
    sys.exit(main())
