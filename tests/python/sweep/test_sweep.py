"""`eaves sweep` running jobs. Those that need no PyTorch fail on purpose, which is quick."""

import gzip
import json
import os
import pty
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest
from profiling import ONE_THREAD, PYTHON, local_launcher, survivors

pytestmark = pytest.mark.alone

# One layer with no bias, whose input needs no gradient: two products of 2 * batch * 64 * 64 FLOPs a step.
JOB = """
import gc, os, sys, time
batch, steps = sys.argv[1], int(sys.argv[2])
os.makedirs("starts", exist_ok=True)
with open(f"starts/{time.time_ns()}", "w") as starts:
    print(batch, file=starts)
if batch == "bad":
    raise ValueError("no such batch")
while os.path.exists(f"hold-{batch}"):
    time.sleep(0.05)
gc.disable()
import torch
model = torch.nn.Linear(64, 64, bias=False)
if "RANK" in os.environ:
    assert os.environ["MASTER_ADDR"] == "127.0.0.1"
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
x = torch.randn(int(batch), 64)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
for _ in range(steps):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
"""
# Notes what it was given, and ends as it is told to.
ECHO = """
import json, os, sys, time
os.makedirs("starts", exist_ok=True)
with open(f"starts/{time.time_ns()}", "w") as starts:
    print(json.dumps([sys.argv[1:], os.environ.get("OMP_NUM_THREADS")]), file=starts)
print("words of the job", end="", flush=True)
if sys.argv[1] == "memory":
    bytearray(1 << 60)
while os.path.exists(f"hold-{sys.argv[1]}"):
    time.sleep(0.05)
sys.exit(sys.argv[1] == "fail")
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "echo.py").write_text(ECHO)
    return tmp_path


def starts(folder):
    """Each run makes a new file, because what it appended to an older one would be undone."""
    return [line for path in sorted(folder.glob("starts/*")) for line in path.read_text().splitlines()]


def statuses(result):
    return [point["status"] for point in result["points"]]


def product_flops(point):
    return next(row["flops"] for row in point["operators"] if row["name"] == "aten::mm")


def interrupt(eaves, folder, arguments, after_starts):
    command = [eaves.path, "sweep", "--json", "-", *arguments]
    environment = {**eaves.environment, **ONE_THREAD}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        deadline = time.monotonic() + 200
        while len(starts(folder)) < after_starts and run.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        run.send_signal(signal.SIGINT)
        output, errors = run.communicate(timeout=100)
    assert run.returncode == 1
    assert b"run the same command" in errors
    assert survivors(folder) == []
    return json.loads(output)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--param batch=1,2 -- python job.py", "never uses {batch}"),
        ("--param batch -- python job.py", "NAME=V1,V2"),
        ("--threads 1,0 -- python job.py", "whole numbers"),
        ("--threads 2,02 -- python job.py", "twice"),
        ("--threads 1 --param threads=2 -- python job.py", "same axis"),
        ("--ranks 1,2 -- torchrun job.py", "{ranks}"),
        ("--timeout soon -- python job.py", "a time"),
        ("--memory 0GB -- python job.py", "a size"),
        ("--threads 1,2,4 python job.py", "put `--` before"),
        ("--threads 1,2", "either a command"),
    ],
)
def test_bad_usage_runs_nothing(eaves, folder, arguments, complaint):
    assert complaint in eaves.run("sweep", *arguments.split(), cwd=folder, status=2).stderr
    assert sorted(path.name for path in folder.iterdir()) == ["echo.py", "job.py"]


def test_values_are_arguments_and_axes_multiply(eaves, folder):
    hostile = "$(touch made); ../{b} *"
    flags = ["--threads", "1,3", "--param", f"a=x,{hostile}", "--param", "b=7", "-o", "out"]
    result = eaves.json("sweep", *flags, "--", sys.executable, "echo.py", "{a}", '{"b": {b}}', cwd=folder, status=1)
    expected = [[[a, '{"b": 7}'], threads] for threads in "13" for a in ("x", hostile)]
    assert list(map(json.loads, starts(folder))) == expected
    assert result["points"][3]["settings"] == {"threads": 3, "a": hostile, "b": 7}
    assert [each["axis"] for each in result["trajectories"]] == ["threads", "threads", "a", "a"]
    assert sorted(path.name for path in folder.iterdir()) == ["echo.py", "job.py", "out", "starts"]


def test_a_gpus_number_counts_among_those_that_the_sweep_may_use(eaves, folder):
    job = ["--", "sh", "-c", 'mkdir -p starts; echo "[$CUDA_VISIBLE_DEVICES]" > starts/$(date +%s%N)']
    options = {"cwd": folder, "env": {"CUDA_VISIBLE_DEVICES": "4,GPU-ab"}}
    assert "no cuda:2" in eaves.run("sweep", "--device", "cuda:0,cuda:2", *job, status=2, **options).stderr
    eaves.run("sweep", "--device", "cpu,cuda,cuda:0,cuda:1", *job, status=1, **options)
    assert starts(folder) == ["[]", "[4,GPU-ab]", "[4]", "[GPU-ab]"]


def test_points_that_go_wrong_are_kept_until_they_are_retried(eaves, folder):
    (folder / "hold-hang").touch()
    job = ["--param", "how=fail,hang,memory,end", "-o", "out", "--", sys.executable, "echo.py", "{how}"]
    run = eaves.run("sweep", "--json", "-", "--timeout", "3s", *job, cwd=folder, status=1)
    result = json.loads(run.stdout)
    assert statuses(result) == ["failed", "timed_out", "out_of_memory", "no_steps"]
    assert all(point["step_us"] is None and point["message"] for point in result["points"])
    assert "words of the job\neaves: 1/4" in run.stderr
    assert "\x1b" not in run.stderr
    assert survivors(folder) == []

    assert statuses(eaves.json("sweep", "--timeout", "3s", *job, cwd=folder, status=1)) == statuses(result)
    assert len(starts(folder)) == 4
    (folder / "hold-hang").unlink()
    eaves.run("sweep", *job, cwd=folder, status=1)
    assert len(starts(folder)) == 5, "more time is a reason to run the point that had too little"
    eaves.run("sweep", "--retry", *job, cwd=folder, status=1)
    assert len(starts(folder)) == 9


def test_a_changed_command_or_script_runs_again(eaves, folder):
    sweep = ["sweep", "--threads", "1", "-o", "out", "--", sys.executable, "echo.py"]
    for word in ("a", "a", "b"):
        eaves.run(*sweep, word, cwd=folder, status=1)
    assert len(starts(folder)) == 2
    (folder / "echo.py").write_text(ECHO + "# edited\n")
    assert "another command or script" in eaves.run(*sweep, "b", cwd=folder, status=1).stderr
    assert len(starts(folder)) == 3


def test_the_default_folder_is_resumed_only_while_unfinished(eaves, folder):
    (folder / "hold-b").touch()
    arguments = ["--param", "x=a,b,c", "--", sys.executable, "echo.py", "{x}"]
    first = interrupt(eaves, folder, arguments, after_starts=2)
    assert statuses(first) == ["no_steps", "not_run", "not_run"]
    (folder / "hold-b").unlink()
    assert eaves.json("sweep", *arguments, "other", cwd=folder, status=1)["folder"] != first["folder"]
    second = eaves.json("sweep", *arguments, cwd=folder, status=1)
    assert second["folder"] == first["folder"]
    assert [point["resumed"] for point in second["points"]] == [True, False, False]
    assert eaves.json("sweep", *arguments, cwd=folder, status=1)["folder"] != first["folder"]


def test_a_terminal_gets_a_bar(eaves, folder):
    ours, theirs = pty.openpty()
    command = [eaves.path, "sweep", "--threads", "1,2", "--", sys.executable, "echo.py", "x"]
    environment = {**eaves.environment, "TERM": "xterm"}
    subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=theirs, check=False)
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert "[##########..........] 2/2 threads=2" in shown
    assert "words of the job" not in shown


def test_a_batch_sweep_resumes_and_measures_real_steps(eaves, warm_python, folder):
    (folder / "hold-512").touch()
    arguments = ["--param", "batch=256,512,bad", "-o", "out", "--", warm_python, "job.py", "{batch}", "50"]
    assert statuses(interrupt(eaves, folder, arguments, after_starts=2)) == ["ok", "not_run", "not_run"]
    (folder / "hold-512").unlink()
    result = eaves.json("sweep", *arguments, cwd=folder, env=ONE_THREAD)
    assert starts(folder) == ["256", "512", "512", "bad"]
    assert statuses(result) == ["ok", "ok", "failed"]
    assert "ValueError: no such batch" in result["points"][2]["message"]
    assert (folder / "out/report.html").is_file()

    for point, batch in zip(result["points"], (256, 512), strict=False):
        with gzip.open(folder / point["path"] / "rank0.pt.trace.json.gz") as file:
            unprofiled = json.load(file)["eaves"]["unprofiled_step_us"]
        assert point["timed_steps"] == len(unprofiled) == 8
        assert point["step_us"] == pytest.approx(statistics.median(unprofiled), abs=0.01)
        assert product_flops(point) == 4 * batch * 64 * 64
        assert point["gflops"] == pytest.approx(point["flops"] / point["step_us"] / 1000)
        assert point["roof_hardware"] == "1 thread"
        assert point["peak_bytes"] >= 2 * batch * 64 * 4


@pytest.mark.slow
def test_ranks_are_started_by_torchrun_and_their_work_adds_up(eaves, folder):
    # torchrun would take `--n` for an abbreviation of its own flags.
    result = eaves.json("sweep", "--ranks", "2", "--", PYTHON, "-m", "job", "128", "50", "--n", cwd=folder)
    (point,) = result["points"]
    assert (point["world_size"], product_flops(point)) == (2, 2 * 4 * 128 * 64 * 64)
    assert len(list((folder / point["path"]).glob("rank*"))) == 2
    assert survivors(folder) == []


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_threads_reach_pytorch_and_a_short_job_is_still_timed(eaves, folder):
    result = eaves.json("sweep", "--threads", "2,1", "--", PYTHON, "job.py", "128", "6", cwd=folder)
    assert [(point["timed_steps"], point["under_profiler"]) for point in result["points"]] == [(3, False)] * 2
    capped = any(warning["code"] == "other_thread_count" for warning in result["warnings"])
    assert [point["threads_used"] for point in result["points"]] == [1 if capped else 2, 1]
    assert result["trajectories"][0]["points"] == [1, 0]
    assert len(starts(folder)) == 3


def test_pytorch_out_of_memory_and_the_wrong_device(eaves, warm_python, folder):
    arguments = ["--device", "cuda", "--param", f"batch=8,{1 << 50}", "--", warm_python, "job.py", "{batch}", "50"]
    result = eaves.json("sweep", *arguments, cwd=folder, env=ONE_THREAD, status=1)
    assert statuses(result) == ["wrong_device", "out_of_memory"]
    assert "can't allocate memory" in Path(folder, result["points"][1]["path"], "output.log").read_text()


@pytest.mark.slow
def test_a_rival_for_the_only_cpu_is_reported(eaves, folder):
    pin = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    sweep = [eaves.path, "sweep", "--json", "-", "--threads", "1", "--", PYTHON, "job.py", "8", "50"]
    with subprocess.Popen([*pin, sys.executable, "-c", "while True: pass"]) as rival:
        try:
            output = subprocess.check_output([*pin, *sweep], cwd=folder, env=eaves.environment)
        finally:
            rival.kill()
    assert "busy_machine" in [warning["code"] for warning in json.loads(output)["warnings"]]


@pytest.mark.slow
@pytest.mark.parametrize(("batch", "scaling"), [("32", "weak"), ("$((32 / {nodes}))", "strong")])
def test_nodes_run_through_the_launcher(eaves, folder, batch, scaling):
    (folder / "cpus.json").write_text(
        json.dumps(
            {
                "backend": "ideal",
                "per_node": 1,
                "device": {"threads": 1, "memory_bytes": "4GiB", "memory_bandwidth": "9GB/s", "gflops": {"fp32": 50}},
                "intra": {"bandwidth": "1GB/s"},
                "network": {"nic_bandwidth": "10.0MB/s"},
            }
        )
    )
    flags = ("--nodes", "1,2", "--launcher", local_launcher(folder), "--forecast", "4", "--cluster", "cpus.json")
    done = eaves.json("sweep", *flags, "--", "sh", "-c", f"exec {PYTHON} job.py {batch} 20", cwd=folder)
    samples = [point["samples_per_second"] * point["step_us"] / 1e6 for point in done["points"]]
    assert samples == pytest.approx([32, 64 if scaling == "weak" else 32], rel=1e-3)
    (trajectory,) = done["trajectories"]
    assert (trajectory["axis"], trajectory["scaling"]) == ("nodes", scaling)
    assert [each["nodes"] for each in trajectory["forecast"]] == ([4] if scaling == "weak" else [])
