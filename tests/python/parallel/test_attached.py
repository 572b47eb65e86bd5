"""Plans that attach to a module, on real ranks over gloo. attached_worlds.py starts them."""

import json
import subprocess
from pathlib import Path

import pytest
from attached_cases import CASES
from attached_models import CONFIGS
from profiling import PYTHON

HERE = Path(__file__).parent

QUICK = ["decoder --dp 2", "decoder --zero 3", "decoder --tp 2", "decoder --cp 2", "decoder --pp 2", "classifier"]
ON_TWO = [
    "resnet --dp 2",
    "vit --tp 2 --sequence-parallel off",
    "vit --zero 3 --recompute full",
    "llama --tp 2 --sequence-parallel off",
    "llama --pp 2",
    "llama --zero 2 --micro-batch 1",
    "gpt2 --cp 2",
    "gpt2 --zero 3 --recompute selective",
    "mixtral_config --ep 2",
]
ON_FOUR = [
    "classifier",
    "resnet --zero 3",
    "vit --tp 2",
    "vit --pp 2",
    "llama --tp 2 --zero 3 --recompute full",
    "llama --cp 2 --pp 2",
    "llama --pp 4",
    "llama --zero 3 --shard 2 --micro-batch 1",
    "llama_config --tp 2 --pp 2",
    "gpt2 --tp 2",
    "gpt2 --pp 2",
    "decoder --cp 2 --tp 2",
    "decoder --cp 2 --tp 2 --sequence-parallel on --zero 3",
    "decoder --cp 2 --recompute selective",
    "decoder --pp 2 --tp 2 --interleave 2 --recompute full",
    "decoder --pp 2 --zero 1",
    "mixtral_config --ep 4",
    "mixtral_config --ep 2 --zero 3",
    "mixtral_config --ep 2 --pp 2",
]
# These models are smaller than the messages in which the ranks add up a loss, so their bytes say nothing.
LOSSES = ["rooted --dp 4", "penalised --dp 4", "masked --dp 4"]


def run_world(eaves, ranks, jobs):
    done = subprocess.run(
        [PYTHON, HERE / "attached_worlds.py", eaves.path, str(ranks), *jobs],
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert done.returncode == 0, done.stderr
    return {row["job"]: row for row in map(json.loads, done.stdout.splitlines())}


def assert_as_one_process(row, counts_bytes=True):
    assert "failure" not in row, row["failure"]
    # Hugging Face computes its language models' losses in fp32, and Llama's norms too.
    limit = 1e-6 if row["job"].startswith(("gpt2", "llama", "mixtral")) else 1e-9
    assert max(row["loss_error"], row["gradient_error"], row["buffer_error"]) < limit
    if counts_bytes:
        assert row["sent_bytes"] == pytest.approx(row["predicted_bytes"], rel=0.1)


@pytest.fixture(scope="module")
def quick(eaves):
    return run_world(eaves, 2, QUICK)


@pytest.fixture(scope="module")
def on_two(eaves):
    return run_world(eaves, 2, ON_TWO)


@pytest.fixture(scope="module")
def on_four(eaves):
    return run_world(eaves, 4, [*ON_FOUR, *LOSSES, *CASES])


@pytest.mark.parametrize("job", QUICK)
def test_each_kind_of_parallelism(quick, job):
    assert_as_one_process(quick[job])


@pytest.mark.slow
@pytest.mark.parametrize("job", ON_TWO)
def test_real_models_on_two_ranks(on_two, job):
    assert_as_one_process(on_two[job])


@pytest.mark.slow
@pytest.mark.parametrize("job", ON_FOUR + LOSSES)
def test_mixes_on_four_ranks(on_four, job):
    assert_as_one_process(on_four[job], counts_bytes=job not in LOSSES)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_everyday_training(on_four, case):
    """The assertions are in attached_cases.py, and run on the ranks."""
    assert "failure" not in on_four[case], on_four[case]["failure"]


@pytest.mark.slow
def test_a_configs_plan_is_verified_and_shown_beside_its_profile(eaves, root, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS["llama_config"]))
    flags = ["--batch", 4, "--seq", 16, "--dtype", "fp32", "--per-node", 2, "--tp", 2, "-o", tmp_path / "plan.json"]
    planned = eaves.json("plan", tmp_path, *flags)["runtime"]["layout"]
    assert eaves.json("verify", tmp_path, "--plan", tmp_path / "plan.json", "--python", PYTHON)["passed"]

    (tmp_path / "train.py").write_text(
        f"""import sys
sys.path.insert(0, {str(root / "python")!r})
import eaves, torch, transformers
module = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained("."))
model = eaves.parallelize(module, "plan.json")
optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.arange(64).view(4, 16)
while True:
    optimizer.zero_grad()
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimizer.step()
"""
    )
    job = [PYTHON, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2, "train.py"]
    text = eaves.run("profile", "-o", "run", "--steps", 2, "--", *job, cwd=tmp_path).stdout
    assert "The step was planned at" in text
    rank = eaves.json("analyze", tmp_path / "run")["ranks"][0]
    assert rank["planned_step_us"] == pytest.approx(planned["step_us"], abs=1)
    assert rank["planned_peak_bytes"] == planned["tensor_bytes"]
    assert rank["memory"][0]["peak_bytes"] == pytest.approx(planned["tensor_bytes"], rel=0.3)
