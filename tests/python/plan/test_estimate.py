"""eaves estimate, as a user runs it."""

import csv
import json
import sys
from itertools import pairwise

import pytest

LAYOUT = "--dp 2 --tp 4 --pp 2 --micro-batch 1 --interleave 1 --zero 1 --recompute none --sequence-parallel on"
LLAMA = "llama3-8b --nodes 2 --batch 16 --seq 4096"


def estimate(eaves, flags):
    return eaves.json("estimate", *flags.split())


def printed(eaves, flags):
    """The text, without its line breaks."""
    return " ".join(eaves.run("estimate", *flags.split()).stdout.split())


def parts(layout, suffix):
    wholes = ("step_", "peak_", "tensor_bytes")
    return sum(value for key, value in layout.items() if key.endswith(suffix) and not key.startswith(wholes))


def test_a_search_lists_what_fits_and_says_why_the_rest_does_not(eaves):
    result = estimate(eaves, f"{LLAMA} --tokens 1.5T")
    assert (result["format"], result["version"]) == ("eaves.estimate", 1)
    layouts, limit = result["layouts"], result["memory_limit_bytes"]
    assert all(a["step_us"] <= b["step_us"] for a, b in pairwise(layouts))
    assert all(each["fits"] and each["peak_bytes"] <= limit and each["reason"] is None for each in layouts)
    assert result["too_large"]
    assert all(each["peak_bytes"] > limit and "over the limit" in each["reason"] for each in result["too_large"])

    best = layouts[0]
    seconds = best["step_us"] / 1e6
    assert parts(best, "_us") == pytest.approx(best["step_us"])
    assert parts(best, "_bytes") == pytest.approx(best["peak_bytes"])
    assert best["days"] == pytest.approx(1.5e12 / (16 * 4096) * seconds / 86400)
    products = 32 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14336) + 4096 * 128256
    flops = 16 * 4096 * (6 * products + 32 * 6 * 4096 * 4096)
    assert best["mfu"] == pytest.approx(flops / seconds / (16 * 989.4e12))

    names = ["dp", "tp", "pp", "micro_batch", "interleave", "zero", "recompute", "cp", "schedule"]
    flags = " ".join(f"--{name.replace('_', '-')} {best[name]}" for name in names)
    flags += " --sequence-parallel " + ("on" if best["sequence_parallel"] else "off")
    assert estimate(eaves, f"{LLAMA} --tokens 1500B {flags}")["layouts"] == [best]


def test_one_layout_is_priced_even_if_it_does_not_fit(eaves):
    (layout,) = estimate(eaves, f"{LLAMA} {LAYOUT} --memory 8GiB")["layouts"]
    assert not layout["fits"]
    assert "over the limit of 8.00 GiB on pipeline rank 0: optimizer state takes" in layout["reason"]
    assert "does not fit" in eaves.run("estimate", *f"{LLAMA} {LAYOUT} --memory 8GiB".split()).stdout


def test_a_job_that_fits_nowhere_says_what_it_needs(eaves, tmp_path):
    # 70.6 billion parameters of 16 bytes, on devices that have 73.9 GiB for tensors.
    text = printed(eaves, f"llama3-70b --batch 8 --tokens 1T --html {tmp_path / 'page.html'}")
    assert "alone take 1.03 TiB, which needs at least 15 devices (--nodes 2)" in text
    assert "for 1T tokens" not in (tmp_path / "page.html").read_text()
    assert "132 GiB" in printed(eaves, "llama3-70b --batch 8 --show layouts --top 1")
    assert "alone take" not in printed(eaves, "gpt2 --per-node 1 --batch 4096 --micro-batch 4096")


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--batch 16", None),
        ("", "with no --batch"),
        ("--batch 512 --nodes 3", "over all 24 devices; 504 or 528 allows it"),
        ("--batch 512 --nodes 3 --pp 3", None),
        (
            "--batch 16 --gpu t4",
            "has no bf16 peak, so matrix multiplications are estimated at its fp32 peak; try --dtype fp16",
        ),
        ("--batch 16 --gpu t4 --dtype fp16", None),
    ],
)
def test_a_costly_default_is_named(eaves, flags, warning):
    warnings = estimate(eaves, f"gpt2 {flags}")["warnings"]
    assert [warning in each for each in warnings] == ([True] if warning else [])


