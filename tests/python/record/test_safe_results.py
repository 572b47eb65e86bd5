"""Results replace no input, runs keep each other's files, and nothing that is written holds a secret."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from eaves.errors import Error
from eaves.marks.run_folder import RunFolder
from profiling import ONE_THREAD, write_job

STEPS = "step = trainer()\nfor _ in range(100_000):\n    step()\n"
TOKEN = "hf_" + "aB3dE6gH9jK2mN5pQ8sT"
SECRETS = [TOKEN, "it's-a-key", "hunter22", "from-the-environment", "of-a-parameter"]
ENVIRONMENT = {**ONE_THREAD, "SERVICE_PASSWORD": SECRETS[3]}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run_folder(root, tmp_path):
    shutil.copytree(root / "tests/stored/0.1/run", tmp_path / "run")
    for name in ("gpu.json", "cpu.json", "keras.xplane.pb"):
        shutil.copy(root / "tests/trace/corpus" / name, tmp_path)
    shutil.copy(tmp_path / "run/machine.json", tmp_path / "m.json")
    (tmp_path / "link.json").symlink_to("m.json")
    (tmp_path / "train.py").write_text("print('trained')")
    return tmp_path


@pytest.mark.parametrize(
    "line",
    [
        "analyze --json cpu.json gpu.json",
        "analyze --html keras.xplane.pb gpu.json",
        "analyze --json run/rank0.pt.trace.json.gz gpu.json",
        "analyze cpu.json --machine m.json --json m.json",
        "analyze cpu.json --machine m.json --json link.json",
        "analyze run --json run/machine.json",
        "analyze run --json run/run.json",
        "compare run run --machine-b m.json --html m.json",
        "sweep --json cpu.json gpu.json",
        "profile --json train.py -- python train.py",
        "tune --json m.json -- python train.py --config=m.json",
        "plan llama3-8b --problems gpu.json",
        "machine --json gpu.json",
    ],
)
def test_a_result_replaces_no_input_and_no_trace(eaves, run_folder, line):
    before = contents(run_folder)
    assert "would destroy" in eaves.run(*line.split(), cwd=run_folder, status=2).stderr
    assert contents(run_folder) == before


def test_a_table_replaces_no_input(eaves, run_folder):
    shutil.copy(run_folder / "gpu.json", run_folder / "steps.csv")
    eaves.run("analyze", "steps.csv", "--csv", ".", cwd=run_folder, status=2)
    assert (run_folder / "steps.csv").read_bytes() == (run_folder / "gpu.json").read_bytes()


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_an_earlier_result_is_replaced_and_keeps_its_permissions(eaves, run_folder, mode):
    for flag in ("--json", "--html"):
        result = run_folder / "result"
        eaves.run("analyze", "cpu.json", flag, result, cwd=run_folder)
        result.chmod(mode)
        eaves.run("analyze", "gpu.json", flag, result, cwd=run_folder)
        assert "gpu.json" in result.read_text()
        assert result.stat().st_mode & 0o777 == mode


def test_a_report_names_no_home_folder(eaves, run_folder):
    report = run_folder / "report.html"
    eaves.run("analyze", run_folder / "run", "--html", report, env={"HOME": str(run_folder)})
    assert "~/run" in report.read_text()
    assert run_folder.name not in report.read_text()


def test_a_second_run_in_a_busy_folder_is_refused_and_the_first_is_whole(eaves, warm_python, tmp_path):
    body = STEPS.replace("100_000", "8") + "while not os.path.exists(sys.argv[1]):\n    time.sleep(0.05)\n"
    command = ["profile", "--finish", "-o", "run", "--", warm_python, write_job(tmp_path, body)]
    trace = tmp_path / "run/rank0.pt.trace.json.gz"
    with subprocess.Popen([eaves.path, *command, "go"], cwd=tmp_path, env=eaves.environment) as first:
        try:
            while not trace.exists() and first.poll() is None:
                time.sleep(0.05)
            recorded = trace.read_bytes()
            assert "another run is using run" in eaves.run(*command, ".", cwd=tmp_path, status=1).stderr
            with pytest.raises(Error, match="another run is using"):
                RunFolder(tmp_path / "run", ".pt.trace.json.gz", None)
        finally:
            (tmp_path / "go").touch()
    assert first.returncode == 0
    assert trace.read_bytes() == recorded
    assert json.loads((tmp_path / "run/run.json").read_text())["command"][-1] == "go"
    assert not [name for name in os.listdir(tmp_path / "run") if name.startswith((".", "earlier"))]


def secret_job(warm_python, folder):
    """It prints its arguments, names a range after one, and fails with them if `--fail yes` is among them."""
    body = "print(*sys.argv)\nif 'yes' in sys.argv:\n    raise ValueError(' '.join(sys.argv[1:]))\n"
    body += STEPS.replace("step()", "with torch.profiler.record_function(sys.argv[4]): step()")
    arguments = ["--hub_token", TOKEN, "--data", f"db://ann:{SECRETS[2]}@host/x", "--with", SECRETS[3]]
    return ["env", f"API_KEY={SECRETS[1]}", warm_python, write_job(folder, body), *arguments]


def assert_no_secret(folder):
    for path, content in contents(folder).items():
        text = os.fsencode(path) + (gzip.decompress(content) if path.suffix == ".gz" else content)
        assert not [secret for secret in (*SECRETS, "s-a-key") if secret.encode() in text], path


def test_a_sweep_stores_no_secret_and_still_resumes(eaves, warm_python, tmp_path):
    axes = ["--param", "fail=no,yes", "--param", f"db_password={SECRETS[4]}", "--skip", "3"]
    command = ["sweep", *axes, "-o", "out", "--csv", "out/csv", "--json", "-", "--"]
    command += [*secret_job(warm_python, tmp_path), "--fail", "{fail}", "{db_password}"]
    first = json.loads(eaves.run(*command, cwd=tmp_path, env=ENVIRONMENT).stdout)
    assert [point["status"] for point in first["points"]] == ["ok", "failed"]
    assert "ValueError: --hub_token *** --data db://ann:***@host/x --with ***" in first["points"][1]["message"]
    again = json.loads(eaves.run(*command, cwd=tmp_path, env=ENVIRONMENT).stdout)
    assert [point["resumed"] for point in again["points"]] == [True, True]
    assert_no_secret(tmp_path / "out")
    assert json.loads(next(tmp_path.glob("out/earlier-*/sweep.json")).read_text()) == first


@pytest.mark.slow
def test_a_tuning_stores_no_secret_and_keeps_the_one_before(eaves, warm_python, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/tune.json").write_text("earlier")
    flags = ["--budget", "30", "--only", "keep-heap", "--param", f"key={TOKEN}x,{TOKEN}y", "-o", "out"]
    command = [*secret_job(warm_python, tmp_path), "{key}"]
    result = eaves.run("tune", *flags, "--csv", "out/csv", "--", *command, cwd=tmp_path, env=ENVIRONMENT)
    assert f"--hub_token {TOKEN}" in result.stdout
    assert "--hub_token '***'" in json.loads((tmp_path / "out/tune.json").read_text())["command"]
    assert_no_secret(tmp_path / "out")
    assert next(tmp_path.glob("out/earlier-*/tune.json")).read_text() == "earlier"


def test_a_loop_that_records_itself_stores_no_secret(eaves, root, tmp_path):
    body = """
        import eaves
        with eaves.record("out", skip=1, steps=1) as run:
            for _ in range(3):
                (x @ x.T).sum()
                run.step()
        """
    environment = {**eaves.environment, "PYTHONPATH": str(root / "python"), "EAVES": str(eaves.path)}
    command = [sys.executable, write_job(tmp_path, body), "--hub_token", TOKEN]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert json.loads((tmp_path / "out/run.json").read_text())["command"][2:] == ["--hub_token", "***"]
