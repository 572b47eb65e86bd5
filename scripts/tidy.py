"""Runs clang-tidy on the given C++ files, skipping those that have passed before. Started by scripts/lint.

The sources of a folder are checked as one unit, as they are built, and each is also parsed alone to catch a missing
include. A pass is remembered under a hash of the tool's version, its configuration, the compiler's flags and the
content of every file that the unit includes. The checkout's own path is left out, so all clones share the results.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = ["clang-tidy-19", "--quiet"]
KEEP_SECONDS = 60 * 24 * 3600


@dataclass(frozen=True)
class Unit:
    source: Path
    command: str
    inputs: frozenset[Path]

    @property
    def members(self) -> list[Path]:
        return members_of(self.source)


@functools.cache
def resolved(path: str) -> Path:
    return Path(path).resolve()


def members_of(source: Path) -> list[Path]:
    """The files that CMake joined into `source`, or that file itself."""
    if source.parent.name != "Unity":
        return [source]
    return [resolved(path) for path in re.findall(r'#include "(.*)"', source.read_text())]


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b".")).hexdigest()


def scan(build: Path, files: set[Path], jobs: int) -> list[Unit]:
    """The units that might hold `files`, each with what it includes. Generated and downloaded sources are left out."""
    with_headers = any(file.suffix == ".h" for file in files)
    entries = {
        resolved(entry["file"]): entry
        for entry in json.loads((build / "compile_commands.json").read_text())
        for member in members_of(resolved(entry["file"]))
        if member in files or (with_headers and build not in member.parents)
    }
    with tempfile.NamedTemporaryFile("w", suffix=".json") as database:
        json.dump(list(entries.values()), database)
        database.flush()
        command = ["clang-scan-deps-19", "-format=experimental-full", "-j", str(jobs), "-compilation-database"]
        done = subprocess.run([*command, database.name], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit("cannot follow the includes of every source")
    units = []
    for scanned in json.loads(done.stdout)["translation-units"]:
        job = scanned["commands"][0]
        source = resolved(job["input-file"])
        units.append(Unit(source, entries[source]["command"], frozenset(map(resolved, job["file-deps"]))))
    return units


def choose(units: list[Unit], files: set[Path]) -> tuple[list[Unit], list[Path]]:
    """The units that cover `files`, and the files that no unit covers. A header is checked inside its includers."""
    chosen = [unit for unit in units if files.intersection(unit.members)]
    uncovered = []
    for file in sorted(files):
        if any(file in unit.inputs for unit in chosen):
            continue
        if includers := [unit for unit in units if file in unit.inputs]:
            chosen.append(
                min(includers, key=lambda unit: (file.stem not in {each.stem for each in unit.members}, unit.source))
            )
        else:
            uncovered.append(file)
    return chosen, uncovered


def fingerprint(unit: Unit, version: str) -> str:
    folders = {folder for path in unit.inputs if ROOT in path.parents for folder in path.parents}
    settings = {path for folder in folders if folder.is_relative_to(ROOT) for path in folder.glob(".clang-tidy")}
    contents = [f"{path} {digest(path)}" for path in unit.inputs | settings]
    command = " ".join([*TIDY, *shlex.split(unit.command)])
    lines = sorted(line.replace(str(ROOT), ".") for line in [version, command, *contents])
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def unchanged(unit: Unit) -> bool:
    """False if a file was edited while clang-tidy ran, so that the pass would be credited to other content."""
    return all(digest(path) == digest.__wrapped__(path) for path in unit.inputs if ROOT in path.parents)


def commands_for(unit: Unit, build: Path) -> dict[str, list[str]]:
    """By the name of what each checks."""
    name = unit.source if unit.members == [unit.source] else unit.members[0].parent
    commands = {str(name.relative_to(ROOT)): [*TIDY, "-p", str(build), str(unit.source)]}
    words = shlex.split(unit.command)
    for member in unit.members if len(unit.members) > 1 else []:
        parse = [*words[: words.index("-o")], "-fsyntax-only", "-w", str(member)]
        commands[f"{member.relative_to(ROOT)}, taken alone,"] = parse
    return commands


def check(unit: Unit, build: Path, stamp: Path) -> bool:
    passed = True
    for name, command in commands_for(unit, build).items():
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            print(f"{done.stdout or done.stderr}{name} failed", flush=True)
            passed = False
    if passed and unchanged(unit):
        stamp.touch()
    return passed


def forget_old(cache: Path) -> None:
    for stamp in cache.iterdir():
        if stamp.stat().st_mtime < time.time() - KEEP_SECONDS:
            stamp.unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=resolved, required=True, help="the folder of compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("files", type=resolved, nargs="+")
    options = parser.parse_args()
    jobs = len(os.sched_getaffinity(0))
    files = set(options.files)

    units, uncovered = choose(scan(options.build, files, jobs), files)
    for file in uncovered:
        print(f"{file.relative_to(ROOT)}: no target compiles or includes this file")

    # The rest of the version text names this machine's CPU.
    banner = subprocess.check_output([TIDY[0], "--version"], text=True)
    version = next(line for line in banner.splitlines() if "version" in line)
    options.cache.mkdir(parents=True, exist_ok=True)
    pending = []
    for unit in units:
        stamp = options.cache / fingerprint(unit, version)
        if stamp.exists():
            stamp.touch()
        else:
            pending.append((unit, stamp))
    print(f"{len(pending)} to check, {len(units) - len(pending)} unchanged", flush=True)

    # The heaviest go first, so that no core is left with a long one at the end.
    pending.sort(key=lambda job: -len(job[0].members))
    with ThreadPoolExecutor(jobs) as pool:
        passed = list(pool.map(lambda job: check(job[0], options.build, job[1]), pending))
    forget_old(options.cache)
    return 0 if all(passed) and not uncovered else 1


if __name__ == "__main__":
    sys.exit(main())
