"""The wheel, the git URL and the CMake package, each installed outside the checkout and used from there."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from profiling import ONE_THREAD

pytestmark = pytest.mark.slow

# What manylinux lets a wheel expect of the system.
EVERY_LINUX = re.compile(r"(ld-linux.*|libc|libm|libdl|librt|libpthread|libgcc_s|libstdc\+\+)\.so")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def install(folder, requirement):
    """A new environment with nothing but the requirement."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-cache-dir", requirement)
    return folder


def check_as_a_user(environment, eaves, root, folder, job_python):
    """The job's PyTorch stays in the tests' own environment, as a user's may."""
    variables = {key: value for key, value in eaves.environment.items() if key not in ("EAVES", "PYTHONPATH")}
    options = {"cwd": folder, "env": {**variables, **ONE_THREAD, "PATH": f"{environment}/bin:/usr/bin:/bin"}}
    assert shutil.which("eaves", path=options["env"]["PATH"]) == str(environment / "bin/eaves")
    assert run("eaves", "--version", **options).stdout == eaves.run("--version").stdout
    assert "A step takes" in run("eaves", "demo", **options).stdout

    job = [job_python, root / "examples/mlp.py", "--device", "cpu"]
    recorded = json.loads(run("eaves", "profile", "-o", "run", "--json", "-", "--", *job, **options).stdout)
    assert len(recorded["ranks"][0]["steps"]) == 3
    script = "import eaves, eaves.program; print(eaves.program.find(), eaves.analyze('run').ranks[0].matrix_flops)"
    program, flops = run(environment / "bin/python", "-c", script, **options).stdout.split()
    assert Path(program).is_relative_to(environment.resolve())
    assert int(flops) == recorded["ranks"][0]["matrix_flops"] > 0


@pytest.fixture(scope="module")
def wheel(root, tmp_path_factory):
    return Path(run(root / "scripts/wheel", tmp_path_factory.mktemp("dist")).stdout.strip())


def test_the_wheel_installs(eaves, wheel, root, warm_python, tmp_path):
    glibc = int(re.search(r"-py3-none-manylinux_2_(\d+)_", wheel.name)[1])
    if platform.machine() == "x86_64" and platform.libc_ver()[1] == "2.36":
        assert glibc == 34, "docs/guides/install.md says that Debian 12's wheel runs on glibc 2.34"
    names = {Path(name).name for name in zipfile.ZipFile(wheel).namelist()}
    assert {"LICENSE", "py.typed", "sitecustomize.py"} <= names
    environment = install(tmp_path / "environment", wheel)
    check_as_a_user(environment, eaves, root, tmp_path, warm_python)


def test_the_wheel_runs_where_no_other_library_is(wheel, tmp_path):
    """In a root that holds the wheel's files and the C and C++ runtimes, and not even /proc or /sys."""
    in_root = ["unshare", "--map-root-user", f"--root={tmp_path}"]
    if subprocess.run([*in_root[:2], "--root=/", "true"], capture_output=True).returncode:
        pytest.skip("this system lets no process change its root")
    zipfile.ZipFile(wheel).extractall(tmp_path / "wheel")
    (tmp_path / "wheel/eaves/bin/eaves").chmod(0o755)
    (tmp_path / "tmp").mkdir()
    for library in re.findall(r"/\S+", run("ldd", tmp_path / "wheel/eaves/bin/eaves").stdout):
        if EVERY_LINUX.match(Path(library).name):
            (tmp_path / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, tmp_path / library[1:])
    # Without /proc, the loader has to be told where the program lies.
    options = {"env": {"PATH": os.environ["PATH"], "HOME": "/tmp", "LD_ORIGIN_PATH": "/wheel/eaves/bin"}}
    assert "A step takes" in run(*in_root, "/wheel/eaves/bin/eaves", "demo", **options).stdout
    assert "GB/s" in run(*in_root, "/wheel/eaves/bin/eaves", "machine", "--no-pytorch", "--quick", **options).stdout


def test_the_git_url_installs(eaves, root, warm_python, tmp_path):
    # A repository of the files as they are now, so that the test neither depends on the checkout's kind nor lags it.
    variables = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    repository = tmp_path / "repository"
    run("git", "init", "-q", repository, env=variables)
    git = ["git", "--git-dir", repository / ".git", "--work-tree", root]
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run(*git, "add", "--all", cwd=root, env=variables)
    run(*git, *identity, "commit", "-qm", "The working tree", cwd=root, env=variables)

    environment = install(tmp_path / "environment", f"git+{repository.as_uri()}")
    check_as_a_user(environment, eaves, root, tmp_path, warm_python)


def test_an_outside_project_builds_against_the_installed_library(eaves, root, tmp_path):
    run("cmake", "--install", root / "build", "--prefix", tmp_path / "staged")
    prefix = (tmp_path / "staged").rename(tmp_path / "moved prefix")
    for file in (prefix / "lib").rglob("*.cmake"):
        assert str(root) not in file.read_text()
    assert run(prefix / "bin/eaves", "--version").stdout == eaves.run("--version").stdout
    assert (prefix / "share/eaves/schemas/eaves.plan.schema.json").is_file()
    assert (prefix / "share/zsh/site-functions/_eaves").read_text() == eaves.run("completion", "zsh").stdout

    project = shutil.copytree(root / "examples/cpp", tmp_path / "project")
    run("cmake", "-S", project, "-B", project / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", project / "build")
    trace = root / "tests/trace/corpus/gpu.json"
    events, step, plan = run(project / "build/example", trace).stdout.split("\n", 2)
    on_gpu = re.findall(r'"cat": ?"(?:kernel|gpu_memcpy|gpu_memset)"', trace.read_text())
    assert events == f"GPU events: {len(on_gpu)}"
    mean_us = eaves.json("analyze", trace)["ranks"][0]["budget"]["mean_us"]
    assert step == f"Mean step in ns: {round(mean_us * 1000)}"
    flags = ["--cluster", "dgx-a100", "--nodes", 2, "--batch", 16, "--seq", 128, "--axes", 1, "--one-pass"]
    assert plan == eaves.run("plan", "gpt2", *flags).stdout
