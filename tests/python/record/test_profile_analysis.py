"""From a live job to the printed result."""

import json
from pathlib import Path

import pytest
from profiling import ONE_THREAD, Trace, profile

# As the trace is exported, PyTorch sums the very same events. It would count an operator whose only child has the same
# name as one call, where eaves counts each event.
KEY_AVERAGES = """
    import json
    from torch.autograd.profiler import profile
    torch.autograd.profiler_util.EventList._remove_dup_nodes = lambda events: None
    export = profile.export_chrome_trace
    def export_and_sum(profiler, path):
        export(profiler, path)
        rows = {e.key: [e.count, e.self_cpu_time_total] for e in profiler.key_averages()}
        with open("averages.json", "w") as file:
            json.dump(rows, file)
    profile.export_chrome_trace = export_and_sum

    model = nn.Sequential(
        nn.Conv1d(8, 8, 3, padding=1), nn.BatchNorm1d(8), nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    )
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(4, 8, 16)
    while True:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    """


def test_operators_agree_with_key_averages(warm_profile, tmp_path):
    # With nothing skipped there is no lead-in, so both sides see the same steps.
    result = json.loads(warm_profile(KEY_AVERAGES, "--skip", "0", "--json", "-").stdout)
    ours = {row["name"]: row for row in result["ranks"][0]["operators"]}
    theirs = json.loads((tmp_path / "run/job-files/averages.json").read_text())
    theirs = {name: row for name, row in theirs.items() if not name.startswith(("eaves.", "[memory]"))}
    assert len(theirs) > 60
    for name, (calls, self_us) in theirs.items():
        assert (name, ours[name]["calls"]) == (name, calls)
        assert (name, ours[name]["self_cpu_us"]) == (name, pytest.approx(self_us, abs=0.01 * calls))
    assert not [name for name in ours if name.startswith(("eaves.", "nn.Module"))]
    assert result["ranks"][0]["memory"][0]["peak_bytes"] == Trace(tmp_path).peak_bytes()


@pytest.mark.parametrize("example", ["mlp", "cnn", "transformer"])
def test_an_example_is_recorded_into_a_new_folder(eaves, warm_python, root, tmp_path, example):
    command = [warm_python, root / f"examples/{example}.py", "--batch", "2", "--device", "cpu"]
    result = eaves.json("profile", "--", *command, cwd=tmp_path, env=ONE_THREAD)
    (rank,) = result["ranks"]
    assert [step["name"] for step in rank["steps"]] == [f"ProfilerStep#{number}" for number in (3, 4, 5)]
    assert result["warnings"] == []
    (folder,) = (tmp_path / "eaves-runs").iterdir()
    assert (folder / "machine.json").exists()
    assert eaves.json("analyze", folder.relative_to(tmp_path), cwd=tmp_path)["ranks"] == result["ranks"]


CROWDED = """
    import subprocess
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    rivals = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(3)]
    step = trainer()
    while True:
        step()
        start = time.thread_time()
        while time.thread_time() < start + 0.03: pass
    """


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="the kernel keeps no scheduling statistics")
def test_a_job_that_waits_for_a_cpu_is_told_so(eaves, warm_profile, tmp_path):
    assert "waited for a free CPU" in warm_profile(CROWDED).stdout
    assert "waited for a free CPU" in (tmp_path / "run/report.html").read_text()
    # It has a quarter of its CPU at best.
    assert 0.5 < eaves.json("analyze", tmp_path / "run")["ranks"][0]["cpu_wait_share"] <= 1

    document = Trace(tmp_path).document
    document["eaves"]["cpu_wait_share"] = 0.05
    (tmp_path / "quiet.json").write_text(json.dumps(document))
    assert "free CPU" not in eaves.run("analyze", tmp_path / "quiet.json").stdout
    assert eaves.run("compare", tmp_path / "quiet.json", tmp_path / "run").stdout.count("free CPU") == 1


def test_a_recomputation_that_stops_early_counts_what_pytorch_counts(eaves, tmp_path):
    body = """
        from torch.utils.flop_counter import FlopCounterMode
        model = net()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        def step():
            torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False).sum().backward()
            optimizer.step()
        with FlopCounterMode(display=False) as counter:
            step()
        print("counted", counter.get_total_flops())
        for _ in range(9):
            step()
    """
    result = profile(eaves, tmp_path, body)
    counted = int((result.stdout + result.stderr).split("counted ")[1].split()[0])
    assert eaves.json("analyze", tmp_path / "run")["ranks"][0]["matrix_flops"] == 3 * counted
