"""`eaves compare`, on written traces, live recordings and real traces."""

import csv
import json
import shutil
from decimal import Decimal

import pytest
from markdown_it import MarkdownIt
from profiling import profile, write_job

LISTS = ["changes", "phases", "operators", "shapes"]
AWKWARD = "=</script><img src=x>\x1b[31m"


def write_trace(path, steps, name="aten::mm"):
    """A CPU job whose steps, given in microseconds, are one operator each."""
    events, now = [], 1000
    for number, time in enumerate(steps):
        span = {"ph": "X", "pid": 1, "tid": 1, "ts": now, "dur": time}
        shapes = {"Input Dims": [[8, 8], [8, 8]], "Input type": ["float", "float"]}
        events.append({**span, "cat": "user_annotation", "name": f"ProfilerStep#{number}"})
        events.append({**span, "cat": "cpu_op", "name": name, "args": shapes})
        now += time
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path


def compare(eaves, *arguments, **options):
    """The result, once it is checked that each list sums exactly to the change."""
    text = eaves.run("compare", "--json", "-", *arguments, **options).stdout
    exact = json.loads(text, parse_float=Decimal)
    assert exact["delta_us"] == exact["b"]["mean_us"] - exact["a"]["mean_us"]
    for key in LISTS:
        deltas = [row["delta_us"] for row in exact[key]]
        assert sum(deltas) == exact["delta_us"], key
        assert deltas == sorted(deltas, key=abs, reverse=True), key
    return json.loads(text)


def named(rows):
    return {row["name"]: row for row in rows}


@pytest.mark.parametrize(
    ("unprofiled", "sentence"),
    [
        ([50] * 3, "from 90.0 us to 50.0 us. Recording slows B more"),
        ([200] * 3, "from 90.0 us to 200 us. B was still warming up"),
        ([50] * 2, None),
        ([95] * 3, None),
    ],
)
def test_steps_without_the_profiler_are_quoted_when_they_disagree(eaves, pair, tmp_path, unprofiled, sentence):
    for path, steps in zip(pair, ([90] * 3, unprofiled), strict=True):
        notes = {"version": 1, "unprofiled_step_us": steps}
        path.write_text(json.dumps(json.loads(path.read_text()) | {"eaves": notes}))
    text = " ".join(eaves.run("compare", *pair, "--html", tmp_path / "page.html").stdout.split())
    for output in (text, (tmp_path / "page.html").read_text()):
        assert sentence in output if sentence else "Without the profiler B" not in output


@pytest.fixture
def pair(tmp_path):
    return write_trace(tmp_path / "a.json", [99, 100, 101]), write_trace(tmp_path / "b.json", [109, 110, 111])


def test_the_gate_trips_only_on_evidence(eaves, pair, tmp_path):
    # Two runs of one job on a CPU can differ by a tenth.
    result = compare(eaves, *pair, "--fail-slower", "5%")
    assert (result["step_ratio"], result["verdict"], result["gate_tripped"]) == (1.1, "inconclusive", False)
    assert result["noise_us"] == pytest.approx(2.776 * (2 / 3) ** 0.5, abs=0.002)
    assert "--run" in eaves.run("compare", *pair, "--fail-slower", "5%").stdout

    pair = pair[0], write_trace(tmp_path / "doubled.json", [199, 200, 201])
    assert compare(eaves, *pair, "--fail-slower", "5%", status=3)["verdict"] == "slower"
    text = eaves.run("compare", *pair, "--fail-slower", "5%", status=3).stdout
    assert "FAILED" in text
    assert "FAILED" in eaves.run("compare", *pair, "--fail-slower", "5%", "--show", "lines", status=3).stderr
    assert compare(eaves, *pair, "--fail-slower", "100%")["gate_tripped"] is False
    assert compare(eaves, *reversed(pair), "--fail-slower", "0%")["verdict"] == "faster"
    assert compare(eaves, *pair)["gate_tripped"] is None


def test_markdown_keeps_a_name_as_text(eaves, tmp_path):
    name = "my::a|b <img src=x> [link](x) *c* @someone"
    pair = write_trace(tmp_path / "a.json", [100] * 3, name), write_trace(tmp_path / "b.json", [300] * 3, name)
    eaves.run("compare", *pair, "--fail-slower", "5%", "--markdown", tmp_path / "summary.md", status=3)
    page = MarkdownIt("commonmark").enable("table").render((tmp_path / "summary.md").read_text())
    assert "FAILED" in page
    assert "<table>" in page
    assert "a|b &lt;img src=x&gt; [link](x) *c* @" in page


