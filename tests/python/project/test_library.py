"""`import eaves`: results as objects."""

import copy
import inspect
import pickle
import pkgutil
import re
import shutil
import subprocess
import sys

import eaves as library
import pytest


@pytest.fixture(autouse=True)
def the_tested_program(eaves, monkeypatch):
    monkeypatch.setenv("EAVES", str(eaves.path))
    monkeypatch.setenv("XDG_CACHE_HOME", eaves.environment["XDG_CACHE_HOME"])


@pytest.fixture
def stored(root):
    return root / "tests/stored/0.1"


@pytest.fixture
def trace(root, tmp_path):
    """Two kernels, of 50.5 and 90 us, and markup for an operator; cut short, and named like a flag."""
    text = (root / "tests/trace/corpus/gpu.json").read_text().replace("MmBackward0", "<img src=x>&")
    (tmp_path / "--gpu [a,b].json").write_text(text[: text.rindex("]")])
    return tmp_path / "--gpu [a,b].json"


def analyze(trace):
    with pytest.warns(library.ResultWarning) as caught:
        result = library.analyze(trace)
    assert "truncated" in str(caught[0].message)
    assert caught[0].filename == __file__
    return result


def test_importing_and_analysing_import_neither_pytorch_nor_pandas(root, stored):
    script = (
        "import sys, eaves; eaves.analyze(sys.argv[1])._repr_html_(); print({'torch', 'pandas'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, stored / "run"]
    assert subprocess.run(command, cwd=root / "python", capture_output=True, check=True).stdout == b"set()\n"


def test_help_and_the_version_need_no_pytorch(eaves, root):
    script = "import eaves, pydoc; print(pydoc.render_doc(eaves), eaves.__version__)"
    said = subprocess.run([sys.executable, "-S", "-c", script], cwd=root / "python", capture_output=True, text=True)
    assert said.stdout.split()[-1:] == eaves.run("--version").stdout.split()[-1:], said.stderr


def test_the_command_finds_its_program_after_an_editable_install(root, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/eaves").symlink_to(shutil.which("printf"))
    script = f"import eaves.program; eaves.__path__.append({str(tmp_path)!r}); eaves.program.main()"
    assert subprocess.check_output([sys.executable, "-c", script, "ran"], cwd=root / "python") == b"ran"


def test_no_submodule_can_take_a_public_name():
    assert not {module.name for module in pkgutil.iter_modules(library.__path__)} & set(library._HOMES)


@pytest.mark.parametrize("command", ["analyze", "compare", "plan", "estimate", "sweep", "tune"])
def test_the_keywords_are_the_commands_flags(eaves, command):
    flags = set(re.findall(r"^  (?:-o, )?--([\w-]+)", eaves.run(command, "--help").stdout, re.MULTILINE))
    parameters = inspect.signature(getattr(library, command)).parameters.values()
    keywords = {each.name.replace("_", "-") for each in parameters if each.kind == each.KEYWORD_ONLY}
    assert keywords - {"output"} == flags - {
        "output",
        "json",
        "csv",
        "html",
        "show",
        "top",
        "problems",
        "events",
        "perfetto",
        "node-trial",
    }


def test_a_profile_has_the_json_as_attributes(eaves, trace, monkeypatch):
    monkeypatch.chdir(trace.parent)
    result = analyze(trace.name)
    gpu = result.ranks[0].gpus[0]
    assert (gpu.kernel_count, gpu.kernel_us, result.projection) == (2, 140.5, None)
    assert type(gpu.copy_us) is float
    assert result.to_dict() == eaves.json("analyze", "--", trace.name, cwd=trace.parent)
    assert str(result) == eaves.run("analyze", "--", trace.name, cwd=trace.parent).stdout.rstrip()
    assert pickle.loads(pickle.dumps(result)) == copy.deepcopy(result) == result
    assert "kernel_count" in dir(gpu)
    assert "kernel_count=2" in repr(result.ranks[0].gpus)
    with pytest.raises(AttributeError, match="kernels"):
        _ = gpu.kernels
    with pytest.raises(AttributeError, match="read-only"):
        gpu.kernel_count = 3

    result.save("saved/result.json")
    result.save_report("report.html")
    assert (trace.parent / "report.html").read_text().startswith("<!doctype html>")
    assert library.load("saved/result.json") == library.load("saved/result.json", library.Profile) == result
    with pytest.raises(library.Error, match=r"'eaves\.profile', not 'eaves\.plan'"):
        library.load("saved/result.json", library.Plan)
    with pytest.raises(library.Error, match="has no report"):
        library.load("saved/result.json").save_report("report.html")


def test_tables_convert_to_pandas(trace, stored):
    import pandas

    ranks = analyze(trace).ranks
    kernels = ranks[0].kernels.to_pandas()
    assert list(kernels.columns) == list(ranks[0].kernels[0].to_dict())
    assert (kernels.time_us.sum(), str(kernels.calls.dtype)) == (140.5, "Int64")
    assert ranks[0].kernels[:0].to_pandas().dtypes.equals(kernels.dtypes)

    operators = ranks.to_pandas("operators").set_index("name")
    assert list(operators.loc["aten::mm", ["rank", "matrix_flops"]]) == [0, 2 * 8 * 4 * 2]
    assert operators.loc["<img src=x>&", "flops"] is pandas.NA
    huge = library.Table(type(ranks[0].operators[0]), [{"flops": 2**53 + 1}, {"flops": None}])
    assert int(huge.to_pandas().flops[0]) == 2**53 + 1
    assert list(library.load(stored / "sweep.json").points.to_pandas()["settings.threads"]) == [1, 2]
    with pytest.raises(KeyError, match="it has steps, gpus"):
        ranks.to_pandas("budget")


def test_compare_plan_and_estimate_follow_the_commands(eaves, stored):
    run = stored / "run"
    steps = [step.wall_us for step in library.analyze(run, step=range(3, 5)).ranks[0].steps]
    fast, slow = sorted((3, 4), key=lambda number: steps[number - 3])
    comparison = library.compare(run, run, step_a=fast, step_b=[slow], fail_slower="0%")
    assert comparison.gate_tripped is (comparison.verdict == "slower")
    assert comparison.step_ratio == pytest.approx(max(steps) / min(steps))

    plan = library.plan(library.load(stored / "graph.json"), cluster=library.load(stored / "cluster.json"), memory=1e9)
    flags = ["--cluster", stored / "cluster.json", "--memory", "1GB"]
    assert plan.to_dict() == eaves.json("plan", stored / "graph.json", *flags)
    assert plan.parameters[0].shape == [8, 16]

    estimate = library.estimate("gpt2", nodes=[1, 2], per_node=2, batch=8, tp=2, zero=0, sequence_parallel=False)
    assert [point.devices for point in estimate.scaling] == [2, 4]
    assert {(each.tp, each.zero, each.sequence_parallel) for each in estimate.layouts} == {(2, 0, False)}
    for result in (comparison, plan, estimate):
        assert result._repr_html_().startswith("<iframe")


def test_whatif_follows_the_command(eaves, stored):
    run = stored / "run"
    expected = eaves.json("whatif", run, "--faster", "compute=2", "--faster", "host=inf")
    for faster in ({"compute": 2, "host": float("inf")}, ["compute=2", "host=inf"], expected["whatif"]):
        assert library.whatif(run, faster=faster).to_dict() == expected
    assert library.whatif(run, faster="compute=2").critical_path.to_pandas().time_us.sum() > expected["step_us"]
    with pytest.raises(library.UsageError, match="did you mean compute"):
        library.whatif(run, faster="compte=2")


def test_errors_carry_the_programs_message(eaves, stored, tmp_path, monkeypatch):
    missing = tmp_path / "missing.json"
    with pytest.raises(library.Error) as caught:
        library.analyze(missing)
    assert type(caught.value) is library.Error
    assert f"eaves: {caught.value}\n" == eaves.run("analyze", missing, status=1).stderr
    with pytest.raises(library.UsageError, match="a100-sxm-80gb"):
        library.analyze(stored / "run", gpu="a100")
    with pytest.raises(library.UsageError, match="takes a path or a name"):
        library.compare(library.load(stored / "profile.json"), stored / "run")
    for content, cause in (("{", "not valid JSON"), ("[]", "has no `format`"), ('{"format": "x"}', "format is 'x'")):
        missing.write_text(content)
        with pytest.raises(library.Error, match=cause):
            library.load(missing)
    for encoding in ("utf-16", "utf-16-le"):
        missing.write_bytes((stored / "profile.json").read_text().encode(encoding))
        with pytest.raises(library.Error, match="iconv -f UTF-16 -t UTF-8"):
            library.load(missing)
    monkeypatch.setenv("EAVES", str(tmp_path / "absent"))
    with pytest.raises(library.Error, match=r"cannot run .*absent"):
        library.analyze(stored / "run")


@pytest.mark.slow
def test_a_notebook_shows_the_report(trace, tmp_path):
    from playwright.sync_api import sync_playwright

    result = analyze(trace)
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f'<meta charset="utf-8">{result._repr_html_()}{result.ranks[0].operators._repr_html_()}')
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(notebook.as_uri())
        assert "<img src=x>&" in page.inner_text("table")
        report = page.frames[1]
        report.click("#theme")
        assert report.evaluate("document.documentElement.dataset.theme") == "dark"
        report.locator("nav a").last.click()
        report.wait_for_function("scrollY > 0")
        assert "takes" in report.inner_text("h1")
        assert page.locator("img").count() == report.locator("img").count() == 0


@pytest.mark.slow
def test_a_type_checker_knows_the_attributes(root, tmp_path):
    code = "from eaves.commands import *\ngpu = analyze().ranks[0].gpus[0]\nreveal_type(gpu.kernel_count)\ngpu.typo"
    command = [sys.executable, "-m", "mypy", "--no-site-packages", "--cache-dir", tmp_path, "-c", code]
    said = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout
    assert re.search(r'Revealed type is "(builtins\.)?int"', said)
    assert '"Gpu" has no attribute "typo"' in said


@pytest.mark.slow
def test_sweep_tune_and_verify_follow_the_commands(eaves, root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = [sys.executable, root / "examples/mlp.py", "--device", "cpu", "--batch", "{batch}"]
    sweep = library.sweep(job, threads=[1], param={"batch": [8, 16]}, skip=3)
    assert [point.samples_per_second * point.step_us for point in sweep.points] == pytest.approx([8e6, 16e6], rel=1e-3)
    tuning = library.tune([*job[:-2], "--steps", "9"], only=["tf32"])
    assert (tuning.winner, tuning.command) == ([], tuning.default_command)

    model = f"{root}/examples/models.py:mlp"
    plan = library.plan(model, nodes=1, per_node=2, batch=4, dtype="fp64")
    assert library.verify(model, plan=plan, steps=2).passed is True
