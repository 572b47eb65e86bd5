"""Live jobs with one fault each. A fault is planted far above any noise, and must be the first finding."""

import pytest
from profiling import ONE_THREAD, PYTHON

pytestmark = pytest.mark.alone

JOB = """
import os, sys, time, torch
fault = sys.argv[1]
rank = int(os.environ.get("RANK", 0))

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 400
    def __getitem__(self, index):
        time.sleep(0.1 if fault == "input" or (fault == "straggler" and rank == 1) else 0)
        return torch.ones(64)

model = torch.nn.Linear(64, 64)
if fault == "straggler":
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
table = torch.ones(4096, 4096) if fault == "strided" else None
for batch in torch.utils.data.DataLoader(Samples(), batch_size=4):
    model(batch).sum().backward()
    if fault == "python":
        time.sleep(0.4)
    if fault == "strided":
        for _ in range(3):
            table.t().contiguous()
    optimizer.step()
"""


@pytest.fixture
def profile(eaves, warm_python, tmp_path):
    def run(fault, launcher=(warm_python,)):
        (tmp_path / "job.py").write_text(JOB)
        environment = {**ONE_THREAD, "PYTHON_EXEC": warm_python}
        return eaves.json("profile", "-o", "run", "--", *launcher, "job.py", fault, cwd=tmp_path, env=environment)

    return run


def test_a_slow_dataset(profile):
    first = profile("input")["findings"][0]
    assert first["kind"] == "input_pipeline"
    assert first["recoverable_us"] >= 400_000
    assert "num_workers" in first["advice"]


@pytest.mark.slow
def test_slow_python_in_the_loop(profile):
    first = profile("python")["findings"][0]
    assert first["kind"] == "launch_bound"
    assert "Python" in first["advice"]
    assert first["source"] == f"job.py:{JOB.splitlines().index('        time.sleep(0.4)') + 1}"
    assert first["recoverable_us"] == pytest.approx(400_000, rel=0.1)


@pytest.mark.slow
def test_a_transposing_copy_far_below_the_memory_roof(profile):
    first = next(finding for finding in profile("strided")["findings"] if finding["kind"] == "below_roof")
    assert first["recoverable_us"] is None and first["headroom_us"] > 10_000
    assert any(name in first["evidence"] for name in ("aten::copy_", "aten::clone", "aten::contiguous"))


@pytest.mark.slow
def test_one_rank_with_slow_input(profile):
    launcher = [PYTHON, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    result = profile("straggler", launcher)
    assert [finding["rank"] for finding in result["findings"] if finding["kind"] == "straggler"] == [1]
    assert result["stragglers"][0]["cause"] == "input"
