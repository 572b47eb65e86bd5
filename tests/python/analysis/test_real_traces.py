"""What must hold on every trace, and what each is known to show. The real ones are in ../shared."""

import gpu_job as job
import pytest


@pytest.fixture(scope="module")
def own_folder(tmp_path_factory):
    return job.write_gpu_job(tmp_path_factory.mktemp("gpu-job"))


@pytest.fixture(scope="module")
def own(eaves, own_folder):
    return eaves.json("analyze", own_folder)


@pytest.fixture(scope="module")
def profiles(eaves, shared):
    folders = [folder for folder in sorted((shared / "traces").iterdir()) if any(folder.glob("*.*.[gp][zb]"))]
    assert folders
    return {folder.name: eaves.json("analyze", folder) for folder in folders}


@pytest.fixture(params=["own", "real"])
def any_profiles(request, own):
    return {"own": own} if request.param == "own" else request.getfixturevalue("profiles")


def kinds(profile):
    return [finding["kind"] for finding in profile["findings"]]


def each_rank(profiles):
    return [(name, rank) for name, profile in profiles.items() for rank in profile["ranks"]]


def test_budgets_add_up(any_profiles):
    for name, rank in each_rank(any_profiles):
        lines = rank["budget"]["lines"]
        steps = [step for step in rank["steps"] if step["in_mean"]]
        if steps:
            mean = sum(step["wall_us"] for step in steps) / len(steps)
            assert sum(line["time_us"] for line in lines) == pytest.approx(mean, abs=0.1), name
        if steps and not rank["gpus"]:
            assert all(step["wall_us"] <= step["duration_us"] for step in steps), name
        if len(rank["gpus"]) == 1:
            busy = sum(
                line["time_us"] for line in lines if line["name"] in ("compute", "exposed_communication", "copies")
            )
            assert busy * rank["budget"]["steps"] <= rank["gpus"][0]["busy_us"] + 0.1, name
        for line in lines:
            phases = sum(line[f"{phase}_us"] for phase in ("input", "forward", "backward", "optimizer", "other"))
            assert phases == pytest.approx(line["time_us"]), name


def test_all_gpu_time_is_accounted_for(any_profiles):
    for name, rank in each_rank(any_profiles):
        everything = sum(gpu["kernel_us"] + gpu["copy_us"] for gpu in rank["gpus"])
        owned = sum(row["self_gpu_us"] for row in rank["operators"])
        assert owned + sum(gpu["no_launch_us"] for gpu in rank["gpus"]) == pytest.approx(everything), name
        assert sum(row["time_us"] for row in rank["kernels"]) == pytest.approx(everything), name


def test_owners_sum_to_the_peak(any_profiles):
    for name, rank in each_rank(any_profiles):
        for memory in rank["memory"]:
            if memory["peak_bytes"] is not None:
                assert sum(owner["bytes"] for owner in memory["by_operator"]) == memory["peak_bytes"], name


def test_no_product_beats_the_datasheet(any_profiles):
    # Unlike a convolution or attention, a product has no shortcut, so a higher rate is a wrong count or a wrong roof.
    rates = [
        (point["flops_per_second"] / point["peak_flops_per_second"], name, point["name"], point["shapes"])
        for name, rank in each_rank(any_profiles)
        for point in rank["roofline"]["points"]
        if point["family"] == "contraction" and point["peak_flops_per_second"] and point["flops_per_second"]
    ]
    assert 0.5 < max(rates)[0] <= 1, max(rates)


def test_every_trace_replays_and_its_critical_path_adds_up(any_profiles):
    for name, profile in any_profiles.items():
        step = sum(line["time_us"] for line in profile["budget"])
        assert profile["replayed_us"] == pytest.approx(step, rel=0.01), name
        assert sum(entry["time_us"] for entry in profile["critical_path"]) == pytest.approx(step, rel=0.01), name
        if total := profile["total_gain"]:
            assert max(each["recoverable_us"] or 0 for each in profile["findings"]) <= total["gain_us"] <= step, name


def test_a_gpu_steps_budget(own):
    for rank, loading in zip(own["ranks"], job.LOADING, strict=True):
        assert {line["name"]: line["time_us"] for line in rank["budget"]["lines"] if line["time_us"]} == {
            "compute": job.COMPUTE,
            "exposed_communication": job.TRANSFER + max(job.LOADING) - loading,
            "input": loading,
            "launching": job.LAUNCH,
        }


def test_a_gpu_steps_work_and_memory(own):
    rank = own["ranks"][0]
    assert rank["matrix_flops"] == job.STEPS * 3 * job.PRODUCT_FLOPS
    assert rank["roofline"]["mfu"] == pytest.approx(3 * job.PRODUCT_FLOPS / 19.5e6 / job.STEP, rel=1e-4)
    relu = next(point for point in rank["roofline"]["points"] if point["name"] == "aten::relu")
    assert (relu["bound_by"], relu["bound_us"]) == ("memory", pytest.approx(2 * job.MATRIX_BYTES / 2039e3, rel=1e-4))
    [memory] = rank["memory"]
    assert memory["peak_bytes"] == 5 * job.MATRIX_BYTES
    assert {"name": "ReLU_0", "bytes": job.MATRIX_BYTES, "blocks": 1} in memory["by_module"]
    linear = rank["modules"][0]
    assert (linear["total_gpu_us"], linear["backward_gpu_us"]) == (job.STEPS * job.PRODUCT, job.STEPS * 2 * job.PRODUCT)


