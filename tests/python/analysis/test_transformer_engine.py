"""Transformer Engine's layers, as the real profiler records autograd functions with their names and arguments."""

import pytest

torch = pytest.importorskip("torch")

SEQUENCE, BATCH, WIDTH, HIDDEN, HEADS, HEAD = 32, 2, 16, 48, 4, 8
ROWS = SEQUENCE * BATCH
LINEAR = 2 * ROWS * WIDTH * HIDDEN
ATTENTION = 2 * BATCH * HEADS * (SEQUENCE**2 // 2) * 2 * HEAD


def tensor(*shape):
    return torch.ones(shape, requires_grad=True)


X, WEIGHT, NORM, BIAS = tensor(SEQUENCE, BATCH, WIDTH), tensor(HIDDEN, WIDTH), tensor(WIDTH), tensor(HIDDEN)
OUT = (SEQUENCE, BATCH, HIDDEN)
STARTS = torch.zeros(BATCH + 1, dtype=torch.int32)
QKV = [tensor(SEQUENCE, BATCH, heads, HEAD) for heads in (HEADS, 2, 2)]
PACKED = [tensor(ROWS, HEADS, HEAD)] * 3
CASES = {
    "release 2": ("_Linear", [WEIGHT, X, BIAS, None, False, "column"], OUT, 3 * LINEAR),
    "release 1 in FP8": ("_Linear", [WEIGHT, WEIGHT, X, BIAS, True], OUT, 3 * LINEAR),
    "a gathered input": ("_Linear", [WEIGHT, tensor(SEQUENCE // 4, BATCH, WIDTH), None], OUT, 3 * LINEAR),
    "a scattered output": ("_Linear", [WEIGHT, X, None], (SEQUENCE // 4, BATCH, HIDDEN), 3 * LINEAR),
    "layer norm": ("_LayerNormLinear", [X, NORM, NORM, WEIGHT, BIAS, 1e-5], OUT, 3 * LINEAR),
    "RMS norm": ("_LayerNormLinear", [X, NORM, None, WEIGHT, None, object()], OUT, 3 * LINEAR),
    "a gated MLP": ("_LayerNormMLP", [X, NORM, None, WEIGHT, BIAS, tensor(WIDTH, HIDDEN // 2)], X.shape, 4.5 * LINEAR),
    "experts": ("_GroupedLinear", [tensor(ROWS, WIDTH), [24, 40], False, WEIGHT, WEIGHT], (ROWS, HIDDEN), 3 * LINEAR),
    "attention": (
        "FusedAttnFunc",
        [True, SEQUENCE, SEQUENCE, STARTS, STARTS, None, *QKV, "causal"],
        X.shape,
        3.5 * ATTENTION,
    ),
    "attention in release 2.21": ("FusedAttnFunc", [*QKV, None, None, object()], X.shape, 3.5 * ATTENTION),
    "evenly packed": ("FusedAttnFunc", [True, SEQUENCE, SEQUENCE, STARTS, STARTS, *PACKED], X.shape, 3.5 * ATTENTION),
    "unevenly packed": ("FusedAttnFunc", [True, 40, 40, STARTS, STARTS, *PACKED], X.shape, None),
}


def recorded_flops(eaves, path, name, arguments, forward):
    methods = {"forward": lambda _, *__: forward(), "backward": lambda *_: (None,) * len(arguments)}
    function = type(name, (torch.autograd.Function,), {key: staticmethod(each) for key, each in methods.items()})
    with torch.profiler.profile(record_shapes=True) as profiler:
        function.apply(*arguments).sum().backward()
    profiler.export_chrome_trace(str(path))
    return eaves.json("analyze", path)["ranks"][0]["matrix_flops"]


@pytest.mark.parametrize("case", CASES)
def test_both_passes_have_their_flops(eaves, tmp_path, case):
    name, arguments, shape, flops = CASES[case]
    assert recorded_flops(eaves, tmp_path / "trace.json", name, arguments, lambda: torch.empty(shape)) == flops