GROWING = """
model = nn.Sequential(*(nn.Linear(16, 16) for _ in range(int(os.environ.get("LAYERS", 2)))))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
now = 0
if "EAVES_TIME_SECONDS" in os.environ:
    time.perf_counter_ns = lambda: now
for _ in range(12):
    model(x).sum().backward()
    now += 1_000_000 * (len(model) + 4)
    optimizer.step()
"""


def test_counts_are_gated_against_a_saved_result(eaves, tmp_path):
    for name, layers in (("two", "2"), ("three", "3")):
        (tmp_path / name).mkdir()
        profile(eaves, tmp_path / name, GROWING, env={"LAYERS": layers})
    two, three, saved = tmp_path / "two/run", tmp_path / "three/run", tmp_path / "baseline.json"
    eaves.run("analyze", two, "--json", saved)
    flags = [f"--fail-{count}=0%" for count in ("memory", "flops", "kernels", "syncs")]
    assert eaves.json("compare", saved, two, *flags)["gate_tripped"] is False
    result = json.loads(eaves.run("compare", saved, three, *flags, "--json", "-", status=3).stdout)
    assert result["gates"] == compare(eaves, two, three, *flags, status=3)["gates"]
    gates = named(result["gates"])
    assert [gates[name]["tripped"] for name in ("memory", "flops", "kernels", "syncs")] == [True, True, True, False]
    for run, source in (("a/1", two), ("a/2", two), ("b/1", two), ("b/2", three), ("b/3", two)):
        shutil.copytree(source, tmp_path / run)
    assert "differ in their matrix" in eaves.run("compare", "a", "b", "--fail-flops=1%", cwd=tmp_path, status=3).stderr
    product = 2 * 8 * 16 * 16  # Three in each layer but the first, whose input needs no gradient.
    assert (gates["flops"]["a"], gates["flops"]["b"]) == (5 * product, 8 * product)


@pytest.mark.alone
def test_two_commands_run_in_turn_until_the_answer_is_clear(eaves, warm_python, tmp_path):
    write_job(tmp_path, GROWING)
    commands = f"{warm_python} job.py", f"mkdir new && LAYERS=3 {warm_python} job.py"
    result = compare(eaves, "--run", *commands, "--fail-slower", "15%", "--budget", "1h", cwd=tmp_path, status=3)
    assert (result["verdict"], result["basis"], result["a_runs"]) == ("slower", "interleaved", 4)
    assert not (tmp_path / "new").exists()
    assert result["ratio"] == pytest.approx(7 / 6, abs=1e-3)
    assert "B: " in eaves.run("compare", "--run", commands[0], "exit 4", cwd=tmp_path, status=1).stderr


def test_each_side_has_its_own_selection(eaves, pair):
    result = compare(eaves, *pair, "--step", "0-1", "--step-b", "2")
    assert (result["a"]["step_us"], result["b"]["step_us"]) == ([99, 100], [111])
    assert result["noise_us"] is None
    assert "Unknown: B has one step" in eaves.run("compare", *pair, "--step-b", "2").stdout


def test_a_large_change_in_two_steps_is_not_put_down_to_noise(eaves, tmp_path):
    pair = write_trace(tmp_path / "a.json", [40, 100]), write_trace(tmp_path / "b.json", [700, 1100])
    assert compare(eaves, *pair)["verdict"] == "slower"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["A"], 2, "two paths"),
        (["A", "B", "B"], 2, "two paths"),
        (["A", "missing.json"], 1, "missing.json"),
        (["A", "B", "--fail-slower", "5"], 2, "such as 5%"),
        (["A", "B", "--fail-slower=-5%"], 2, "such as 5%"),
        (["A", "B", "--fail-slower", "nan%"], 2, "such as 5%"),
        (["A", "B", "--step-b", "9"], 2, "B: "),
        (["A", "B", "--rank-a", "x"], 2, "--rank-a"),
        (["A", "B", "--gpu-b", "nonesuch"], 2, "nonesuch"),
        (["A", "B", "--show", "kernels"], 2, "shapes"),
        (["A", "B", "--json", "B"], 2, "destroy"),
        (["A", "B", "--html", "A"], 2, "destroy"),
        (["A", "B", "--markdown", "A"], 2, "destroy"),
        (["A", "B", "--fail-memory", "5%"], 1, "unknown"),
        (["A", "B", "--budget", "5"], 2, "--run"),
    ],
)
def test_bad_input(eaves, pair, arguments, status, message):
    paths = dict(zip("AB", pair, strict=True))
    result = eaves.run("compare", *(paths.get(word, word) for word in arguments), status=status)
    assert message in result.stderr
    assert not result.stdout


