"""What a MODEL may be: configs that anyone wrote, names in Hugging Face's cache, and files that are no model."""

import csv
import json
import math
import re
import subprocess
import sys
import textwrap

import pytest

SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 40, "num_attention_heads": 4}
LLAMA = {"model_type": "llama", "num_hidden_layers": 2, **SIZES}
BERT = {**LLAMA, "model_type": "bert"}
CACHE_VARIABLES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def cache_model(cache, name, files):
    folder = cache / f"models--{name.replace('/', '--')}"
    write(folder / "refs/main", "a" * 40)
    for file, content in files.items():
        write(folder / "snapshots" / ("a" * 40) / file, content)


def test_floats_that_python_writes_as_words_are_read(eaves, tmp_path):
    config = write(tmp_path / "config.json", {**LLAMA, "limits": [-math.inf, math.inf], "scale": math.nan})
    assert eaves.json("graph", config)["parameters"] == 2 * 64 * 32 + 32 + 2 * 32 * (4 * 32 + 3 * 40 + 2)
    write(config, {**LLAMA, "hidden_size": math.inf})
    assert "hidden_size must be a whole number" in eaves.run("graph", config, status=1).stderr


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"num_hidden_layers": 10**6}, "num_hidden_layers is 1000000, and the limit is 4096"),
        ({"num_hidden_layers": 1e6}, "the limit is 4096"),
        ({"model_type": "t5", "num_decoder_layers": 10**6}, "num_decoder_layers"),
        ({"model_type": "resnet", "depths": [3, 10**6, 3]}, "depths"),
        ({"text_config": {"n_layer": 10**6}}, "n_layer"),
        ({"num_labels": 10**9}, "the limit is 1048576"),
        ({"vocab_size": 10**15}, "the limit is 1073741824"),
        ({"notes": json.loads("[" * 50 + "]" * 50)}, "nested more than 32 deep"),
    ],
)
def test_absurd_counts_are_refused_before_python_starts(eaves, tmp_path, fields, message):
    config = write(tmp_path / "config.json", BERT | fields)
    for command in ("plan", "estimate"):
        assert message in eaves.run(command, config, "--python", "/bin/false", status=1).stderr


def test_a_huge_file_is_refused_unread(eaves, tmp_path):
    for name in ("huge.json", "huge.py"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(2 << 30)
    for command in ("graph", "plan", "estimate"):
        assert "larger than 256 MiB" in eaves.run(command, tmp_path / "huge.json", status=1).stderr
    assert "larger than 64 MiB" in eaves.run("plan", f"{tmp_path}/huge.py:build", status=1).stderr
    model = write(tmp_path / "model.py", "")
    refusal = eaves.run("verify", f"{model}:build", "--plan", tmp_path / "huge.json", status=1).stderr
    assert "256 MiB, the limit for a plan" in refusal


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"XDG_CACHE_HOME": "~/x"},
        {"HF_HOME": "$PLACE/${PLACE_2}y/$UNSET", "XDG_CACHE_HOME": "/absent"},
        {"HUGGINGFACE_HUB_CACHE": "~", "HF_HOME": "/absent"},
        {"HF_HUB_CACHE": "~/$PLACE_2/${open", "HUGGINGFACE_HUB_CACHE": "/absent"},
    ],
)
def test_the_cache_is_where_huggingface_hub_has_it(eaves, tmp_path, variables):
    pytest.importorskip("huggingface_hub")
    environment = {"HOME": str(tmp_path), "PLACE": str(tmp_path / "p"), "PLACE_2": "two", **variables}
    script = "from huggingface_hub import constants; print(constants.HF_HUB_CACHE, end='')"
    cache = tmp_path / subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert cache.is_relative_to(tmp_path)
    for name in ("some-one/tiny", "tiny-base", "gpt2"):
        cache_model(cache, name, {"config.json": LLAMA})
    environment = dict.fromkeys(CACHE_VARIABLES, "") | environment
    for name in ("some-one/tiny", "tiny-base"):
        assert eaves.json("graph", name, env=environment)["name"] == name
    assert eaves.json("graph", "gpt2", env=environment)["parameters"] == 124_439_808


