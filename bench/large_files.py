"""Times large exports of Nsight Systems and large memory snapshots beside their peers, at two sizes.

    .venv/bin/python bench/large_files.py [--megabytes 500] [--nsys-ai PATH] EXPORT SNAPSHOT

Each input is a real file, which is repeated to the size. Python unpickles only the copy that this script wrote, but it
does load SNAPSHOT, so give one that you trust.
"""

import argparse
import gzip
import pickle
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import EAVES, print_heading, print_row, timed

EVENT_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND (name LIKE 'CUPTI%' OR name = 'NVTX_EVENTS')"
UNPICKLE = "import gc, os, pickle, sys; gc.disable(); kept = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"


def content_of(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def grow_export(seed: Path, path: Path, size: int) -> None:
    """Later copies of all its events."""
    path.write_bytes(content_of(seed))
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
    tables = [name for (name,) in database.execute(EVENT_TABLES)]
    columns = {table: [column[1] for column in database.execute(f"PRAGMA table_info({table})")] for table in tables}

    def over_all(function: Callable[..., int], column: str) -> int:
        having = [table for table in tables if column in columns[table]]
        found = (database.execute(f"SELECT {function.__name__}([{column}]) FROM {t}").fetchone()[0] for t in having)
        return function(value for value in found if value is not None)

    span = over_all(max, "end") - over_all(min, "start")
    shifts = {"start": span, "end": span, "timestamp": span, "correlationId": over_all(max, "correlationId") + 1}
    rows = {table: database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables}
    copy = 0
    while path.stat().st_size < size:
        copy += 1
        for table, names in columns.items():
            values = ", ".join(f"[{name}] + {copy * shifts[name]}" if name in shifts else f"[{name}]" for name in names)
            database.execute(f"INSERT INTO {table} SELECT {values} FROM {table} ORDER BY rowid LIMIT {rows[table]}")
    database.close()


def grow_snapshot(seed: Path, path: Path, size: int) -> None:
    """Each copy of an entry has a stack of its own, and the stacks share their frames, as PyTorch's do."""
    content = content_of(seed)
    snapshot = pickle.loads(content)
    history = snapshot["device_traces"][0]
    copies = range(size // len(content) + 1)
    snapshot["device_traces"][0] = [each | {"frames": list(each["frames"])} for _ in copies for each in history]
    with path.open("wb") as file:
        pickle.dump(snapshot, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("export", type=Path)
    parser.add_argument("snapshot", type=Path)
    parser.add_argument(
        "--megabytes", type=int, default=500, help="of the larger snapshot; the export has twice as many"
    )
    parser.add_argument("--nsys-ai", type=Path, help="the peer's program")
    parser.add_argument("--grow", nargs=2, type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.grow:  # In a process of its own, since a child's peak memory starts from its parent's.
        grow_export(options.export, options.grow[0], 2 * options.megabytes * 10**6)
        grow_snapshot(options.snapshot, options.grow[1], options.megabytes * 10**6)
        return
    print_heading(["File", "Size", "eaves", "Peak memory, of the size", "Peer", "Ratio"])
    for megabytes in (options.megabytes // 5, options.megabytes):
        with TemporaryDirectory() as folder:
            export, snapshot = Path(folder) / "large.sqlite", Path(folder) / "large.pickle"
            grow = [__file__, options.export, options.snapshot, "--megabytes", megabytes, "--grow", export, snapshot]
            subprocess.run([sys.executable, *map(str, grow)], check=True)
            for path, command, peer in (
                (export, "analyze", options.nsys_ai and [options.nsys_ai, "summary", export]),
                (snapshot, "memory", [sys.executable, "-c", UNPICKLE, snapshot]),
            ):
                size, (own, _) = path.stat().st_size, timed(EAVES, command, path)
                cells = [path.suffix, f"{size / 1e6:.0f} MB", f"{own.seconds:.2f} s", f"{own.peak_bytes / size:.0%}"]
                seconds = timed(*peer)[0].seconds if peer else None
                print_row(*cells, *([f"{seconds:.2f} s", f"{seconds / own.seconds:.1f}"] if seconds else ["", ""]))


if __name__ == "__main__":
    main()
