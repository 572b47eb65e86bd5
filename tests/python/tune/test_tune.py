"""`eaves tune` on real PyTorch jobs. Each job replaces the clock with its own, so no result depends on a timing."""

import csv
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from profiling import PYTHON, local_launcher, survivors

pytestmark = pytest.mark.alone

# Enough on any machine. The search ends by itself, when nothing is left to try.
BUDGET = ("--budget", "1h")
JOB = """
import os, sys, time, torch
from torch import nn
now = 0
time.perf_counter_ns = lambda: now

class Data(torch.utils.data.Dataset):
    level = 1  # A curriculum, which a worker's copy of the data set would not follow.
    def __len__(self): return 64
    def __getitem__(self, index): return self.level * torch.randn(3, 6, 6)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 4, 3), nn.Linear(64, 1)
    def forward(self, x):
        return self.head(self.conv(x).view(len(x), -1))

batch = int(open("batch.txt").read()) * int(sys.argv[1])
data, model = Data(), Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step, x in zip(range(6), torch.utils.data.DataLoader(data, batch, shuffle=True)):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    now += (10 + batch) * (1_000_000 if optimizer.param_groups[0]["fused"] else 2_000_000)
    data.level += 1
    optimizer.step()
# One write, so that the lines of two ranks cannot mix.
os.write(1, f"finished {step} {optimizer.param_groups[0]['fused']} {batch}\\n".encode())
"""


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "it's a <job>"
    path.mkdir()
    (path / "job.py").write_text(JOB)
    (path / "__pycache__").mkdir()  # What a trial writes in a cache is still there for the next.
    (path / "batch.txt").write_text("2")
    return path


def results(document):
    return {setting["name"]: setting for setting in document["settings"]}


@pytest.mark.slow
def test_the_printed_command_applies_the_winner_and_not_what_crashed(eaves, warm_python, folder):
    flags = ("--only", "channels-last,fused-optimizer", "--param", "n=1,5", "--csv", "tables", "--html", "page.html")
    # The first trial, which all others must match, runs under the real interpreter. So does the printed command.
    (folder / "python.sh").write_text(
        f'if [ -z "$EAVES_RECORD_INTO" ] || {{ [ "$EAVES_TIME_SECONDS" ] && mkdir __pycache__/first; }}\n'
        f'then exec {shlex.quote(PYTHON)} "$@"; else exec {warm_python} "$@"; fi'
    )
    document = eaves.json("tune", *BUDGET, *flags, "--", "sh", "python.sh", "job.py", "{n}", cwd=folder)

    # 2 samples in 24 ms, and then 10 in 20 ms.
    assert document["winner"] == ["n=5", "fused-optimizer"]
    assert (document["default_step_us"], document["step_us"]) == (24_000, 20_000)
    assert [document["speedup"], *document["interval"]] == pytest.approx([6, 6, 6])
    assert document["compared_by"] == "throughput"
    assert "view size is not compatible" in results(document)["channels-last"]["problem"]
    assert document["checked"] == ["inputs", "outputs", "first_loss", "gradients", "update", "later_losses"]
    assert "fused=True" in document["script"][0]
    with (folder / "tables/runs.csv").open() as file:
        assert [row["status"] for row in csv.DictReader(file)] == [run["status"] for run in document["runs"]]
    page = (folder / "page.html").read_text()
    assert "<job>" not in page
    assert "20.0 ms per step of 5 times the samples" in page

    output = subprocess.check_output(["sh", "-c", document["command"]], cwd=folder, env={"PATH": os.defpath}, text=True)
    assert output == "finished 5 True 10\n"


def test_a_warm_process_gives_each_effect_with_its_interval(eaves, warm_python, folder):
    job = JOB.replace("return 64", "return 64_000").replace("range(6)", "range(10**4)")
    starts = 'open("__pycache__/starts", "a").write(os.environ.get("EAVES_SWITCHES", "")[:1])\n'
    (folder / "job.py").write_text(job.replace("now = 0\n", "now = 0\n" + starts))
    flags = ("--only", "fused-optimizer,foreach-optimizer")
    document = eaves.json("tune", "--budget", "200", *flags, "--", warm_python, "job.py", "1", cwd=folder)
    effects = {
        name: [each[f"effect{end}"] for end in ("_low", "", "_high")] for name, each in results(document).items()
    }
    assert effects == {"fused-optimizer": pytest.approx([2] * 3), "foreach-optimizer": pytest.approx([0.5] * 3)}
    assert {run["settings"] for run in document["runs"]} == {"default", "fused-optimizer"}
    assert len((folder / "__pycache__/starts").read_text()) == 1
    assert survivors(folder) == []