def test_files_carry_everything_and_names_stay_text(eaves, pair, tmp_path):
    odd = write_trace(tmp_path / "odd.json", [50, 60], name="x::" + AWKWARD)
    flags = ["--csv", tmp_path / "csv", "--html", tmp_path / "c.html", "--json", tmp_path / "c.json"]
    assert "\x1b" not in eaves.run("compare", pair[0], odd, *flags).stdout
    result = json.loads((tmp_path / "c.json").read_text())
    assert named(result["operators"])["x::" + AWKWARD]["delta_us"] == 55
    for key in [*LISTS, "memory"]:
        rows = list(csv.DictReader((tmp_path / f"csv/{key}.csv").read_text().splitlines()))
        assert [list(row) for row in rows] == [list(row) for row in result[key]]
    page = (tmp_path / "c.html").read_text()
    assert "<img" not in page
    assert "&lt;img" in page


def test_live_jobs_show_what_was_changed(eaves, warm_python, tmp_path):
    body = """
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 10_000
            def __getitem__(self, index):
                time.sleep({delay} / {batch})
                return torch.ones(3, 16, 16)
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach={foreach})
        for batch in torch.utils.data.DataLoader(Data(), {batch}):
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
        """
    for name, settings in {"a": (0, 2, False), "b": (0.2, 8, True)}.items():
        (tmp_path / name).mkdir()
        job = body.format(**dict(zip(["delay", "batch", "foreach"], settings, strict=True)))
        profile(eaves, tmp_path / name, job, launcher=(warm_python,))
    result = compare(eaves, tmp_path / "a/run", tmp_path / "b/run")
    assert result["changes"][0]["name"] == result["phases"][0]["name"] == "input"
    operators = named(result["operators"])
    assert operators["aten::convolution"]["a_calls"] == operators["aten::convolution"]["b_calls"] == 1
    assert operators["aten::add"]["a_calls"] == operators["aten::add"]["b_calls"] == 5  # Four weights and a counter.
    assert "different_work" in [warning["code"] for warning in result["warnings"]]
    peak, *roles = result["memory"]
    assert peak["delta_bytes"] == sum(role["delta_bytes"] for role in roles) > 0


def test_workers_mend_the_input_pipeline(eaves, shared):
    jobs = [shared / f"traces/v100-resnet50-{workers}" for workers in ("w0", "w4")]
    result = compare(eaves, *jobs)
    assert result["changes"][0]["name"] == "input"
    assert -result["changes"][0]["delta_us"] > result["changes"][0]["noise_us"]
    assert result["step_ratio"] < 0.8
    lines = eaves.run("compare", *jobs).stdout.splitlines()
    assert "waiting for input" in lines[0]
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 120


def test_nvidia_against_amd(eaves, shared):
    jobs = [shared / "traces/h100-qwen", shared / "traces/mi300-qwen"]
    result = compare(eaves, *jobs, "--gpu-b", "mi300x")
    assert result["noise_us"] is None
    assert result["memory"][0]["delta_bytes"] is not None
    shapes = [row for row in result["shapes"] if row["kind"] == "operator" and row["a_us"] > 100]
    assert len(shapes) > 10
    for row in shapes:
        assert row["a_calls"] == row["b_calls"]
        assert row["a_intensity"] == pytest.approx(row["b_intensity"])
        assert 0 < row["a_bound_us"] < row["a_us"]
        assert 0 < row["b_bound_us"] < row["b_us"]
    a, b = (named(eaves.json("analyze", job)["ranks"][0]["operators"])["aten::mm"]["total_gpu_us"] for job in jobs)
    assert named(result["operators"])["aten::mm"]["speedup"] == pytest.approx(a / b)


@pytest.mark.parametrize("gpu_job", ["v100-resnet50-w4", "mi300-resnet-ckpt"])
def test_cpu_against_gpu(eaves, shared, gpu_job):
    operators = named(compare(eaves, shared / "traces/cpu-resnet18", shared / "traces" / gpu_job)["operators"])
    for name in ["convolution", "convolution_backward", "batch_norm", "batch_norm_backward", "relu", "add"]:
        assert operators[f"aten::{name}"]["speedup"] > 0
    assert not [name for name in operators if "dnn" in name or "miopen" in name]


@pytest.mark.slow
def test_any_real_trace_compares_with_any_other(eaves, shared, tmp_path):
    jobs = sorted(folder for folder in (shared / "traces").iterdir() if any(folder.glob("*.json.gz")))
    for a, b in zip(jobs, jobs[1:] + jobs[:1], strict=True):
        compare(eaves, a, b, "--html", tmp_path / "c.html")
        assert (tmp_path / "c.html").stat().st_size < 2_000_000
