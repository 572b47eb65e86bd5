"""One-pass plans and `eaves verify`, on real ranks over gloo. parallel_worlds.py starts them."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from profiling import PYTHON

HERE = Path(__file__).parent

from eaves.parallel import PlanError  # noqa: E402
from eaves.parallel.plan import read_plan  # noqa: E402

EXAMPLES = ["mlp", "alexnet", "resnet", "vit", "bert", "gpt2", "llama"]
AWKWARD = ["tied", "convolutions", "scores", "dropping", "wide"]
# Hugging Face computes their losses in fp32, and Llama's norms too.
PARTLY_FP32 = {"gpt2", "llama"}


def run_worlds(eaves, folder, *arguments):
    command = [PYTHON, HERE / "parallel_worlds.py", eaves.path, "--keep", folder, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr
    return {**json.loads(done.stdout), "stderr": done.stderr, "folder": folder}


def assert_trains_as_one_process(rows):
    assert rows
    for row in rows:
        limit = 1e-6 if row["model"] in PARTLY_FP32 else 1e-9
        assert max(row["loss_error"], row["gradient_error"], row["buffer_error"]) < limit, row
        # No plan counts the 10 numbers of the buffer that follows the activations.
        assert row["sent_bytes"] == pytest.approx(row["predicted_bytes"], rel=0.02, abs=120), row


@pytest.fixture(scope="module")
def two_ranks(eaves, tmp_path_factory):
    models = ["tied", "convolutions", "wide", "evasive"]
    return run_worlds(eaves, tmp_path_factory.mktemp("plans"), "--models", *models, "--worlds", "1x2", "--seeds", "2")


@pytest.fixture(scope="module")
def examples(eaves, tmp_path_factory):
    flags = ["--worlds", "2x1", "2x2", "--seeds", "1", "--first-seed", "2"]
    return run_worlds(eaves, tmp_path_factory.mktemp("plans"), "--models", *EXAMPLES, *flags)


@pytest.fixture(scope="module")
def awkward(eaves, tmp_path_factory):
    flags = ["--worlds", "2x2", "--cases", "2x2", "--steps", "2"]
    return run_worlds(eaves, tmp_path_factory.mktemp("plans"), "--models", *AWKWARD, *flags)


def test_two_ranks_train_as_one_process(two_ranks):
    assert_trains_as_one_process([row for row in two_ranks["rows"] if row["model"] != "evasive"])


def test_a_wrong_gradient_is_seen(two_ranks):
    errors = [row["gradient_error"] for row in two_ranks["rows"] if row["model"] == "evasive"]
    assert errors == pytest.approx([0.5] * 3)


def test_the_kernel_counts_the_planned_bytes(two_ranks):
    rows = [row for row in two_ranks["rows"] if row["model"] == "wide"]
    assert [row["socket_bytes"] for row in rows] == pytest.approx([row["predicted_bytes"] for row in rows], rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("model", EXAMPLES)
def test_best_and_random_plans_on_two_and_four_ranks(examples, model):
    rows = [row for row in examples["rows"] if row["model"] == model]
    assert len(rows) == 4
    assert_trains_as_one_process(rows)


@pytest.mark.slow
def test_awkward_models_with_every_kind_of_move(awkward):
    assert_trains_as_one_process(awkward["rows"])
    collectives = ["all_gather", "reduce_scatter", "all_reduce", "all_to_all"]
    wanted = {"slice", "pad", "keep_one", "regather", "statistics all_reduce", "statistics all_gather", *collectives}
    wanted |= {f"{kind} hierarchical" for kind in collectives[:3]}
    assert wanted <= {feature for row in awkward["rows"] for feature in row["features"]}


@pytest.mark.slow
def test_training_loops_checkpoints_and_refusals(awkward):
    """The assertions are in parallel_cases.py, and run on the ranks."""
    assert "checkpoints_load_under_another_plan_and_into_the_plain_model" in awkward["cases"]


@pytest.mark.slow
def test_a_failed_rank_is_named_and_no_process_is_left(awkward):
    faults = awkward["faults"]
    assert [each["left"] for each in faults.values()] == [0, 0, 0]
    assert faults["killed"]["error"] == "rank 2 was killed by SIGKILL"
    assert faults["gone"]["error"].endswith("rank 2 died or froze")
    assert "hung" in faults["hung"]["error"]
    assert "a collective has waited 1 s: rank 2 did not reach it" in awkward["stderr"]


def verify(eaves, two_ranks, model, *flags, **options):
    plan = two_ranks["folder"] / f"{model} 1x2 best"
    return eaves.run("verify", f"{HERE}/parallel_models.py:{model}", "--plan", plan, *flags, **options)


@pytest.mark.slow
def test_verify_builds_the_model_in_the_planned_type(eaves, two_ranks):
    result = json.loads(verify(eaves, two_ranks, "wide", "--python", PYTHON, "--per-node", 2, "--json", "-").stdout)
    assert (result["passed"], result["ranks"], result["precision"]) == (True, 2, "fp64")
    assert max(result["loss_error"], result["gradient_error"]) < 1e-12
    planned = json.loads((two_ranks["folder"] / "wide 1x2 best").read_text())["comm_bytes"]
    assert result["measured_bytes"] == result["predicted_bytes"] == planned > 0


@pytest.mark.slow
def test_verify_finds_the_planned_batch_when_the_sequence_comes_first(eaves, tmp_path):
    import parallel_models
    from eaves import export

    export(*parallel_models.sequence_first(batch=10), tmp_path / "graph.json")
    eaves.run("plan", tmp_path / "graph.json", "--per-node", 2, "--random", 1, "-o", tmp_path / "plan.json")
    model = f"{HERE}/parallel_models.py:sequence_first"
    assert eaves.json("verify", model, "--plan", tmp_path / "plan.json", "--python", PYTHON)["passed"]


@pytest.mark.slow
def test_verify_trips_its_gate(eaves, two_ranks):
    text = verify(eaves, two_ranks, "evasive", "--python", PYTHON, status=3).stdout
    assert "error 5.0e-01, in " in text
    assert "does not train as one process does" in text


@pytest.mark.slow
def test_verify_refuses_a_hook_that_a_copy_would_lose(eaves, two_ranks):
    plan = two_ranks["folder"] / "wide 1x2 best"
    done = eaves.run("verify", f"{HERE}/parallel_models.py:hooked", "--plan", plan, "--python", PYTHON, status=1)
    assert re.search(r"parallel_models\.py:\d+: this is a gradient hook on 0\.weight", done.stderr)


@pytest.mark.slow
def test_verify_does_not_let_rounding_build_up(eaves, tmp_path):
    model, plan = f"{HERE}/parallel_models.py:steep", tmp_path / "plan.json"
    eaves.run("plan", model, "--python", PYTHON, "--per-node", 2, "--random", 1, "-o", plan)
    result = eaves.json("verify", model, "--plan", plan, "--python", PYTHON, "--steps", 8)
    assert (result["precision"], round(result["loss"], -3)) == ("fp32", 7000)
    assert 0 < result["gradient_error"] < 1e-5


def test_verify_refuses_wrong_flags_before_it_starts(eaves, two_ranks):
    plan = two_ranks["folder"] / "wide 1x2 best"
    assert "file.py:function" in eaves.run("verify", "gpt2", "--plan", plan, status=2).stderr
    assert "--plan" in eaves.run("verify", "model.py:build", status=2).stderr
    assert "destroy" in verify(eaves, two_ranks, "wide", "--json", plan, status=2).stderr
    for flag, value in (("--steps", 1), ("--device", "tpu"), ("--timeout", "soon"), ("--tolerance", "tight")):
        assert flag in verify(eaves, two_ranks, "wide", flag, value, status=2).stderr
    assert "describe 4 nodes of 2 devices" in verify(eaves, two_ranks, "wide", "--nodes", 4, status=1).stderr
    huge = two_ranks["folder"] / "huge.json"
    huge.write_text(json.dumps(json.loads(plan.read_text()) | {"peak_bytes": 2**50}))
    assert "of memory for its 2 ranks" in eaves.run("verify", "model.py:build", "--plan", huge, status=1).stderr


def test_plan_files_as_users_keep_them(eaves, two_ranks, tmp_path):
    path = tmp_path / "plan.json"
    text = (two_ranks["folder"] / "tied 1x2 best").read_text()
    path.write_text(text)
    clean = read_plan(path)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_plan(path) == clean
    for encoding in ("utf-16", "utf-16-le"):
        path.write_bytes(text.encode(encoding))
        with pytest.raises(PlanError, match="iconv -f UTF-16 -t UTF-8"):
            read_plan(path)
    path.write_text(text.replace('"version": 1', '"version": "1"', 1))
    assert read_plan(path) == clean

    for content, message in (
        (text[: len(text) // 2], "plan.json is not JSON"),
        ("[]", "is not a plan"),
        (text.replace('"version": 1', '"version": 2', 1), "version 2 is newer"),
        (text.replace('"mesh"', '"grid"'), "damaged: 'mesh' is missing"),
        (text.replace('["R"]', '["Q"]'), "damaged: 'Q' is not a placement"),
        (eaves.run("plan", "alexnet", "--per-node", 2, "--one-pass", "--json", "-").stdout, "is an estimate only"),
    ):
        path.write_text(content)
        with pytest.raises(PlanError, match=message):
            read_plan(path)
    with pytest.raises(PlanError, match=r"absent\.json: No such file"):
        read_plan(tmp_path / "absent.json")
