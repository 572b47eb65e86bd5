"""Published training runs, and the estimator holding them ready to be priced."""

import csv
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

Row = dict[str, str]
Vector = npt.NDArray[np.float64]

SIZES = {
    "gpt2": {"n_layer": "layers", "n_embd": "hidden", "n_head": "heads", "n_inner": "ffn", "n_positions": "seq"},
    "llama": {
        "num_hidden_layers": "layers",
        "hidden_size": "hidden",
        "num_attention_heads": "heads",
        "num_key_value_heads": "kv_heads",
        "intermediate_size": "ffn",
    },
}


def _with_sizes(row: Row) -> Row:
    """A row that spells out its model and its cluster."""
    sizes = {name: int(row[column]) for name, column in (SIZES[row["family"]] | {"vocab_size": "vocab"}).items()}
    config = {"model_type": row["family"], "tie_word_embeddings": row["tied"] == "1", **sizes}
    network = {"nic_bandwidth": f"{float(row['inter'].removesuffix('GB/s')) / 8}GB/s", "nics": 8}
    cluster = {"preset": row["cluster"], "gpu": row["gpu"], "nodes": int(row["nodes"]), "network": network}
    return row | {
        "model": f"{row['layers']} x {row['hidden']}",
        "config": json.dumps(config),
        "cluster": json.dumps(cluster),
        "sequence_parallel": "on" if row["sequence_parallel"] == "1" else "off",
    }


def _with_files(row: Row, folder: Path) -> Row:
    """A row that names a config in models/, and a preset or a file in clusters/."""
    file = folder / "clusters" / f"{row['cluster']}.json"
    cluster = json.loads(file.read_text()) if file.exists() else {"preset": row["cluster"]}
    per_node = min(int(row["gpus"]), 4 if row["cluster"] == "gb200-nvl72" else 8)
    cluster |= {"nodes": int(row["gpus"]) // per_node, "per_node": per_node}
    config = (folder / "models" / f"{row['model']}.json").read_text()
    return row | {"gpu": row["cluster"], "config": config, "cluster": json.dumps(cluster)}


def read_runs(table: Path) -> list[Row]:
    with table.open(encoding="utf-8-sig") as lines:
        return [
            _with_sizes(row) if "family" in row else _with_files(row, table.parent) for row in csv.DictReader(lines)
        ]


def column(rows: list[Row], name: str) -> Vector:
    return np.array([float(row.get(name) or "nan") for row in rows])


@dataclass
class Predicted:
    seconds: Vector
    gib: Vector
    fits: npt.NDArray[np.bool_]


class Estimator:
    """Talks to bench/estimate_runs.cpp."""

    def __init__(self, process: subprocess.Popen[str], rows: list[Row]) -> None:
        self.process = process
        self.allocated = np.array([row.get("memory_kind", "").startswith("allocated") for row in rows])
        for row in rows:
            self.ask("run", json.dumps(row))
        words = self.ask("constants")
        self.names, self.built_in = words[::2], np.array(words[1::2], dtype=float)

    def ask(self, *words: object) -> list[str]:
        assert self.process.stdin
        assert self.process.stdout
        print(*words, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise SystemExit(f"the estimator stopped at: {words}")
        return answer.split()

    def price(self, constants: Vector, choose: bool = False) -> Predicted:
        """With `choose`, flags that a run leaves out are searched again."""
        figures = np.array(self.ask("choose" if choose else "price", *constants), dtype=float).reshape(-1, 4).T
        return Predicted(figures[0], np.where(self.allocated, figures[2], figures[1]) / 2**30, figures[3] == 1)
