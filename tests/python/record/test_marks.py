"""`eaves.record`, alone and under the commands that run a job."""

import inspect
import json
import re
import subprocess

import pytest
from profiling import ONE_THREAD, Trace, outcome, write_job

pytestmark = pytest.mark.slow

# No optimizer and no module: the hook cannot find these steps.
BARE_LOOP = """
import eaves
w = torch.randn(16, 32, requires_grad=True)
def work():
    (x @ w).sum().backward()
    with torch.no_grad():
        w.sub_(w.grad, alpha=0.01)
    w.grad = None
def loop(count, *arguments, **options):
    with eaves.record(*arguments, **options) as run:
        for _ in range(count):
            work()
            run.step()
    return run
"""
STEP_FLOPS = 2 * (2 * 8 * 16 * 32)


@pytest.fixture
def run_script(eaves, root, tmp_path):
    """Runs job.py alone, or `under` a command of eaves."""

    def run(python, under, status):
        command = [*((eaves.path, *under, "--") if under else ()), python, "job.py"]
        variables = {**eaves.environment, **ONE_THREAD, "EAVES": str(eaves.path), "PYTHONPATH": str(root / "python")}
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def run_job(run_script, warm_python, tmp_path):
    def run(body, under=(), status=0):
        write_job(tmp_path, BARE_LOOP + inspect.cleandoc(body))
        return run_script(warm_python, under, status)

    return run


def test_record_serves_a_loop_with_no_optimizer(run_job, tmp_path):
    done = run_job("""
        call = nn.Module.__call__
        first = loop(10, skip=0, steps=1)
        loop(10, "run")
        result = loop(10, "run", skip=2, steps=4).analyze().ranks[0]
        assert nn.Module.__call__ is call and not torch.autograd._profiler_enabled()
        print(first.folder.parent.name, first.analyze().ranks[0].matrix_flops, result.matrix_flops)
        assert result.roofline.peaks and eaves.compare(first, "run").b.steps == 4
    """)
    assert done.stdout.split() == ["eaves-runs", str(STEP_FLOPS), str(4 * STEP_FLOPS)]
    assert "Warning" not in done.stderr
    assert (Trace(tmp_path).step_numbers, outcome(tmp_path)) == ([2, 3, 4, 5], "complete")
    assert len(list(tmp_path.glob("run/earlier-*/rank0.*"))) == 1


def test_marks_overrule_the_optimizer_and_keep_modules_and_roles(run_job, tmp_path):
    body = """
        with eaves.record("run", skip=2, steps=2) as run:
            model = net()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
            for _ in range(6):
                for _ in range(3):
                    model(x).sum().backward()
                    optimizer.step()
                run.step()
    """
    for under, numbers in (((), [2, 3]), (("profile", "-o", "run"), [3, 4, 5])):
        run_job(body, under)
        recorded = Trace(tmp_path)
        assert recorded.step_numbers == numbers
        assert set(recorded.per_step("Optimizer.step")) == {3}
        assert "0 (Linear)" in recorded.modules
        assert recorded.role_bytes(0)["optimizer_state"] == 4 * (2 * 16 * 32 + 32 + 16)


def test_tune_times_the_marked_steps(run_job):
    done = run_job("loop(10**9)", ("tune", "--budget", "20", "--only", "flush-denormals", "--json", "-"))
    assert json.loads(done.stdout)["default_step_us"] > 0


def test_record_says_what_went_wrong_and_keeps_what_it_has(run_job, tmp_path):
    done = run_job(
        """
        def refusal(action):
            try:
                action()
            except eaves.Error as error:
                print(error)
        refusal(loop(2).analyze)
        refusal(loop(0).analyze)
        refusal(lambda: loop(1, steps=0))
        refusal(lambda: loop(1, "job.py/run"))
        with torch.profiler.profile():
            refusal(loop(8).analyze)
        with eaves.record("run", skip=1) as run:
            refusal(lambda: loop(1))
            for step in range(9):
                work()
                assert step < 3, "the loop's own"
                run.step()
        """,
        status=1,
    )
    wanted = [
        "it made 2, and skip is at least 3",
        "never called step()",
        "steps takes",
        "cannot record",
        "a profiler",
        "already",
    ]
    for line, words in zip(done.stdout.splitlines(), wanted, strict=True):
        assert words in line
    assert re.search(r"job\.py:\d+: ResultWarning: the loop ended before", done.stderr)
    assert done.stderr.rstrip().endswith("AssertionError: the loop's own")
    assert (Trace(tmp_path).step_numbers, outcome(tmp_path)) == ([1, 2], "crashed")
    assert not (tmp_path / "eaves-runs").exists()