def test_a_narrow_loss_halves_the_logits(eaves):
    flags = "gpt2 --per-node 1 --batch 4 --micro-batch 4 --recompute none --loss-dtype"
    wide, narrow = (estimate(eaves, f"{flags} {dtype}")["layouts"][0] for dtype in ("fp32", "bf16"))
    assert estimate(eaves, f"{flags} bf16")["loss_dtype"] == "bf16"
    logits = 4 * 1024 * 50257
    assert wide["activation_bytes"] - narrow["activation_bytes"] == pytest.approx(2 * logits, rel=1e-3)
    assert (wide["working_bytes"], narrow["working_bytes"]) == (8 * logits, 4 * logits)


def test_the_summary_always_has_data_parallelism_alone(eaves):
    flags = "llama3-8b --batch 8 --seq 1024"
    grids = list(dict.fromkeys((each["tp"], each["pp"]) for each in estimate(eaves, flags)["layouts"]))
    assert grids.index((1, 1)) >= 6
    assert ["8", "1", "1"] in [line.split()[:3] for line in eaves.run("estimate", *flags.split()).stdout.splitlines()]


def test_the_winner_leaves_room_for_the_memory_error(eaves):
    result = estimate(eaves, "llama3-70b --nodes 4 --batch 64 --seq 8192")
    best, limit = result["layouts"][0], result["memory_limit_bytes"]
    assert best["tensor_bytes"] < 0.95 * limit
    assert best["step_low_us"] < best["step_us"] < best["step_high_us"]
    assert result["tight"]
    assert all(each["tensor_bytes"] <= limit and best["peak_bytes"] < each["peak_bytes"] for each in result["tight"])


def test_what_is_said_to_fit_instead_does(eaves):
    job = "llama3-70b --batch 16 --seq 4096"
    remedies = estimate(eaves, job)["remedies"]
    assert remedies
    for remedy in remedies:
        assert estimate(eaves, f"{job} {remedy['change']}")["layouts"][0]["fits"], remedy


def test_lora_trains_and_keeps_state_for_its_adapters_alone(eaves):
    flags = "llama3-8b --per-node 1 --batch 1 --seq 512 --recompute none --lora-rank 16"
    (layout,) = estimate(eaves, flags)["layouts"]
    sides = 4 * 4096 + 2 * (4096 + 1024) + 3 * (4096 + 14336)
    assert layout["optimizer_bytes"] == 12 * 32 * 16 * sides


def test_fp8_speeds_up_the_layers_only_where_the_gpu_has_it(eaves):
    job = f"{LLAMA} {LAYOUT} --framework megatron"
    plain, narrow = (estimate(eaves, flags)["layouts"][0] for flags in (job, f"{job} --fp8 tensor"))
    assert 0.5 < narrow["forward_us"] / plain["forward_us"] < 0.9
    refusal = eaves.run("estimate", *f"{job} --fp8 tensor --cluster dgx-a100".split(), status=2).stderr
    assert "has no FP8 matrix units" in refusal


def test_plan_and_estimate_give_a_layout_the_same_time_and_memory(eaves):
    job = "mixtral-8x7b --nodes 8 --batch 128 --seq 4096 --tp 2 --cp 2 --pp 2 --ep 8 --framework megatron"
    plan, (layout, *_) = eaves.json("plan", *job.split()), estimate(eaves, job)["layouts"]
    assert plan["step_us"] == pytest.approx(layout["step_us"])
    assert plan["peak_bytes"] == pytest.approx(layout["peak_bytes"])


