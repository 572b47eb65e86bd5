"""From a run of `eaves profile` to a cluster."""

import json

import pytest

JOB = """
    import time
    blocks = [nn.Sequential(nn.Linear(512, 512, bias=False), nn.Tanh()) for _ in range(4)]
    model = nn.Sequential(*blocks)
    optimizer = torch.optim.AdamW(model.parameters())
    def slowly(rows):
        time.sleep(0.05)
        return torch.stack(rows)
    for batch in torch.utils.data.DataLoader([torch.ones(512)] * 10**5, 256, collate_fn=slowly):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    """
WEIGHT_BYTES = 4 * 4 * 512**2
LINK = 1e7
CPUS = {
    "backend": "ideal",
    "per_node": 1,
    "device": {"threads": 1, "memory_bytes": "4GiB", "memory_bandwidth": "9GB/s", "gflops": {"fp32": 50}},
    "intra": {"bandwidth": "1GB/s"},
    "network": {"nic_bandwidth": f"{LINK / 1e6}MB/s"},
}


@pytest.mark.slow
def test_a_recording_is_forecast_with_its_own_times_and_lends_them(eaves, warm_profile, tmp_path):
    profile = json.loads(warm_profile(JOB, "--json", "-").stdout)
    budget = {line["name"]: line["time_us"] for line in profile["budget"]}
    run, cluster = tmp_path / "run", tmp_path / "cpus.json"
    cluster.write_text(json.dumps(CPUS))

    def forecast(*flags):
        return eaves.json("estimate", *flags, "--cluster", cluster, "--pp", 1, "--zero", 0)["layouts"][0]

    alone, four = forecast(run), forecast(run, "--nodes", 4)
    assert alone["weight_bytes"] == pytest.approx(WEIGHT_BYTES, rel=0.01)
    assert alone["optimizer_bytes"] == pytest.approx(2 * WEIGHT_BYTES, rel=0.01)
    assert alone["activation_bytes"] > 2 * 256 * 512 * 4
    assert alone["input_us"] == pytest.approx(budget["input"], rel=0.01)
    assert alone["step_us"] == pytest.approx(sum(budget.values()), rel=0.15)
    # The gradients fill no bucket, so nothing hides their all-reduce.
    assert four["dp_comm_us"] == pytest.approx(2 * 3 / 4 * WEIGHT_BYTES / LINK * 1e6, rel=0.02)
    assert four["forward_us"] == alone["forward_us"]

    other = ["gpt2", "--batch", 1, "--seq", 64, "--dtype", "fp32", "--recompute", "none"]
    modelled, lent = forecast(*other), forecast(*other, "--calibrate", run)
    assert (modelled["input_us"], lent["input_us"]) == (0, alone["input_us"])
    assert lent["forward_us"] != modelled["forward_us"]

    assert "ran on a CPU" in eaves.run("estimate", run, "--nodes", 8, status=1).stderr
    assert "forecast as it ran" in eaves.run("estimate", run, "--cluster", cluster, "--batch", 8, status=2).stderr
