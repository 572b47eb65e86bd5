"""`eaves profile` and `eaves tune` on simulated GPUs, whose clock is exact. `scripts/gpu-check` tries a real one."""

import re
from pathlib import Path

import pytest
from profiling import Trace, profile, write_job

STAND_IN = Path(__file__).with_name("cuda_stand_in")
# The host needs 1 ms for a step and never waits. The GPU, which is not the current one, needs 10 ms.
STEP = """
import gpu
model = nn.Sequential(net(), nn.Dropout())
optimizer = torch.optim.SGD(model.parameters(), 0.01)
def forward():
    gpu.work(1)
    gpu.launch(1, 10)
    return model(x).sum()
def step():
    optimizer.zero_grad()
    forward().backward()
    optimizer.step()
gpu.use(1)
"""
GRAPH = """
for _ in range({warm_up}):
    gpu.work(50)
    {eager}
graph = torch.cuda.CUDAGraph()
graph.capture_begin()
{captured}
graph.capture_end()
for _ in range(200):
    graph.replay()
    {outside}
"""
LOOPS = {
    "eager": "for _ in range(200): step()",
    "whole step in a graph": GRAPH.format(warm_up=3, eager="step()", captured="step()", outside=""),
    "early capture": GRAPH.format(warm_up=1, eager="step()", captured="step()", outside=""),
    "optimizer outside the graph": GRAPH.format(
        warm_up=5, eager="step()", captured="forward().backward()", outside="optimizer.step()"
    ),
    "inference in a graph": "del optimizer\n"
    + GRAPH.format(warm_up=3, eager="forward()", captured="forward()", outside=""),
}


@pytest.fixture
def launcher(warm_python):
    return "sh", "-c", 'RECORDER_SITE=${PYTHONPATH%%:*} PYTHONPATH=$0 exec "$@"', STAND_IN, warm_python


def contexts(folder):
    return set((folder / "contexts").read_text().split())


@pytest.mark.parametrize("name", LOOPS)
def test_steps_are_found_and_timed_on_the_jobs_gpu(eaves, launcher, tmp_path, name):
    inference = name.startswith("inference")
    profile(eaves, tmp_path, STEP + LOOPS[name], *["--step-on", "forward"] * inference, launcher=launcher)
    trace = Trace(tmp_path)
    assert trace.step_numbers == [5, 6, 7]
    assert trace.facts["unprofiled_step_us"] == [10_000, 10_000]
    assert trace.per_step("aten::relu") == [name == "eager"] * 3
    assert trace.per_step("cudaGraphLaunch") == [name != "eager"] * 3
    assert contexts(tmp_path) == {"1"}


def test_graphs_inside_a_model_are_not_steps(eaves, launcher, tmp_path):
    body = """
graph = torch.cuda.CUDAGraph()
graph.capture_begin()
forward()
graph.capture_end()
model.forward = lambda x: (graph.replay(), graph.replay())
while True:
    model(x)
"""
    profile(eaves, tmp_path, STEP + body, "--step-on", "forward", launcher=launcher)
    assert Trace(tmp_path).per_step("cudaGraphLaunch") == [2, 2, 2]


@pytest.mark.parametrize(("name", "length"), [("eager", 60), ("whole step in a graph", 9999), ("early capture", 60)])
def test_tune_times_the_jobs_gpu(eaves, launcher, tmp_path, name, length):
    job = write_job(tmp_path, STEP + LOOPS[name].replace("200", str(length)))
    document = eaves.json("tune", "--budget", "240", "--only", "onednn", "--", *launcher, job, cwd=tmp_path)
    assert document["default_step_us"] == pytest.approx(10_000, rel=0.005)
    assert document["runs"][0]["steps"] <= 256  # The first run is to take 2 s.
    assert "first_loss" in document["checked"]
    assert contexts(tmp_path) == {"1"}


@pytest.mark.parametrize(
    ("capability", "layer", "matmul", "tf32"),
    [
        ((8, 0), "Conv2d", "highest", True),
        ((7, 5), "Conv2d", "high", False),
        ((9, 0), "Linear", "highest", False),
        ((9, 0), "Linear", "high", True),
    ],
)
def test_where_a_job_computes_in_tf32(monkeypatch, capability, layer, matmul, tf32):
    import torch
    from eaves.recorder.tuning import precision

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    torch.set_float32_matmul_precision(matmul)
    try:
        modes = list(precision._fp32_modes(torch.device("cuda"), [getattr(torch.nn, layer)(1, 1, 1)]))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert ("tf32" in modes) == tf32


OUT_OF_MEMORY = """
import gpu
for _ in range({steps}): step()
gpu.run_out_of_memory(3 << 30)
"""


@pytest.mark.parametrize(("steps", "history"), [(0, ["all"]), (2, ["all", None])])
def test_running_out_of_memory_is_explained_from_a_snapshot(eaves, launcher, tmp_path, steps, history):
    job = write_job(tmp_path, STEP + OUT_OF_MEMORY.format(steps=steps))
    done = eaves.run("profile", "-o", "run", "--", *launcher, job, cwd=tmp_path, status=1)
    assert "A request for 3.00 GiB failed on gpu:1: memory was full, and 2.00 GiB short." in done.stdout
    (failure,) = eaves.json("memory", tmp_path / "run/rank0.oom.pickle")["devices"][0]["failures"]
    assert failure["function"] == "run_out_of_memory"
    assert re.findall(r"history: (\w+)", done.stdout) == list(map(str, history))


def test_a_capture_is_stored_with_the_replays_of_its_graph(eaves, launcher, tmp_path):
    profile(eaves, tmp_path, STEP + LOOPS["whole step in a graph"], launcher=launcher)
    trace = Trace(tmp_path)
    captured = [event["name"] for event in trace.document["graphCaptures"]]
    assert [captured.count(name) for name in ("CUDA graph 1", "aten::relu", "nn.Module: 0.1 (ReLU)")] == [1, 1, 1]
    assert trace.per_step("CUDA graph 1") == [1, 1, 1]