def test_a_faster_setting_that_takes_too_much_memory_is_dropped(eaves, warm_python, folder):
    (folder / "job.py").write_text(
        JOB.replace("data, model =", 'ballast = b"1" * (batch > 2) * (1500 << 20)\ndata, model =')
    )
    flags = ("--only", "tf32", "--param", "n=1,5", "--", warm_python, "job.py", "{n}")
    document = eaves.json("tune", *BUDGET, "--memory", "1.5GiB", *flags, cwd=folder)
    assert document["winner"] == []
    assert "--memory allows 1.50 GiB" in results(document)["n=5"]["problem"]
    assert "must fit" in eaves.run("tune", *BUDGET, "--memory", "1MiB", *flags, cwd=folder, status=1).stderr


@pytest.mark.slow
def test_a_job_on_two_nodes_is_tuned_and_its_files_are_kept(eaves, folder):
    distribute = """data, model = Data(), Net()
torch.distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(model)
open(f"checkpoint{os.environ['RANK']}", "w").write("overwritten")
"""
    (folder / "job.py").write_text(JOB.replace("data, model = Data(), Net()\n", distribute))
    for rank in "01":
        (folder / f"checkpoint{rank}").write_text("trained")
    flags = ("--nodes", "2", "--launcher", local_launcher(folder), "--only", "fused-optimizer")
    document = eaves.json("tune", *BUDGET, *flags, "--", PYTHON, "job.py", "1", cwd=folder)
    assert (document["winner"], document["speedup"]) == (["fused-optimizer"], pytest.approx(2))
    assert [(folder / f"checkpoint{rank}").read_text() for rank in "01"] == ["trained"] * 2
    output = subprocess.check_output(["sh", "-c", document["command"]], cwd=folder, text=True)
    assert output.count("finished 5 True") == 2


