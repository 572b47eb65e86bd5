"""`eaves analyze --project`."""

import csv

import pytest
from profiling import ONE_THREAD

A100 = "a100-sxm-80gb"


@pytest.fixture(scope="module")
def runs(eaves, warm_python, root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name in ("cnn", "mlp"):
        job = [warm_python, root / f"examples/{name}.py", "--device", "cpu"]
        eaves.run("profile", "-o", folder / name, "--", *job, env=ONE_THREAD)
    return folder


def projection(eaves, path, gpu, *flags):
    return eaves.json("analyze", path, "--project", gpu, *flags)["projection"]


def test_a_deep_cnn_gains_more_than_a_small_mlp(eaves, runs):
    cnn, mlp = (projection(eaves, runs / name, A100) for name in ("cnn", "mlp"))
    assert cnn["speedup"] > mlp["speedup"]


def test_a_small_mlp_leaves_the_gpu_waiting_for_the_host(eaves, runs):
    cnn, mlp = (projection(eaves, runs / name, A100) for name in ("cnn", "mlp"))
    # Both follow from shapes and counts: launching alone outlasts the MLP's kernels.
    assert cnn["parts"][0]["time_us"] > 5 * mlp["parts"][0]["time_us"]
    assert mlp["bound_by"] == "host"
    for result in (cnn, mlp):
        assert result["estimate"] is True
        assert result["fits"] is True
        assert result["step_low_us"] < result["step_us"] < result["step_high_us"]
        assert sum(part["time_us"] for part in result["parts"]) == pytest.approx(result["step_us"], abs=0.01)


def test_the_profilers_overhead_is_left_out(eaves, runs):
    result = eaves.json("analyze", runs / "mlp", "--project", A100)
    rank = result["ranks"][0]
    removed = rank["budget"]["mean_us"] - result["projection"]["baseline_us"]
    assert (removed > 0) == (rank["profiler_overhead_us"] > 0)
    assert removed <= max(0, rank["profiler_overhead_us"]) + 0.01
    assert result["projection"]["tensor_bytes"] == rank["memory"][0]["peak_bytes"]


def test_every_form_calls_it_an_estimate(eaves, runs, tmp_path):
    flags = ["--csv", tmp_path, "--html", tmp_path / "report.html"]
    text = eaves.run("analyze", runs / "cnn", "--project", A100, *flags).stdout
    assert text.startswith("Estimate for NVIDIA A100")
    assert "It fits" in text
    assert "TF32" in text
    assert "Estimate for NVIDIA A100" in (tmp_path / "report.html").read_text()
    [row] = csv.DictReader((tmp_path / "projection.csv").read_text().splitlines())
    assert (row["estimate"], row["device"]) == ("true", A100)

    assert eaves.json("analyze", runs / "cnn", *flags)["projection"] is None
    assert len((tmp_path / "projection.csv").read_text().splitlines()) == 1


def test_an_unknown_or_ambiguous_gpu_is_refused_first(eaves):
    assert "nonesuch" in eaves.run("analyze", "missing.json", "--project", "nonesuch", status=2).stderr
    assert A100 in eaves.run("analyze", "missing.json", "--project", "a100", status=2).stderr


def test_the_qwen_pair_predicts_each_other(eaves, shared):
    traces = {"h100-sxm-80gb": shared / "traces/h100-qwen", "mi300x": shared / "traces/mi300-qwen"}
    for source, target in (traces, reversed(traces)):
        result = projection(eaves, traces[source], target, "--gpu", source)
        measured = eaves.json("analyze", traces[target])["ranks"][0]
        assert result["step_low_us"] < measured["budget"]["mean_us"] < result["step_high_us"]
        assert result["step_us"] == pytest.approx(measured["budget"]["mean_us"], rel=0.25)
        assert (
            result["peak_low_bytes"] < measured["memory"][-1]["peak_reserved_bytes"] + 300e6 < result["peak_high_bytes"]
        )


@pytest.mark.slow
def test_any_real_trace_projects(eaves, shared):
    for job in sorted(folder for folder in (shared / "traces").iterdir() if any(folder.glob("*.json.gz"))):
        small, large = (projection(eaves, job, gpu) for gpu in ("t4", "b200"))
        if small["step_us"] is None:
            assert small["no_step_reason"], job
            continue
        assert large["step_us"] <= 1.01 * small["step_us"], job  # A host-bound step stays about the same.
        for result in (small, large):
            assert 0 < result["step_low_us"] <= result["step_us"] <= result["step_high_us"], job
            for gain, step in (
                ("speedup_low", "step_high_us"),
                ("speedup", "step_us"),
                ("speedup_high", "step_low_us"),
            ):
                assert result[gain] == pytest.approx(result["baseline_us"] / result[step], rel=1e-4), job