# Each step is two updates, of which only the marks can tell.
OTHER_FRAMEWORKS = {
    "tensorflow": """
import tensorflow as tf
x, w = tf.random.normal([8, 16]), tf.Variable(tf.random.normal([16, 32]))
@tf.function
def work():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.tanh(x @ w))
    w.assign_sub(0.01 * tape.gradient(loss, w))
own_profiler = lambda: tf.profiler.experimental.Profile("logs")
""",
    "jax": """
import jax, jax.numpy as jnp
x, w = jnp.ones([8, 16]), jnp.ones([16, 32])
update = jax.jit(lambda w, x: w - 0.01 * jax.grad(lambda w: jnp.tanh(x @ w).sum())(w), donate_argnums=0)
def work():
    global w
    w = update(w, x)
own_profiler = lambda: jax.profiler.trace("logs")
""",
}
TWO_UPDATES_A_STEP = """
import sys, eaves
def loop(count, folder, fail_at=None):
    with eaves.record(folder, skip=2, steps=3) as run:
        for number in range(count):
            work(), work()
            assert number != fail_at
            run.step()
    return run
for _ in range(4):
    work()
loop(9, "run")
loop(4, "short")
try:
    loop(9, "crashed", fail_at=3)
except AssertionError:
    pass
with own_profiler():
    loop(9, "taken")
assert "torch" not in sys.modules
"""


@pytest.mark.parametrize("framework", OTHER_FRAMEWORKS)
def test_record_serves_the_other_frameworks(eaves, run_script, framework, request, tmp_path):
    python = request.getfixturevalue(f"{framework}_python")
    (tmp_path / "job.py").write_text(OTHER_FRAMEWORKS[framework] + TWO_UPDATES_A_STEP)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/rank0.pt.trace.json.gz").touch()

    def recorded(folder):
        [rank] = eaves.json("analyze", tmp_path / folder)["ranks"]
        assert rank["framework"] == framework
        assert rank["roofline"]["step"]["flops"] >= 2 * STEP_FLOPS
        return rank

    said = run_script(python, (), 0).stderr
    whole = recorded("run")
    assert [step["number"] for step in whole["steps"]] == [2, 3, 4]
    assert whole["matrix_flops"] == 3 * 2 * STEP_FLOPS
    assert whole["unprofiled_step_us"] > 0
    assert whole["roofline"]["peaks"]
    assert [[step["number"] for step in recorded(each)["steps"]] for each in ("short", "crashed")] == [[2, 3], [2]]
    assert "ended with 2 of 3 steps recorded" in said
    assert "the recorder failed" in said
    assert not list((tmp_path / "taken").iterdir())

    run_script(python, ("profile", "-o", "run", "--steps", 2), 0)
    assert [step["number"] for step in recorded("run")["steps"]] == [3, 4]
    assert (recorded("run")["matrix_flops"], outcome(tmp_path)) == (2 * 2 * STEP_FLOPS, "complete")


def test_tune_times_marked_tensorflow_steps(run_script, tensorflow_python, tmp_path):
    endless = "import eaves\nwith eaves.record() as run:\n    while True:\n        work(), work(), run.step()"
    (tmp_path / "job.py").write_text(OTHER_FRAMEWORKS["tensorflow"] + endless)
    done = run_script(tensorflow_python, ("tune", "--budget", "20", "--only", "channels-last", "--json", "-"), 0)
    assert json.loads(done.stdout)["default_step_us"] > 0


def test_tune_times_and_checks_a_jax_loop(run_script, jax_python, tmp_path):
    endless = "import eaves\nwith eaves.record() as run:\n    while True:\n        work(), run.step()"
    (tmp_path / "job.py").write_text(OTHER_FRAMEWORKS["jax"] + endless)
    result = json.loads(
        run_script(jax_python, ("tune", "--budget", "30", "--only", "xla-one-thread", "--json", "-"), 0).stdout
    )
    assert ("xla-one-thread", "ok") in {(run["settings"], run["status"]) for run in result["runs"]}
    assert result["checked"] == ["outputs"]


def test_pytorch_is_recorded_although_the_job_uses_jax_too(run_job, tmp_path):
    done = run_job("""
        import types
        sys.modules["jax._src.xla_bridge"] = types.SimpleNamespace(backends_are_initialized=lambda: True)
        loop(8, "run")
        """)
    assert 'pass framework="jax"' in done.stderr
    assert Trace(tmp_path).step_numbers == [3, 4, 5]