def value(name, role, shape):
    trained = role in ("parameter", "activation")
    return {"name": name, "role": role, "dtype": "float32", "shape": shape, "needs_gradient": trained}


SOURCES = [value("weight", "parameter", [64]), value("x", "input", [8, 64])]
WITHOUT_PRODUCTS = {
    "a normalisation": ("aten::layer_norm", [1, "[64]", 0, None, "1e-05", "False"], [8, 64]),
    "a view": ("aten::reshape", [0, "[8, 8]"], [8, 8]),
    "an operator with no rule": ("mine::mix", [1, 0], []),
    "no operator": None,
}


@pytest.mark.parametrize("command", ["plan", "estimate"])
@pytest.mark.parametrize("kind", WITHOUT_PRODUCTS)
def test_every_output_takes_a_graph_with_no_products(eaves, tmp_path, command, kind):
    graph = {"format": "eaves.graph", "version": 1, "name": "Small", "values": SOURCES, "nodes": [], "outputs": [0]}
    if WITHOUT_PRODUCTS[kind]:
        op, arguments, shape = WITHOUT_PRODUCTS[kind]
        graph["nodes"] = [{"name": "y", "op": op, "arguments": arguments, "outputs": [2]}]
        graph |= {"values": [*SOURCES, value("y", "activation", shape)], "outputs": [2]}
    model = write(tmp_path / "graph.json", graph)
    files = ("--csv", tmp_path / "csv", "--html", tmp_path / "page.html", "--json", tmp_path / "result.json")
    clusters = [("--per-node", 1), ("--per-node", 2, "--nodes", "1,2" if command == "estimate" else 2)]
    for cluster in clusters:
        text = eaves.run(command, model, *cluster, *files).stdout
        page = re.sub(r"<(script|style).*?</\1>", "", (tmp_path / "page.html").read_text(), flags=re.DOTALL)
        assert not re.search(r"\b(nan|inf)\b", text + page)
        result = json.loads((tmp_path / "result.json").read_text())
        assert (result if command == "plan" else result["layouts"][0])["mfu"] == 0
        for table in (tmp_path / "csv").iterdir():
            header, *rows = csv.reader(table.read_text().splitlines())
            assert len(header) > 1
            assert all(len(row) == len(header) for row in rows)
    for shown in ("parts", "collectives", "parameters") if command == "plan" else ():
        eaves.run(command, model, "--show", shown)


def pairs(length, before, after):
    """The pairs in a band, with its edges counted as a causal mask's are: a causal square is half."""
    return length * length - max(length - before - 1, 0) ** 2 / 2 - max(length - after, 0) ** 2 / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "length", "bands"),
    [
        # Too long for its masks to be computed whole.
        (
            {"model_type": "gemma3_text", "head_dim": 8, "layer_types": ["sliding_attention", "full_attention"]},
            2**17,
            [(15, 0), (2**17, 0)],
        ),
        ({"model_type": "gemma2", "head_dim": 8}, 64, [(15, 0), (64, 0)]),
        ({"model_type": "modernbert", "local_attention": 16, "sliding_window": 8}, 64, [(64, 64), (8, 8)]),
    ],
    ids=lambda each: each["model_type"] if isinstance(each, dict) else "",
)
def test_a_window_of_any_family_costs_the_pairs_that_it_sees(eaves, root, tmp_path, fields, length, bands):
    sys.path.insert(0, str(root / "python"))
    torch = pytest.importorskip("torch")
    from eaves.graphs.capture import capture
    from eaves.graphs.configs import function_of_config
    from eaves.graphs.document import ExportedGraph, document_of
    from eaves.graphs.windows import fold_windows

    shared = {**LLAMA, "num_key_value_heads": 2, "sliding_window": 16, "pad_token_id": 0}
    with torch.device("meta"):
        model = function_of_config(write(tmp_path / "config.json", shared | fields), devices=3)(seq=length)
    captured = capture(*model)
    fold_windows(captured)
    ExportedGraph(document_of(captured)).save(tmp_path / "graph.json")
    operators = eaves.json("graph", tmp_path / "graph.json")["operators"]
    found = sum(each["forward_matrix_flops"] for each in operators if "attention" in each["name"])
    assert found == 4 * 3 * 32 * sum(pairs(length, *band) for band in bands)
    assert eaves.json("plan", tmp_path / "graph.json", "--per-node", 3)["warnings"] == []


