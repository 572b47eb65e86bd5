"""Each trade's new peak, as foreseen from one recording, against a recording of the job with that trade made."""

import pytest
from profiling import ONE_THREAD, write_job

JOB = """
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint
trade = sys.argv[1]

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.mlp = nn.Sequential(nn.Linear(32, 256), nn.GELU(), nn.Linear(256, 32))
    def forward(self, x):
        return x + self.mlp(self.norm(x))

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.ModuleList(Block() for _ in range(6)), nn.Linear(32, 1000)
    def loss(self, x, labels):
        return cross_entropy(self.head(x), labels)
    def forward(self, x, labels):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if trade == "checkpointing_on" else block(x)
        if trade != "chunked_loss":
            return self.loss(x, labels)
        return sum(checkpoint(self.loss, *part, use_reentrant=False) for part in zip(x.chunk(8), labels.chunk(8)))

model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
x, labels = torch.randn(1024, 32), torch.randint(1000, (1024,))
parts = 2 if trade == "half_micro_batch" else 1
while True:
    for part in zip(x.chunk(parts), labels.chunk(parts)):
        model(*part).backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.fixture(scope="module")
def profiles(eaves, warm_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trades")
    job = write_job(folder, JOB)
    return {
        trade: eaves.json(
            "profile", "--steps", "2", "-o", folder / trade, "--", warm_python, job, trade, env=ONE_THREAD
        )
        for trade in ("none", "checkpointing_on", "half_micro_batch", "chunked_loss")
    }


@pytest.mark.parametrize(
    ("trade", "recorded", "made"),
    [
        ("checkpointing_on", "none", "checkpointing_on"),
        ("checkpointing_off", "checkpointing_on", "none"),
        ("half_micro_batch", "none", "half_micro_batch"),
        ("chunked_loss", "none", "chunked_loss"),
    ],
)
def test_the_new_peak_is_foreseen(profiles, trade, recorded, made):
    [foreseen] = [each for each in profiles[recorded]["memory_trades"] if each["trade"] == trade]
    before, after = (profiles[name]["ranks"][0]["memory"][0]["peak_bytes"] for name in (recorded, made))
    assert abs(after - before) > 0.2 * before
    assert foreseen["peak_change_bytes"] == pytest.approx(after - before, rel=0.1)
    assert (foreseen["gain_us"] > 0) == (trade == "checkpointing_off")