def test_a_list_of_node_counts_draws_a_trajectory(eaves, tmp_path):
    model = tmp_path / "<b>tiny.json"
    model.write_text(json.dumps({"model_type": "gpt2", "n_layer": 2, "n_embd": 512, "n_head": 8, "vocab_size": 999}))
    page = tmp_path / "page.html"
    result = eaves.json("estimate", model, "--nodes", "4,1,2,7", "--batch", 64, "--html", page, "--csv", tmp_path)
    points = result["scaling"]
    assert [point["nodes"] for point in points] == [1, 2, 4, 7]
    assert points[2]["efficiency"] == pytest.approx(points[0]["step_us"] / points[2]["step_us"] / 4)
    assert points[3]["step_us"] is None
    assert "no layout suits 56 devices" in points[3]["refusal"]
    assert result["cluster"]["nodes"] == 4

    text = page.read_text()
    assert "roofline trajectory" in text
    assert "&lt;b&gt;tiny" in text
    assert "<b>tiny" not in text
    with (tmp_path / "layouts.csv").open() as lines:
        rows = [row for row in csv.DictReader(lines) if row["nodes"] == "4"]
    assert [float(row["step_us"]) for row in rows] == [each["step_us"] for each in result["layouts"]]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (LAYOUT, "is 16, which is not the cluster's 8 devices (1 node x 8); it needs --nodes 2"),
        ("--per-node 6 --tp 3", "--tp 3 does not divide the 32 attention heads"),
        ("--zero 4", "--zero takes one of 0, 1, 2, 3"),
        ("--tokens many", "--tokens takes a count"),
        ("--nodes 1,,2", "--nodes takes a count, or a list"),
        ("--grad-dtype int8", "--grad-dtype takes"),
        ("--loss-dtype fp16", "a model in bf16 cannot take --loss-dtype fp16"),
        ("--dp 2147483647 --tp 2147483647 --pp 2147483647", "is not the cluster's 8 devices"),
    ],
)
def test_refusals_name_the_cause(eaves, flags, reason):
    assert reason in eaves.run("estimate", "llama3-8b", *flags.split(), status=2).stderr


@pytest.mark.slow
def test_an_exported_model_keeps_what_pytorch_keeps(eaves, root, tmp_path):
    torch = pytest.importorskip("torch")
    sys.path[:0] = [str(root / "python"), str(root / "examples")]
    import models
    from eaves import export

    module, inputs = models.llama(batch=8, seq=32, width=64, layers=4)
    export(module, inputs, graph := tmp_path / "llama.json")
    weights = {each.untyped_storage().data_ptr() for each in module.parameters()}
    saved = {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = module(*(each[:2].clone() for each in inputs))
    assert loss.requires_grad
    real = sum(size for address, size in saved.items() if address not in weights)
    (layout,) = estimate(eaves, f"{graph} --per-node 1 --micro-batch 2 --recompute none")["layouts"]
    assert layout["activation_bytes"] == pytest.approx(real, rel=0.02)

    split = estimate(eaves, f"{graph} --per-node 4 --tp 2 --pp 2 --interleave 1")
    assert split["settings"]["stage_layers"] == [2, 2]
    assert split["layouts"][0]["weight_bytes"] == pytest.approx(layout["weight_bytes"] / 4, rel=0.02)
    assert "by heads" in eaves.run("estimate", graph, "--tp", 4, status=2).stderr


def test_utilisation_counts_the_same_work_however_the_model_is_run(eaves):
    job = "gpt2 --per-node 2 --batch 4 --seq 512"
    flops = 4 * 512 * (6 * (12 * 12 * 768 * 768 + 768 * 50257) + 12 * 6 * 512 * 768)
    results = [eaves.json("plan", *job.split())]
    for flags in ("--recompute none", "--recompute full", "--attention plain"):
        results.append(estimate(eaves, f"{job} {flags}")["layouts"][0])
    for result in results:
        assert result["mfu"] * result["step_us"] / 1e6 * 2 * 989.4e12 == pytest.approx(flops, rel=1e-5)


def test_fp32_convolutions_run_in_tf32_as_pytorch_lets_them(eaves):
    job = "resnet50 --gpu a100-sxm-80gb --per-node 1 --batch 256"
    flops = estimate(eaves, job)["matrix_flops"]
    for result in (eaves.json("plan", *job.split()), estimate(eaves, job)["layouts"][0]):
        rate = flops / result["step_us"] * 1e6
        assert rate > 19.5e12  # The A100's peak in fp32.
        assert result["mfu"] == pytest.approx(rate / 156e12, rel=0.01)
