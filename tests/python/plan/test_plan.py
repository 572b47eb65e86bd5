"""`eaves plan` as a user runs it, against HiGHS and against arithmetic on the plan file alone."""

import csv
import json
import math
import re
import sys

import plan_ilp
import pytest

LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 3,
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 8191,
}
GPT2 = {"model_type": "gpt2", "n_layer": 2, "n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50257}
TWO_BY_TWO = ("--cluster", "dgx-a100", "--nodes", 2, "--per-node", 2)
ELEMENT_BYTES = {"bf16": 2, "fp32": 4, "int64": 8}


@pytest.fixture
def models(tmp_path):
    for name, config in (("llama", LLAMA), ("gpt2", GPT2)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(config))
    return {"llama": tmp_path / "llama", "gpt2": tmp_path / "gpt2", "alexnet": "alexnet", "resnet50": "resnet50"}


def least_memory(eaves, *arguments):
    refusal = eaves.run("plan", *arguments, "--memory", "1MB", status=1).stderr
    return int(re.search(r"\((\d+) bytes\)", refusal)[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "cluster"),
    [
        ("alexnet", (*TWO_BY_TWO, "--batch", 16)),
        ("gpt2", ("--nodes", 3, "--per-node", 1)),
        ("llama", ("--per-node", 2, "--seq", 512)),
    ],
)
def test_the_optimum_is_that_of_the_integer_program(eaves, models, tmp_path, model, cluster):
    arguments = (models[model], *cluster, "--one-pass")
    roomy = eaves.json("plan", *arguments)
    limit = (least_memory(eaves, *arguments) + roomy["peak_bytes"]) // 2
    for memory in (roomy["memory_limit_bytes"], limit):
        plan = eaves.json("plan", *arguments, "--memory", memory, "--problems", tmp_path / "problems.json")
        document = plan_ilp.read(tmp_path / "problems.json")
        results = [plan_ilp.solve(document, problem) for problem in document["problems"]]
        assert all(finished for _, finished in results)
        assert document["gap"] == 0
        assert document["cost"] == pytest.approx(min(cost for cost, _ in results), rel=1e-6)
        # The plan costs more only where it had more in flight than the first tables charge.
        assert plan["step_us"] >= 1e6 * document["cost"] * (1 - 1e-6)
        if memory > roomy["peak_bytes"]:
            assert plan["step_us"] == pytest.approx(1e6 * document["cost"], rel=1e-6)
    assert plan["step_us"] > roomy["step_us"]


def replay(placements, moves):
    """Follows a route, checking that each move starts where the last one ended."""
    placements = list(placements)
    for move in moves:
        for axis in move["axes"]:
            assert placements[axis] == move["from"]
            placements[axis] = move["to"]
    return placements


def local_bytes(tensor, placements, mesh):
    shape = list(tensor["shape"])
    for size, placement in zip(mesh, placements, strict=True):
        if placement.startswith("S"):
            shape[int(placement[1:])] = math.ceil(shape[int(placement[1:])] / size)
    return math.prod(shape) * ELEMENT_BYTES[tensor["dtype"]]


@pytest.mark.parametrize("model", ["llama", "gpt2", "resnet50"])
@pytest.mark.parametrize("how", ["--one-pass", "--objective comm", "--random 1", "--random 2 --exhaustive"])
def test_the_plan_file_is_consistent_and_adds_up(eaves, models, model, how):
    plan = eaves.json("plan", models[model], "--cluster", "dgx-a100", "--nodes", 3, "--per-node", 2, *how.split())
    mesh = plan["mesh"]
    assert math.prod(mesh) == 6
    made = {tensor["name"]: tensor["placements"] for tensor in plan["parameters"] + plan["inputs"]}
    moves = []
    for operator in [*plan["operators"], {"inputs": plan["outputs"], "outputs": []}]:
        for taken in operator.get("inputs", []):
            source, target = made.get(taken["name"], ["R"] * len(mesh)), taken["placements"]
            value, gradient = {"B": "R"}, {"B": "P", "P": "R"}
            assert replay([value.get(p, p) for p in source], taken["forward"]) == [value.get(p, p) for p in target]
            if taken["backward"]:
                arrived = replay([gradient.get(p, p) for p in target], taken["backward"])
                assert arrived == [gradient.get(p, p) for p in source]
            moves += taken["forward"] * (2 if taken["regather"] else 1) + taken["backward"]
        moves += operator.get("statistics", [])
        made |= {output["name"]: output["placements"] for output in operator["outputs"]}

    collectives = [move for move in moves if "bytes" in move]
    volume = sum(
        move["bytes"] * (1 - 1 / math.prod(mesh[axis] for axis in move["axes"])) * (1 + (move["kind"] == "all_reduce"))
        for move in collectives
    )
    compute = sum(each.get("forward_us", 0) + each.get("backward_us", 0) for each in plan["operators"])
    assert plan["comm_bytes"] == pytest.approx(volume, rel=1e-6)
    assert plan["comm_us"] == pytest.approx(sum(move["time_us"] for move in collectives), abs=0.001 * len(moves))
    assert plan["step_us"] == pytest.approx(compute + plan["time"]["optimizer_us"] + plan["comm_us"], rel=1e-4)
    gradients = sum(local_bytes(tensor, tensor["placements"], mesh) for tensor in plan["parameters"])
    assert plan["memory"]["gradients_bytes"] == gradients
    assert plan["peak_bytes"] == sum(plan["memory"].values())


def test_a_collective_costs_what_the_collective_command_says(eaves):
    cluster = ("--cluster", "dgx-a100", "--nodes", 1)
    plan = eaves.json("plan", "llama3-8b", *cluster, "--axes", 1, "--one-pass")
    moves = [move for each in plan["operators"] for taken in each.get("inputs", []) for move in taken["backward"]]
    largest = max((move for move in moves if "bytes" in move), key=lambda move: move["bytes"])
    alone = eaves.json("collective", largest["kind"], "--bytes", largest["bytes"], *cluster)
    assert largest["time_us"] == pytest.approx(alone["time_us"], rel=1e-4)


def test_the_text_folds_layers_and_speaks_plainly(eaves):
    job = ("llama3-8b", "--nodes", 4, "--inter", "25GB/s", "--batch", 4, "--seq", 8192)
    whole = " ".join(eaves.run("plan", *job).stdout.split())
    assert re.search(r"The layout is dp \d+ x tp \d+ x pp [248]", whole)
    assert "The step as a whole is not proven the fastest" in whole
    text = eaves.run("plan", *job, "--one-pass").stdout
    prose = " ".join(text.split())
    assert re.search(r"Attention is split by heads (\d ways )?inside the node", prose)
    assert "8 of the 32 devices would be as fast" in prose
    assert "layers.0-31.self_attn" in text
    assert "estimate only" in prose
    assert all(name in text for name in ("data-parallel", "fsdp", "tensor-parallel", "volume-optimal"))
    assert len(text.splitlines()) <= 45
    assert max(map(len, text.splitlines())) <= 120


@pytest.mark.parametrize("how", [(), ("--one-pass",)])
def test_the_least_memory_that_is_named_does_fit(eaves, models, how):
    arguments = (models["llama"], *TWO_BY_TWO, *how)
    least = least_memory(eaves, *arguments)
    assert eaves.json("plan", *arguments, "--memory", least)["peak_bytes"] == pytest.approx(least, rel=1e-3)
    assert (
        "no plan fits"
        in eaves.run("plan", *arguments, "--memory", int((0.999 if how else 0.8) * least), status=1).stderr
    )


def test_files_are_written_and_do_not_depend_on_the_run(eaves, tmp_path):
    for name in "ab":
        eaves.run("plan", "alexnet", "--nodes", 2, "-o", tmp_path / name, "--csv", tmp_path / "tables")
    eaves.run("plan", "alexnet", "--nodes", 2, "--json", tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert eaves.run("plan", "alexnet", "--nodes", 2, "-o", "-", cwd=tmp_path).stdout == (tmp_path / "a").read_text()
    plan = eaves.json("plan", "alexnet", "--nodes", 2, "--one-pass", "--csv", tmp_path / "tables")
    with (tmp_path / "tables/collectives.csv").open() as lines:
        total = sum(float(row["time_us"]) for row in csv.DictReader(lines))
    assert total == pytest.approx(plan["comm_us"], abs=0.1)
    assert "reduce_scatter" in eaves.run("plan", "alexnet", "--nodes", 2, "--one-pass", "--show", "all").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--objective", "speed"), "time, comm, volume"),
        (("--memory", "lots"), "40GB"),
        (("--axes", 9), "--axes"),
        (("--ties", "dearest"), "--objective volume"),
        (("gpt2",), "one MODEL"),
    ],
)
def test_bad_usage_is_named(eaves, arguments, message):
    assert message in eaves.run("plan", "alexnet", *arguments, status=2).stderr


