"""`eaves profile` on jobs that Inductor compiles for the CPU, against arithmetic and the same job run eagerly."""

import subprocess

import pytest
from profiling import PYTHON, profile

pytestmark = pytest.mark.slow

MODEL = """
import torch.nn.functional as F
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.up = nn.LayerNorm(64), nn.Linear(64, 192), nn.Linear(64, 64)
    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).view(4, 32, 3, 2, 32).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return F.gelu(self.up(x))  # up
model = nn.Sequential(nn.Conv1d(32, 32, 3, padding=1), Block(), Block())
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for block in model[1:] if os.environ.get("COMPILE") else ():
    block.compile()
for _ in range(8):
    model(torch.randn(4, 32, 64)).sum().backward()
    optimizer.step()
"""
# Each step has one more row.
POINTWISE = """
class Scale(nn.Linear):
    def forward(self, x):
        return (x * self.bias + 1).sin()
model = torch.compile(Scale(1, 48), dynamic=True)
with torch.no_grad():
    for rows in range(100, 110):
        model(torch.ones(rows, 48))
"""
FLEX = """
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
mask = create_block_mask(lambda b, h, q, k: (q >= k) & (q // 256 == k // 256), None, None, 512, 512, device="cpu")
class Attention(nn.Linear):
    def forward(self, q, k, v):
        return flex_attention(q, k, v, block_mask=mask)
model = torch.compile(Attention(1, 1))
with torch.no_grad():
    for _ in range(8):
        model(*torch.randn(3, 2, 3, 512, 16))
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path_factory.mktemp("inductor"))}


@pytest.fixture
def record(eaves, tmp_path, cache):
    def record(body, **env):
        result = profile(eaves, tmp_path, body, "--skip", "3", env=cache | env, timeout=900)
        assert "could not be described" not in result.stderr
        return eaves.json("analyze", tmp_path / "run")["ranks"][0]

    return record


def generated(rank):
    return [row for row in rank["operators"] if row["name"].startswith("cpp_fused")]


def test_blocks_that_share_their_code_keep_their_flops_modules_and_lines(record, tmp_path):
    def gelu_line():
        lines = (tmp_path / "job.py").read_text().splitlines()
        return f"job.py:{next(number for number, line in enumerate(lines, 1) if line.endswith('# up'))}"

    eager, compiled = record(MODEL), record(MODEL, COMPILE="1")
    assert compiled["matrix_flops"] == eager["matrix_flops"] > 0
    assert compiled["modelled_share"] > 0.95
    assert all(row["flops"] is not None and row["bytes"] > 0 for row in generated(compiled))
    modules = {row["name"]: row for row in compiled["modules"]}
    for name in ("1.qkv (Linear)", "1.up (Linear)", "2.qkv (Linear)", "2.up (Linear)"):
        assert modules[name]["parent"] == f"{name[0]} (Block)"
        assert modules[name]["calls"] == 3
        assert modules[name]["backward_cpu_us"] > 0

    # The graphs are now in the cache, and an edit that only moves lines does not change them.
    for rank, line in ((compiled, gelu_line()), (record("\n\n" + MODEL, COMPILE="1"), gelu_line())):
        assert [row["source"] for row in generated(rank) if "aten::gelu" in row["fused_operators"]][-1:] == [line]


def test_counts_follow_the_sizes_of_each_call_and_a_plain_run_stays_plain(record, tmp_path, cache):
    (kernel,) = generated(record(POINTWISE))
    elements = 48 * (103 + 104 + 105)
    assert kernel["fused_operators"] == ["aten::mul", "aten::add", "aten::sin"]
    assert (kernel["matrix_flops"], kernel["flops"], kernel["bytes"]) == (0, 3 * elements, 4 * (2 * elements + 3 * 48))

    env = cache | {"TORCH_LOGS": "output_code", "OMP_NUM_THREADS": "1", "PATH": "/usr/bin:/bin"}
    plain = subprocess.run([PYTHON, tmp_path / "job.py"], env=env, capture_output=True, text=True, check=True)
    assert "cpp_fused" in plain.stderr
    assert "eaves_range" not in plain.stderr


def test_flex_attention_counts_what_its_block_mask_lets_through(record):
    pairs = 2 * 256**2 // 2
    assert record(FLEX)["matrix_flops"] == 3 * (2 * 3) * pairs * 2 * (16 + 16)


def test_a_compiled_optimizer_is_in_the_optimizers_phase(record):
    rank = record("""
        model = net()
        optimizer = torch.optim.AdamW(model.parameters())
        update = torch.compile(lambda: optimizer.step())
        for _ in range(9):
            model(x).sum().backward()
            update()
    """)
    (compute,) = [line for line in rank["budget"]["lines"] if line["name"] == "compute"]
    assert compute["optimizer_us"] == pytest.approx(sum(row["self_cpu_us"] for row in generated(rank)) / 3, rel=0.05)


def test_the_pieces_of_a_graph_that_ddp_splits_are_no_modules(record):
    rank = record(
        """
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
class Net(nn.Sequential):
    def forward(self, x):
        return self[1](self[0](x))
model = nn.parallel.DistributedDataParallel(Net(nn.Linear(600, 600), nn.Linear(600, 600)), bucket_cap_mb=1)
model = torch.compile(model)
for _ in range(8):
    model(torch.ones(4, 600)).sum().backward()
"""
    )
    assert sum(row["calls"] for row in rank["operators"] if row["name"] == "CompiledFunction") == 2 * 3
    parents = {row["name"]: row["parent"] for row in rank["modules"]}
    assert parents["0 (Linear)"] == parents["1 (Linear)"] == "Net (Net)"
    assert not [name for name in parents if "GraphModule" in name]
