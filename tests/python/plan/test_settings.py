"""The settings that `eaves estimate` prints, as the frameworks' own parsers read them."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

DENSE = "llama3-8b --nodes 4 --batch 64 --seq 8192"
SPARSE = "qwen3-30b-a3b --nodes 4 --batch 128 --seq 4096"
JOBS = [
    DENSE,
    f"{DENSE} --tp 2 --pp 4 --interleave 3 --zero 0 --recompute full",
    f"{DENSE} --tp 2 --pp 2 --interleave 7 --recompute none",
    f"{DENSE} --tp 1 --pp 4 --interleave 1",
    f"{DENSE} --tp 4 --pp 1 --cp 2 --recompute selective",
    f"{DENSE} --tp 1 --pp 1 --zero 3 --shard 8 --grad-dtype bf16",
    SPARSE,
    f"{SPARSE} --ep 8 --tp 2 --pp 2 --routing drop --recompute selective",
]
ONLY = {
    "torchtitan": [
        f"{DENSE} --pp 4 --schedule zb-v --zero 2",
        f"{SPARSE} --pp 2 --schedule dualpipe --interleave 2 --zero 2",
    ],
    "megatron_lm": [f"{DENSE} --pp 2 --fp8 tensor", f"{SPARSE} --tp 2 --etp 2 --pp 4 --mtp on --routing balanced"],
}


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torchtitan", "megatron_lm"])
def test_a_framework_takes_its_settings_for_the_layout_that_was_priced(eaves, root, framework):
    packages = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eaves/trainers"
    if not packages.is_dir():
        pytest.skip("torchtitan and megatron-core are absent; `scripts/test --full` installs them")
    jobs, expected = [], []
    for flags in JOBS + ONLY[framework]:
        result = eaves.json("estimate", *flags.split(), "--framework", framework.removesuffix("_lm"))
        settings, stages = result["settings"][framework], result["settings"]["stage_layers"]
        assert f"=={settings['version']}\n" in (root / "scripts/trainer_requirements.txt").read_text()
        assert settings["layout_index"] == 0, flags
        experts = 128 if flags.startswith(SPARSE) else 0
        notes = " ".join(settings["notes"])
        jobs.append(
            {"flags": settings["flags"], "notes": notes, "devices": 32, "layers": sum(stages), "experts": experts}
        )
        expected.append(result["layouts"][0] | {"stages": stages})
    command = [sys.executable, "-B", "-Wignore", Path(__file__).with_name("trainer_parsers.py"), framework]
    environment = os.environ | {"PYTHONPATH": str(packages)}
    done = subprocess.run(command, input=json.dumps(jobs), env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    for job, parsed, layout in zip(jobs, json.loads(done.stdout), expected, strict=True):
        assert parsed == {key: layout[key] for key in parsed}, job["flags"]


def test_each_framework_gets_the_fastest_layout_that_it_can_run(eaves):
    result = eaves.json("estimate", *DENSE.split(), "--pp", 4, "--tp", 1, "--zero", 1)
    megatron, torchtitan = result["settings"]["megatron_lm"], result["settings"]["torchtitan"]
    schedules = [layout["schedule"] for layout in result["layouts"]]
    assert set(schedules) == {"1f1b", "zb-v"}
    assert megatron["layout_index"] == schedules.index("1f1b")
    assert (torchtitan["flags"], torchtitan["layout_index"]) == ("", None)
    assert "no ZeRO-1" in torchtitan["notes"][0]


def test_the_text_has_the_same_settings_and_can_be_pasted(eaves):
    flags = [*DENSE.split(), "--tp", 2, "--pp", 4, "--interleave", 3, "--zero", 0]
    settings = eaves.json("estimate", *flags)["settings"]
    text = eaves.run("estimate", *flags).stdout
    line = next(line for line in text.replace("\\\n", "").splitlines() if line.startswith("Megatron-LM"))
    assert shlex.split(line)[1:] == shlex.split(settings["megatron_lm"]["flags"])
    statements = text[text.index("config.") : text.index("For release")]
    assert statements.replace("\\\n", "").split() == settings["torchtitan"]["flags"].split()
    compile(statements, "the settings", "exec")