def test_a_setting_that_changes_the_data_is_dropped_and_an_interruption_reports_it(eaves, warm_python, folder):
    command = [eaves.path, "tune", *BUDGET, "--only", "workers,flush-denormals", "--json", "-", "--"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # The run after the first with workers waits, so that the signal finds it unfinished however late it comes.
    wait = """import os, time
if os.path.exists("__pycache__/dropped") and "EAVES_SETTINGS" in os.environ: time.sleep(600)
if "workers" in os.environ.get("EAVES_SETTINGS", ""): open("__pycache__/dropped", "w")
"""
    (folder / "job.py").write_text(wait + JOB)
    with subprocess.Popen([*command, warm_python, "job.py", "1"], cwd=folder, env=eaves.environment, **pipes) as tune:
        next(line for line in tune.stderr if "workers=" in line)
        tune.send_signal(signal.SIGINT)
        document = json.loads(tune.stdout.read())

    assert tune.returncode == 0
    assert document["interrupted"]
    assert (document["speedup"], document["interval"]) == (1, [1, 1])
    assert document["command"] == document["default_command"]
    (dropped,) = [setting for setting in document["settings"] if setting["result"] == "dropped"]
    assert dropped["name"].startswith("workers=")
    assert "changed the first steps' inputs" in dropped["problem"]
    assert [run["status"] for run in document["runs"]][-2:] == ["changed", "interrupted"]


def test_gradients_are_checked_when_backward_runs_in_a_closure(eaves, warm_python, folder):
    job = JOB.replace("    model(x).square().mean().backward()\n", "")
    (folder / "job.py").write_text(job.replace("step()", "step(lambda: model(x).square().mean().backward())"))
    document = eaves.json("tune", *BUDGET, "--only", "tf32", "--", warm_python, "job.py", "1", cwd=folder)
    assert document["checked"] == ["inputs", "outputs", "first_loss", "gradients", "update", "later_losses"]


def test_an_update_in_parts_is_timed_and_checked_as_one_step(eaves, warm_python, folder):
    job = JOB.replace("(model.parameters(),", '([{"params": [p]} for p in model.parameters()],')
    parts = """for group in (groups := optimizer.param_groups):
        optimizer.param_groups = [group]
        optimizer.step()
    optimizer.param_groups = groups"""
    (folder / "job.py").write_text(job.replace("optimizer.step()", parts))
    document = eaves.json("tune", *BUDGET, "--only", "tf32", "--", warm_python, "job.py", "1", cwd=folder)
    assert document["default_step_us"] == 24_000
    assert document["checked"] == ["inputs", "outputs", "first_loss", "gradients", "update", "later_losses"]


UNDER_AUTOCAST = """
import os, time, torch
from torch import nn
now = 0
time.perf_counter_ns = lambda: now
blocks = [(nn.Conv2d(16, 16, 3, padding=1, groups=16 ** (i % 2)), nn.BatchNorm2d(16), nn.ReLU()) for i in range(16)]
model = nn.Sequential(*(layer for block in blocks for layer in block), nn.Flatten(), nn.Linear(16 * 144, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
x, y = torch.randn(8, 16, 12, 12), torch.arange(8)
if "flush" in os.environ.get("EAVES_SETTINGS", ""):
    model[3].weight.data.neg_()  # Stands for a setting that computes something else.
for _ in range(6):
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.bfloat16):
        loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    now += 1_000_000 if model[0].weight.is_contiguous() else 2_000_000  # A loser needs few runs.
    optimizer.step()
"""


def test_under_autocast_rounding_passes_and_a_wrong_result_does_not(eaves, warm_python, folder):
    (folder / "job.py").write_text(UNDER_AUTOCAST)
    flags = ("--only", "channels-last,flush-denormals")
    document = eaves.json("tune", *BUDGET, *flags, "--", warm_python, "job.py", cwd=folder)
    assert results(document)["channels-last"]["result"] == "not_faster"
    assert "changed the first step's outputs" in results(document)["flush-denormals"]["problem"]
    assert "gradients" not in document["checked"]


def test_a_cpu_quota_limits_the_threads_that_are_tried(eaves, warm_python, folder):
    quota = "mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir cpu && echo 100000 > cpu/cpu.cfs_quota_us"
    script = f'({quota} && cp cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us) && exec "$@"'
    contained = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if (
        len(os.sched_getaffinity(0)) < 2
        or not shutil.which("unshare")
        or subprocess.run([*contained, "true"]).returncode
    ):
        pytest.skip("this needs two CPUs, and a mount namespace in which to show a quota of one")
    command = [eaves.path, "tune", *BUDGET, "--only", "threads", "--json", "-", "--", warm_python, "job.py", "1"]
    document = json.loads(subprocess.check_output([*contained, *command], cwd=folder, env=eaves.environment))
    assert document["settings"] == []  # The job has one thread already.


def test_an_interruption_ends_a_trial_and_all_that_it_started(eaves, warm_python, folder):
    trial = f'[ "$EAVES_TIME_SECONDS" ] || exec {warm_python} job.py 1; setsid sleep 600 & kill -INT $PPID; sleep 600'
    assert "interrupted" in eaves.run("tune", *BUDGET, "--", "sh", "-c", trial, cwd=folder, status=1).stderr
    assert survivors(folder) == []


def test_injected_settings_respect_the_script_and_its_checkpoints(root, warm_python, tmp_path):
    script = """
import copy, torch
from torch import nn
from torch.utils.data import ChainDataset, DataLoader

assert DataLoader(range(4)).num_workers == 1
assert DataLoader(range(4), 1, None, None, None, 2).num_workers == 2
assert DataLoader(ChainDataset([])).num_workers == 0

def step(forward, optimizer):
    optimizer.zero_grad()
    forward(x).square().mean().backward()
    optimizer.step()

# Calling `forward` itself keeps the reference out of the injection's sight.
x, plain = torch.randn(2, 3, 6, 6), nn.Conv2d(3, 4, 3)
reference = torch.optim.SGD(plain.parameters(), lr=0.1, momentum=0.9, foreach=False)
assert not reference.param_groups[0]["fused"]
step(plain.forward, reference)

tuned = copy.deepcopy(plain)
optimizer = torch.optim.SGD(tuned.parameters(), lr=0.1, momentum=0.9)
checkpoint = {"state": reference.state_dict()["state"], "param_groups": optimizer.state_dict()["param_groups"]}
optimizer.load_state_dict(copy.deepcopy(checkpoint))
step(plain.forward, reference)
step(tuned, optimizer)
assert optimizer.param_groups[0]["fused"] and not tuned.weight.is_contiguous() and plain.weight.is_contiguous()
torch.testing.assert_close(tuned.weight, plain.weight)
assert torch.tensor(1e-30) * 1e-10 == 0
"""
    environment = {
        **os.environ,
        "PYTHONPATH": str(root / "python/eaves/recorder/site"),
        "EAVES_SETTINGS": "channels-last,fused-optimizer,workers=1,flush-denormals",
    }
    (tmp_path / "job.py").write_text(script)
    subprocess.run([warm_python, tmp_path / "job.py"], env=environment, check=True)


def test_the_budget_ends_a_job_that_never_steps(eaves):
    result = eaves.run("tune", "--budget", "1", "--", "sleep", "600", status=1)
    assert "raise --budget" in result.stderr


def test_a_job_that_fails_says_why(eaves):
    result = eaves.run("tune", "--", sys.executable, "-c", "raise SystemExit('no data')", status=1)
    assert "no data" in result.stderr


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--budget", "soon"], "--budget"),
        (["--budget", "0"], "--budget"),
        (["--allow", "fp8"], "bf16"),
        (["--only", "magic"], "keep-heap"),
        (["--param", "batch=1,2"], "batch"),
        (["-o", "a:b"], "colon"),
    ],
)
def test_bad_flags_are_refused_before_anything_runs(eaves, tmp_path, flags, complaint):
    result = eaves.run("tune", *flags, "--", "touch", tmp_path / "ran", status=2)
    assert complaint in result.stderr
    assert not (tmp_path / "ran").exists()