def test_a_gpu_jobs_collectives_and_findings(own):
    lateness = job.LOADING[1] - job.LOADING[0]
    assert len(own["collectives"]) == job.STEPS
    for call in own["collectives"]:
        assert (call["bytes"], call["transfer_us"], call["late_rank"]) == (job.MATRIX_BYTES, job.TRANSFER, 1)
        assert (call["cause"], call["cause_us"]) == ("input", lateness)
    gains = {finding["kind"]: finding["recoverable_us"] for finding in own["findings"]}
    assert gains["straggler"] == pytest.approx(lateness, abs=1)
    assert gains["input_pipeline"] == pytest.approx(max(job.LOADING) / 2, abs=1)
    assert gains["exposed_communication"] == pytest.approx(job.TRANSFER * (1 - 1 / 1.8), abs=1)
    assert 0.5 < gains["precision"] / (3 * job.PRODUCT) < 1 - 19.5 / 312


def test_a_findings_arguments_give_its_gain(eaves, own, own_folder):
    for finding in [*own["findings"], {"recoverable_us": own["total_gain"]["gain_us"], **own["total_gain"]}]:
        if finding["whatif"]:
            result = eaves.json("whatif", own_folder, *finding["whatif"])
            gains = [result["replayed_us"] - result[key] for key in ("step_high_us", "step_us", "step_low_us")]
            promised = [finding[key] for key in ("gain_low_us", "recoverable_us", "gain_high_us")]
            assert gains == pytest.approx(promised, abs=0.01)


def test_loader_workers_are_foreseen(eaves, shared, profiles):
    step = eaves.json("whatif", shared / "traces/v100-resnet50-w0", "--faster", "input=inf")["step_us"]
    assert step == pytest.approx(profiles["v100-resnet50-w4"]["ranks"][0]["budget"]["median_us"], rel=0.1)


def test_the_recorded_gpu_gives_the_recorded_step(eaves, own_folder):
    result = eaves.json("analyze", own_folder, "--project", "a100-sxm-80gb")["projection"]
    assert {result[key] for key in ("baseline_us", "step_low_us", "step_us", "step_high_us")} == {job.STEP}


def test_no_convolution_pays_for_ddp(profiles):
    [rank] = profiles["mi300-resnet-ckpt"]["ranks"]
    # The job checkpoints, so a module's backward time also holds forward calls.
    calls = next(row for row in rank["operators"] if row["name"] == "aten::conv2d")
    layers = [row for row in rank["modules"] if row["name"].startswith("Conv2d")]
    charged = sum(row["total_gpu_us"] + row["backward_gpu_us"] for row in layers)
    assert charged == pytest.approx(calls["total_gpu_us"] + calls["backward_gpu_us"], rel=0.01)


def test_known_faults_are_found(profiles):
    assert "input_pipeline" in kinds(profiles["v100-resnet50-w0"])[:2]
    assert "input_pipeline" not in kinds(profiles["v100-resnet50-w4"])[:2]
    assert kinds(profiles["h100-bert"])[0] == "launch_bound"
    assert "slow_link" in kinds(profiles["mi300-resnet-ckpt"])[:2]
    assert kinds(profiles["a100-train-graphs-triton"])[0] == "device_gaps"
    [broadcast] = [each for each in profiles["a100-ddp-ncclargs"]["findings"] if each["kind"] == "buffer_broadcast"]
    assert broadcast["recoverable_us"] == pytest.approx(39_000, rel=0.1)
    assert "precision" in kinds(profiles["v100-resnet50-w4"])
    assert "precision" not in kinds(profiles["mi300-resnet-ckpt"]) + kinds(profiles["h100-qwen"])
    findings = profiles["v100-dlrm-8rank"]["findings"]
    [late] = [finding for finding in findings if finding["kind"] == "straggler"]
    assert (late["rank"], late["recoverable_us"]) == (7, None)
    assert "profilers starting at different times" in late["advice"]


def test_resnet50s_work_is_inferred_from_a_trace_with_no_argument_values(profiles):
    # A forward pass is 4.089 G multiply-adds an image. Backward doubles it, but for the first layer's input gradient.
    first_layer = 112 * 112 * 64 * 3 * 7 * 7
    expected = 6 * 32 * 2 * (3 * 4_089_184_256 - first_layer)
    assert profiles["v100-resnet50-w0"]["ranks"][0]["matrix_flops"] == expected


def test_devices_are_recognised(profiles):
    for name, device in [("mi300-qwen", "MI300X"), ("h100-qwen", "H100"), ("v100-train-ns", "V100")]:
        assert device in profiles[name]["ranks"][0]["roofline"]["device"]
    assert profiles["mi300-qwen"]["ranks"][0]["gpus"][0]["device"] == "gpu:0"
    assert "--gpu" in profiles["mi250-minitoy"]["ranks"][0]["roofline"]["no_roof_reason"]


def test_advice_reads_the_trace(profiles):
    def advice(name):
        profile = profiles[name]
        return " ".join(each["advice"] for each in profile["findings"] + profile.get("headroom", []))

    assert "multiples of 64" not in advice("jax-te-fused-attn")
    assert "Record after warm-up" in advice("a100-alexnet-sync")
    assert "CUDA graphs" not in advice("a100-alexnet-sync")
    assert ".item()" not in advice("a100-alexnet-sync") + advice("mi300-compile-triton")
    assert "Python" in profiles["tf-gpu-multiworker"]["findings"][0]["message"]


def test_no_range_goes_below_the_compute_that_is_left(eaves, shared):
    result = eaves.json("whatif", shared / "traces/a100-ddp-ncclargs", "--faster", "host=inf")
    compute = sum(entry["time_us"] for entry in result["critical_path"] if entry["kind"] == "compute")
    assert compute > 30_000
    assert result["step_low_us"] >= 0.99 * compute
