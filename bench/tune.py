"""Times what `eaves tune` finds against the default and against tuning by hand, by each script's own clock.

    .venv/bin/python bench/tune.py
    .venv/bin/python bench/tune.py mobilenet_v2=240 alexnet=60 --rounds 5

Each case is tuned within its budget. Then the default, the printed command and, for MobileNetV2, the script tuned by
hand run in turn, in rotating order. A ratio is the median, and the range, of the rounds' ratios to the default.
"""

import argparse
import re
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import CACHE, EAVES, ROOT, eaves_json, print_heading, print_row

TENSORFLOW_PYTHON = CACHE / "tensorflow-venv/bin/python"
KEEP_HEAP = "MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=1099511627776"
# Some examples print no times, so this runs one with a clock on its optimizer, and ends it after so many steps.
CLOCKED = """
import os, runpy, statistics, sys, time
from torch.optim.optimizer import register_optimizer_step_post_hook
ends, steps = [], int(sys.argv[1])
def tick(*_):
    ends.append(time.perf_counter())
    if len(ends) == steps:
        print(f"median step: {1000 * statistics.median(b - a for a, b in zip(ends[2:], ends[3:])):.2f} ms")
        sys.exit()
register_optimizer_step_post_hook(tick)
del sys.argv[:2]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@dataclass(frozen=True)
class Case:
    title: str
    budget: int
    job: tuple[str, ...]
    flags: tuple[str, ...] = ()
    by_hand: bool = False
    python: str = sys.executable


def vision(model: str, steps: int) -> tuple[str, ...]:
    return str(ROOT / "examples/vision.py"), model, "--steps", str(steps)


def clocked(example: str, steps: int, *flags: str) -> tuple[str, ...]:
    return "clocked.py", str(steps), str(ROOT / "examples" / example), *flags


LANGUAGE = (str(ROOT / "bench/tune_language.py"),)
CASES = {
    "mobilenet_v2": Case("MobileNetV2", 240, vision("mobilenet_v2", 24), by_hand=True),
    "resnet18": Case("ResNet-18", 80, vision("resnet18", 16)),
    "alexnet": Case("AlexNet", 80, vision("alexnet", 16)),
    "transformer": Case("Transformer", 60, clocked("transformer.py", 25, "--steps", "25")),
    "llama": Case("Llama, width 768", 240, LANGUAGE),
    "lora": Case("The same with LoRA", 240, (*LANGUAGE, "--lora")),
    "llama-all": Case("Llama, all allowed", 600, LANGUAGE, ("--allow", "bf16,compile")),
    "lora-all": Case("LoRA, all allowed", 600, (*LANGUAGE, "--lora"), ("--allow", "bf16,compile")),
    "lightning": Case("Lightning CNN", 240, clocked("lightning_cnn.py", 100)),
    "trainer": Case("distilgpt2 under Trainer", 480, clocked("trainer_gpt2.py", 30)),
    "keras": Case("Keras CNN", 90, (str(ROOT / "examples/keras_cnn.py"),), python=str(TENSORFLOW_PYTHON)),
    "bf16": Case("MobileNetV2, `--allow bf16`", 150, vision("mobilenet_v2", 24), ("--allow", "bf16")),
    "compile": Case("MobileNetV2, all allowed", 900, vision("mobilenet_v2", 24), ("--allow", "bf16,compile")),
}
# Compiling takes minutes, so those cases run only when they are named.
USUAL_CASES = [name for name, case in CASES.items() if "bf16,compile" not in case.flags]


def step_ms(command: str, folder: str) -> float:
    output = subprocess.run(command, shell=True, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout
    return float(re.findall(r"median step: ([\d.]+) ms", output)[-1])


def ratio(default: list[float], other: list[float]) -> str:
    ratios = [before / after for before, after in zip(default, other, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def measure(case: Case, budget: str, rounds: int, eaves: Path, folder: str) -> list[str]:
    job = [case.python, *case.job]
    result = eaves_json("tune", "--budget", budget, *case.flags, "--", *job, program=eaves, cwd=folder)
    commands = {"default": shlex.join(job), "tuned": result["command"]}
    if case.by_hand:
        commands["hand"] = f"{KEEP_HEAP} {shlex.join(job)} --by-hand"
    names = list(commands)
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            times[name].append(step_ms(commands[name], folder))
    low, high = result["interval"]
    return [
        case.title,
        f"{budget} s",
        ", ".join(result["winner"]) or "nothing beat the default",
        f"{result['speedup']:.2f} ({low:.2f} to {high:.2f})",
        f"{statistics.median(times['default']):.0f} ms",
        f"{statistics.median(times['tuned']):.0f} ms",
        ratio(times["default"], times["tuned"]),
        ratio(times["default"], times["hand"]) if case.by_hand else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE[=SECONDS]", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3, help="runs of each command (%(default)s)")
    parser.add_argument("--eaves", type=Path, default=EAVES, help="the program")
    arguments = parser.parse_args()
    chosen = [text.partition("=")[::2] for text in arguments.cases or USUAL_CASES]
    if unknown := [name for name, _ in chosen if name not in CASES]:
        parser.error(f"there is no case called {unknown[0]}")
    if "keras" in dict(chosen) and not TENSORFLOW_PYTHON.exists():
        parser.error(f"the keras case needs {TENSORFLOW_PYTHON}, which `scripts/test --full` installs")
    if arguments.rounds < 1:
        parser.error("--rounds takes 1 or more")

    print_heading(
        [
            "Job",
            "Budget",
            "Settings",
            "Reported (95% interval)",
            "Default",
            "Tuned",
            "Measured (range)",
            "By hand (range)",
        ]
    )
    with TemporaryDirectory() as folder:
        Path(folder, "clocked.py").write_text(CLOCKED)
        for name, budget in chosen:
            case = CASES[name]
            row = measure(case, budget or str(case.budget), arguments.rounds, arguments.eaves.resolve(), folder)
            print_row(*row)


if __name__ == "__main__":
    main()
