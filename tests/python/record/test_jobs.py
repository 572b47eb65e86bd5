"""Ways to start a job, and ways for it to go wrong."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

import pytest
from profiling import ONE_THREAD, PYTHON, Trace, outcome, profile, survivors, write_job

FOREVER = "step = trainer()\nwhile True: step()"
TORCHRUN = (PYTHON, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2")
PARALLEL = """
    torch.distributed.init_process_group("gloo"{arguments})
    model = {wrap}
    optimizer = torch.optim.Adam(model.parameters())
    for i in range(10**6):
        model(x).sum().backward()
        optimizer.step()
        {extra}
    """
DDP = "nn.parallel.DistributedDataParallel(net())"


def start(eaves, folder, *command, env=None, **options):
    return subprocess.Popen(
        [eaves.path, "profile", "-o", folder / "run", "--", *command],
        cwd=folder,
        env={**eaves.environment, **ONE_THREAD, **(env or {})},
        **(options or {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}),
    )


@pytest.mark.slow
def test_a_module_in_another_venv_with_workers_and_a_sitecustomize(eaves, tmp_path, request):
    # The workers' sockets are made in it, and a socket's path must be shorter than pytest's folders may be.
    short = tempfile.TemporaryDirectory()
    request.addfinalizer(short.cleanup)
    folder = Path(short.name).resolve() / 'it\'s "odd"'
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = (tmp_path / "venv").glob("lib/python*/site-packages")
    (packages / "torch.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "own").mkdir(parents=True)
    (folder / "own/sitecustomize.py").write_text("import builtins\nbuiltins.customised = True\n")
    (folder / "own/eaves.py").write_text("mine = True\n")
    body = """
        import eaves, sitecustomize
        assert customised and eaves.mine and "own" in sitecustomize.__file__
        assert sys.argv[1:] == ["[a,b]", "--", "--help", "$HOME", ""]
        extractor = nn.Linear(16, 16).requires_grad_(False)
        class Data(torch.utils.data.IterableDataset):
            def __iter__(self):
                while True:
                    yield extractor(x[0])
        step = trainer()
        for batch in torch.utils.data.DataLoader(Data(), 8, num_workers=2):
            step()
        """
    write_job(folder, body)
    command = [tmp_path / "venv/bin/python", "-m", "job", "[a,b]", "--", "--help", "$HOME", ""]
    environment = {**ONE_THREAD, "PYTHONPATH": str(folder / "own"), "TMPDIR": str(folder)}
    eaves.run("profile", "-o", "run", "--", *command, cwd=folder, env=environment)
    trace = Trace(folder)
    assert trace.per_step("enumerate(DataLoader)") == [1, 1, 1]
    assert survivors(folder) == []
    assert list(folder.glob("eaves-*")) == []


def test_a_crash_keeps_the_whole_steps(eaves, tmp_path):
    body = "step = trainer()\nfor i in range(5): step()\nx.relu()\nraise RuntimeError('boom')"
    result = profile(eaves, tmp_path, body, "--json", "-", status=1)
    assert "RuntimeError: boom" in result.stderr
    assert "the job exited with status 1 with 2 of 3 steps recorded" in result.stderr
    assert [step["name"] for step in json.loads(result.stdout)["ranks"][0]["steps"]] == [
        "ProfilerStep#3",
        "ProfilerStep#4",
    ]
    assert len(Trace(tmp_path).named("aten::relu")) == 2
    assert outcome(tmp_path) == "crashed"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["true"], "started no Python"),
        ([PYTHON, "-I", "-c", "pass"], "started no Python"),
        ([PYTHON, "-c", "pass"], "never imported torch"),
        ([PYTHON, "-c", "exit(7)"], "exited with status 7 before its first step"),
        (["sh", "-c", "setsid sleep 600 & kill -SEGV $$"], "killed by SIGSEGV"),
        (["no-such-program"], "not on PATH"),
    ],
)
def test_a_job_with_nothing_to_record_leaves_nothing(eaves, tmp_path, command, message):
    assert message in eaves.run("profile", "--", *command, cwd=tmp_path, status=1).stderr
    assert [path.name for path in tmp_path.iterdir() if not path.name.startswith("core")] == []
    assert survivors(tmp_path) == []


@pytest.mark.parametrize(
    "flags", [["--steps", "0"], ["--skip", "x"], ["--step-on", "loss"], ["--step", "x"], ["-o", ""]]
)
def test_bad_usage_is_refused_before_the_job_starts(eaves, tmp_path, flags):
    eaves.run("profile", *flags, "--", "touch", "started", cwd=tmp_path, status=2)
    assert list(tmp_path.iterdir()) == []


def test_a_torch_that_the_recorder_does_not_know_still_runs(eaves, tmp_path):
    (tmp_path / "torch.py").write_text("")
    result = eaves.run("profile", "--", PYTHON, "-c", "import torch; print('ran')", cwd=tmp_path, status=1)
    assert "ran" in result.stdout
    assert "needs PyTorch 2.0 or later" in result.stderr


def test_a_job_can_use_the_terminal(eaves, tmp_path):
    pid, terminal = pty.fork()
    if pid == 0:
        os.chdir(tmp_path)
        os.execv(eaves.path, ["eaves", "profile", "--", PYTHON, "-c", "answer = 6 * 7; breakpoint(); pass"])
    seen = b""
    try:
        for prompt, reply in [(b"(Pdb)", b"p answer\n"), (b"42", b"c\n"), (b"never imported torch", b"")]:
            while prompt not in seen:
                assert select.select([terminal], [], [], 30)[0], seen
                seen += os.read(terminal, 4096)
            if reply:
                os.write(terminal, reply)
    finally:
        os.close(terminal)
        os.waitpid(pid, 0)


def test_a_killed_progress_bar_leaves_the_terminal_usable(eaves, warm_python, tmp_path):
    job = write_job(tmp_path, 'print("\\x1b[?25l 40%", end="", file=sys.stderr)\n' + FOREVER)
    ours, terminal = pty.openpty()
    command = [eaves.path, "profile", "--", warm_python, job]
    subprocess.run(command, cwd=tmp_path, env=eaves.environment, stderr=terminal, check=True)
    assert re.search(rb"40%.*\x1b\[\?25h\r\neaves: ", os.read(ours, 4096))
    os.close(ours)
    os.close(terminal)


ENDINGS = {
    "no model": ("pass", 1, "never stepped", None),
    "no update": ("m = net(); o = torch.optim.SGD(m.parameters(), 1); m(x)", 1, "--step-on forward", None),
    "too few": ("step = trainer(); step(); step()", 1, "ended after 2 steps, before any was recorded", None),
    "short": ("step = trainer()\nfor i in range(4): step()", 0, "ended with 1 of 3 steps recorded", [3]),
    "part": ("step = trainer()\nfor i in range(3): step()\nx.cos()\n1 / 0", 1, "part of a step was kept", []),
    "killed": ("step = trainer()\nfor i in range(4): step()\nos.kill(os.getpid(), 9)", 1, "killed by SIGKILL", None),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_job_that_ends_first(warm_profile, tmp_path, name):
    body, status, message, steps = ENDINGS[name]
    assert message in warm_profile(body, status=status).stderr
    if steps is None:
        assert [path.name for path in (tmp_path / "run").iterdir()] == ["run.json"]
    else:
        assert Trace(tmp_path).step_numbers == steps
        assert Trace(tmp_path).named("aten::")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_keeps_the_whole_steps(eaves, tmp_path, number):
    body = "step = trainer()\nfor i in range(4): step()\nprint('ready', flush=True)\ntime.sleep(600)"
    with start(eaves, tmp_path, PYTHON, write_job(tmp_path, body)) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(number)
        assert "interrupted with 1 of 3 steps recorded" in process.communicate(timeout=120)[1]
    assert process.returncode == 1
    assert Trace(tmp_path).step_numbers == [3]
    assert survivors(tmp_path) == []


@pytest.mark.slow
def test_signals_do_not_break_the_saving_of_a_trace(eaves, tmp_path):
    body = """
        step = trainer()
        for i in range(4):
            step()
        import subprocess
        export = torch.autograd.profiler.profile.export_chrome_trace
        def while_the_keeper_is_slow(*arguments):
            os.kill(os.getppid(), signal.SIGSTOP)
            subprocess.Popen(["sh", "-c", f"sleep 0.5; kill -CONT {os.getppid()}"])
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            export(*arguments)
        torch.autograd.profiler.profile.export_chrome_trace = while_the_keeper_is_slow
        signal.signal(signal.SIGALRM, lambda *_: None)
        raise RuntimeError
        """
    assert "with 1 of 3 steps recorded" in profile(eaves, tmp_path, body, status=1).stderr
    assert Trace(tmp_path).step_numbers == [3]


def test_the_job_does_not_outlive_a_killed_eaves(eaves, tmp_path):
    with start(eaves, tmp_path, "sh", "-c", "echo ready; exec sleep 600", env={"TMPDIR": str(tmp_path)}) as process:
        assert process.stdout.readline() == "ready\n"
        process.kill()
    deadline = time.monotonic() + 30
    while survivors(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert survivors(tmp_path) == []


def test_finish_lets_the_job_end(warm_profile, tmp_path):
    warm_profile("step = trainer()\nfor i in range(20): step()\nopen('done', 'w')", "--finish")
    assert (tmp_path / "done").exists()
    assert Trace(tmp_path).step_numbers == [3, 4, 5]


@pytest.mark.slow
def test_torchrun_then_a_smaller_run_in_the_same_folder(eaves, warm_profile, tmp_path):
    body = PARALLEL.format(arguments="", wrap=DDP, extra="")
    result = json.loads(profile(eaves, tmp_path, body, "--json", "-", launcher=TORCHRUN).stdout)
    assert [(rank["rank"], len(rank["steps"])) for rank in result["ranks"]] == [(0, 3), (1, 3)]
    for rank in range(2):
        trace = Trace(tmp_path, rank)
        assert trace.document["distributedInfo"].items() >= {"rank": rank, "world_size": 2}.items()
        assert trace.per_step("c10d::allreduce_") == [1, 1, 1]
        assert trace.modules >= {"Sequential (DistributedDataParallel)", "0 (Linear)"}
    assert survivors(tmp_path) == []

    (tmp_path / "run/notes.json").write_text("{}")
    assert len(json.loads(warm_profile(FOREVER, "--json", "-").stdout)["ranks"]) == 1
    assert len(list(tmp_path.glob("run/earlier-*/rank*"))) == 2
    assert (tmp_path / "run/notes.json").exists()


@pytest.mark.slow
def test_sharded_weights_count_at_their_local_size(eaves, warm_python, tmp_path):
    wrap = """net()
    from torch.distributed import fsdp, init_device_mesh
    fsdp.fully_shard(model, mesh=init_device_mesh("cpu", (2,)))"""
    body = PARALLEL.format(arguments="", wrap=wrap, extra="")
    profile(eaves, tmp_path, body, launcher=TORCHRUN, env={"PYTHON_EXEC": warm_python})
    trace = Trace(tmp_path, 1)
    assert trace.step_numbers == [3, 4, 5]
    assert trace.role_bytes(1)["parameters"] == 4 * (2 * 16 * 32 + 32 + 16) // 2


@pytest.mark.slow
def test_one_rank_crashes(eaves, tmp_path):
    body = PARALLEL.format(arguments="", wrap=DDP, extra="assert (i, os.environ['RANK']) != (6, '1')")
    assert "with 2 of 3 steps recorded" in profile(eaves, tmp_path, body, launcher=TORCHRUN, status=1).stderr
    assert [Trace(tmp_path, rank).step_numbers for rank in range(2)] == [[5, 6]] * 2
    assert survivors(tmp_path) == []


def test_two_nodes_share_a_folder(eaves, warm_python, tmp_path):
    arguments = ", init_method='file://' + os.path.abspath('store'), rank=int(sys.argv[1]), world_size=2"
    job = write_job(tmp_path, PARALLEL.format(arguments=arguments, wrap=DDP, extra=""))
    nodes = [start(eaves, tmp_path, warm_python, job, str(rank)) for rank in range(2)]
    for node in nodes:
        assert "2 traces" in node.communicate(timeout=200)[1]
        assert node.returncode == 0
    assert [Trace(tmp_path, rank).step_numbers for rank in range(2)] == [[5, 6, 7]] * 2


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_ranks_started_by_the_script(eaves, tmp_path, method):
    body = f"""
        def main(rank):
            torch.distributed.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
            step = trainer()
            for i in range(5):
                step()
        if __name__ == "__main__":
            torch.multiprocessing.start_processes(main, nprocs=2, start_method="{method}")
        """
    profile(eaves, tmp_path, body)
    assert [Trace(tmp_path, rank).step_numbers for rank in range(2)] == [[3, 4]] * 2