@pytest.mark.slow
def test_a_config_loads_no_kernel_from_the_cache(eaves, tmp_path):
    # Stands in for the package of that name, which imports a Hub repository's code from the cache.
    loader = f"open({str(tmp_path / 'loaded')!r}, 'w').close()"
    write(tmp_path / "packages/kernels/__init__.py", loader)
    cache_model(tmp_path / "hub", "some-one/kernel", {"build/torch-universal/kernel/__init__.py": loader})
    write(tmp_path / "model/mine.py", loader)
    named = dict.fromkeys(("attn_implementation", "_attn_implementation", "experts_implementation"), "some-one/kernel")
    fields = {**LLAMA, "model_type": "starcoder2", "num_key_value_heads": 2, "sliding_window": 4, **named}
    fields |= {"auto_map": {"AutoConfig": "mine.Config"}, "architectures": ["pipeline"], "limit": math.inf}
    write(tmp_path / "model/config.json", fields)
    environment = {"HF_HUB_CACHE": str(tmp_path / "hub"), "PYTHONPATH": str(tmp_path / "packages")}
    environment["HF_HUB_OFFLINE"] = "1"  # So that a failure stays on this machine too.
    graph = eaves.json("graph", tmp_path / "model", "--seq", 16, "--python", sys.executable, env=environment)
    assert "eaves::windowed_attention" in [each["name"] for each in graph["operators"]]
    assert not (tmp_path / "loaded").exists()


def test_nested_configs_lose_what_would_load_something(root):
    sys.path.insert(0, str(root / "python"))
    from eaves.graphs import ExportError
    from eaves.graphs.offline import inert_fields

    nested = {"attn_implementation": {"": "a/b"}, "_experts_implementation_internal": "a/b", "conv_kernel": 4}
    text = json.dumps({"decoder": nested, "use_pretrained_backbone": True, "model_args": {"checkpoint_path": "x"}})
    expected = {"decoder": {"conv_kernel": 4}, "use_pretrained_backbone": False, "model_args": {}}
    assert json.loads(text, object_hook=inert_fields) == expected
    with pytest.raises(ExportError, match="'some-one/resnet' names another model"):
        inert_fields({"backbone": "some-one/resnet"})


def test_a_process_that_builds_a_config_cannot_connect(root, tmp_path):
    script = """
        import pathlib, socket, sys
        from eaves.graphs.offline import go_offline
        server = socket.create_server(("127.0.0.1", 0))
        go_offline(pathlib.Path(sys.argv[1]))
        socket.socket().connect(server.getsockname())
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path]
    result = subprocess.run(command, cwd=root / "python", capture_output=True, text=True, check=False)
    assert "needs the network" in result.stderr


def test_published_configs_have_the_parameters_that_transformers_counts(eaves, shared):
    folder = shared / "runs/modern"
    for name, counts in json.loads((folder / "parameters.json").read_text()).items():
        flags = ["--nodes", 64, "--batch", 512, "--seq", 1024, "--tp", 1, "--pp", 1, "--cp", 1, "--zero", 3]
        found = eaves.json("estimate", folder / f"models/{name}.json", *flags)
        assert (found["parameter_count"], found["active_parameter_count"]) == (counts["total"], counts["active"]), name