def test_a_model_in_hugging_faces_cache_goes_by_its_name(eaves, tmp_path):
    folder = tmp_path / "hub/models--some-one--tiny--v2"
    snapshot = folder / "snapshots/0a1b"
    for each in (snapshot, folder / "blobs", folder / "refs"):
        each.mkdir(parents=True)
    (folder / "blobs/9f8e").write_text(json.dumps(LLAMA))
    (folder / "refs/main").write_text("0a1b")
    (snapshot / "config.json").symlink_to("../../blobs/9f8e")
    home = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": ""}
    for model in ("some-one/tiny--v2", folder, f"{snapshot}/", "config.json", "."):
        assert eaves.json("graph", model, env=home, cwd=snapshot)["name"] == "some-one/tiny--v2"
    assert "hf download some-one/large config.json" in eaves.run("plan", "some-one/large", env=home, status=1).stderr


@pytest.mark.parametrize("command", ["plan", "graph"])
def test_the_model_is_not_overwritten(eaves, models, command):
    config = models["llama"] / "config.json"
    assert "destroy" in eaves.run(command, config, "--json", config, status=2).stderr
    assert json.loads(config.read_text()) == LLAMA


@pytest.mark.slow
def test_data_parallelism_splits_the_batch_of_a_model_that_takes_the_sequence_first(eaves, root, tmp_path):
    sys.path.insert(0, str(root / "tests/python/parallel"))
    import parallel_models
    from eaves import export

    for recurrent, batch, seq in ((False, 8, 12), (False, 8, 8), (True, 8, 12)):
        export(*parallel_models.sequence_first(batch, seq, recurrent)).save(tmp_path / "graph.json")
        plan = eaves.json("plan", tmp_path / "graph.json", *TWO_BY_TWO, "--batch", batch, "--seq", seq)
        replicated = next(each for each in plan["baselines"] if each["name"] == "data-parallel")
        assert replicated["comm_bytes"] == pytest.approx(2 * 0.75 * 4 * plan["model"]["trainable_parameters"], abs=8)
        job = eaves.json("estimate", tmp_path / "graph.json", "--per-node", 4)
        assert (job["batch"], job["seq"], job["layouts"][0]["dp"]) == (batch, seq, 4)


