"""A layout's memory against PyTorch's own count of it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

RANKS = 64
DENSE = {
    "model_type": "llama",
    "num_hidden_layers": 8,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
    "vocab_size": 128256,
}
SPARSE = DENSE | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2, "vocab_size": 32000}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "micro_batch", "seq", "recompute"),
    [(DENSE, 2, 4096, "none"), (DENSE, 1, 1024, "full"), (SPARSE, 4, 4096, "none"), (SPARSE, 1, 2048, "full")],
)
def test_the_peak_under_fsdp_is_the_trackers(eaves, tmp_path, sizes, micro_batch, seq, recompute):
    pytest.importorskip("torch")
    config = tmp_path / "config.json"
    config.write_text(json.dumps(sizes))
    tracker = [sys.executable, Path(__file__).with_name("fsdp_peak.py"), config, RANKS, micro_batch, seq, recompute]
    real = json.loads(subprocess.run(list(map(str, tracker)), check=True, stdout=subprocess.PIPE).stdout)["Total"]
    flags = f"--nodes 8 --dp {RANKS} --ep 1 --zero 3 --micro-batch {micro_batch} --batch {RANKS * micro_batch}"
    flags += f" --seq {seq} --recompute {recompute} --framework torchtitan --routing balanced"
    (layout,) = eaves.json("estimate", config, *flags.split())["layouts"]
    assert layout["tensor_bytes"] == pytest.approx(real, rel=0.05)
