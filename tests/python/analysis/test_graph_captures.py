"""Kernels that a graph replays take their operators from its capture."""

import gzip
import json

import pytest
from gpu_job import A100, ENGINE, MAIN, PRODUCT_FLOPS, Rank, matrices

KERNELS = [("sgemm", 800), ("relu", 10), ("sgemm", 700)]
REPLAYS = 2


def capture(size=None):
    """A product, a ReLU and the product's backward pass. On CUDA, a launch does not name its kernel."""
    rank = Rank(0)
    rank.span("cuda_runtime", "cudaStreamBeginCapture", 1)
    rank.host += 2
    rank.span("python_function", "nn.Module: Linear_0", 10)
    shapes = matrices(2) | ({"Input Dims": [[size, size]] * 2} if size else {})
    rank.call("aten::mm", shapes | {"Sequence number": 5}, "", 0)
    rank.call("aten::relu", matrices(1), "", 0)
    rank.thread = 2
    rank.span("cpu_op", ENGINE + "MmBackward0", 11, {"Sequence number": 5, "Fwd thread id": 1})
    rank.call("aten::mm", shapes, "", 0)
    rank.thread, rank.host = MAIN, rank.host + 2
    rank.span("cuda_runtime", "cudaStreamEndCapture", 1)
    return [event for event in rank.events if event["cat"] != "kernel"]


def replays(kernels=KERNELS, streams=(7, 7, 7)):
    rank = Rank(0)
    rank.host += 10**6
    for step in range(REPLAYS):
        rank.span("user_annotation", f"ProfilerStep#{step}", 2000)
        rank.span("cuda_runtime", "cudaGraphLaunch", 20, {"correlation": 100 + step})
        start = rank.host + 25
        for (name, duration), stream in zip(kernels, streams, strict=False):
            args = {"correlation": 100 + step, "device": 0, "stream": stream}
            rank.events.append({"ph": "X", "cat": "kernel", "name": name, "ts": start, "dur": duration, "args": args})
            start += duration
        rank.host += 2000
    return rank.events


def write(path, events, **header):
    path.write_text(json.dumps({"deviceProperties": [A100], **header, "traceEvents": events}))
    return path


@pytest.mark.parametrize("place", ["beside", "in the header", "in the trace"])
def test_a_capture_gives_operators_modules_and_phases(eaves, tmp_path, place):
    paths = {
        "beside": lambda: [write(tmp_path / "a.json", capture()), write(tmp_path / "b.json", replays())],
        "in the header": lambda: [write(tmp_path / "b.json", replays(), graphCaptures=capture())],
        "in the trace": lambda: [write(tmp_path / "b.json", capture() + replays()), "--step", "0-1"],
    }[place]()
    result = eaves.json("analyze", *paths)
    (rank,) = result["ranks"]
    assert (rank["matrix_flops"], rank["modelled_share"]) == (REPLAYS * 2 * PRODUCT_FLOPS, 1)
    (product,) = [row for row in rank["operators"] if row["name"] == "aten::mm"]
    assert (product["self_gpu_us"], product["backward_gpu_us"]) == (REPLAYS * 1500, REPLAYS * 700)
    (module,) = rank["modules"]
    assert (module["total_gpu_us"], module["backward_gpu_us"]) == (REPLAYS * 800, REPLAYS * 700)
    assert "graph_kernels" not in {warning["code"] for warning in result["warnings"]}
    whatif = eaves.json("whatif", *paths, "--faster", "host=inf", "--faster", "backward=inf")
    assert whatif["step_us"] == pytest.approx(810, abs=30)


@pytest.mark.parametrize(
    ("sizes", "events"),
    [([None, 64], replays()), ([None], replays(KERNELS[:2])), ([None], replays(streams=(7, 8, 7)))],
    ids=["two captures fit", "a kernel is missing", "the order is unsure"],
)
def test_a_doubtful_capture_is_not_used(eaves, tmp_path, sizes, events):
    captures = [write(tmp_path / f"capture{size}.json", capture(size)) for size in sizes]
    result = eaves.json("analyze", write(tmp_path / "replays.json", events), *captures)
    assert [rank["matrix_flops"] for rank in result["ranks"]] == [None]
    assert "graph_kernels" in {warning["code"] for warning in result["warnings"]}


def test_each_kernel_of_a_real_graph_goes_to_the_operator_that_named_it(eaves, shared):
    traces = shared / "traces"
    events = json.loads(gzip.decompress((traces / "amd-vllm-graph-capture/trace.json.gz").read_bytes()))["traceEvents"]
    operators = {each["args"]["External id"]: each["name"] for each in events if each.get("cat") == "cpu_op"}
    callers = {}
    for each in events:
        if "kernel" in each.get("args", {}):
            callers.setdefault(each["args"]["kernel"], set()).add(operators.get(each["args"].get("External id")))
    (rank,) = eaves.json("analyze", traces / "amd-vllm-graph", traces / "amd-vllm-graph-capture")["ranks"]
    replayed = [row for row in rank["kernels"] if row["graph_calls"]]
    assert sum(row["graph_calls"] for row in replayed) == 421
    assert [row["name"] for row in replayed if row["operator"] not in callers[row["name"]]] == []