@pytest.mark.slow
def test_a_mean_over_the_batch_does_not_make_it_a_sequence(eaves, tmp_path):
    import torch
    from eaves import export

    class Centred(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x - x.mean(0, keepdim=True)).square().mean(0).sum()

    export(Centred(16, 16), (torch.randn(8, 6, 16),)).save(tmp_path / "graph.json")
    assert eaves.json("estimate", tmp_path / "graph.json", "--per-node", 4, "--batch", 8)["batch"] == 8


@pytest.mark.slow
def test_data_parallelism_sends_only_gradients_whatever_the_model(eaves, root, tmp_path):
    sys.path[:0] = [str(root / "python"), str(root / "examples")]
    import models as examples
    from eaves import export

    for name in ("vit", "bert", "gpt2", "llama", "t5"):
        export(*getattr(examples, name)()).save(tmp_path / "graph.json")
        plan = eaves.json("plan", tmp_path / "graph.json", *TWO_BY_TWO)
        replicated = next(each for each in plan["baselines"] if each["name"] == "data-parallel")
        gradients = 2 * 0.75 * 4 * plan["model"]["trainable_parameters"]
        assert plan["warnings"] == []
        # Less where a smaller tensor made from a table can be reduced in the table's place.
        assert 0.9 * gradients <= replicated["comm_bytes"] <= gradients + 8, name
        assert plan["gap"] < 0.01
