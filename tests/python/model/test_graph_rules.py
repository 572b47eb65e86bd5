"""Holds the operator rules to PyTorch: every split that they allow, and what they say backward saves."""

import itertools
import math

import pytest

torch = pytest.importorskip("torch")

import models  # noqa: E402
from eaves.graphs.capture import capture  # noqa: E402
from eaves.graphs.document import ExportedGraph, document_of  # noqa: E402
from eaves.graphs.emitter import arguments_of  # noqa: E402

nn = torch.nn
F = nn.functional

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def describe(eaves, tmp_path):
    def run(captured):
        ExportedGraph(document_of(captured)).save(tmp_path / "graph.json")
        return eaves.json("graph", tmp_path / "graph.json")

    return run


class Zoo(nn.Module):
    """Calls many operators, each in the forms that change how it may be split."""

    def __init__(self):
        super().__init__()
        shapes = {"x": (4, 6, 8), "y": (6, 1), "m": (8, 6), "b": (6,), "image": (4, 4, 6, 6), "kernel": (6, 2, 3, 3)}
        shapes |= {"q": (2, 4, 6, 8), "k": (2, 2, 6, 8), "up": (4, 3, 2, 2), "channels": (4,)}
        self.p = nn.ParameterDict({name: torch.randn(shape, dtype=torch.float64) for name, shape in shapes.items()})
        self.lstm = nn.LSTM(8, 5, 2, batch_first=True, bidirectional=True, dtype=torch.float64)
        self.gru = nn.GRU(8, 3, dtype=torch.float64)
        self.register_buffer("mean", torch.zeros(4, dtype=torch.float64))

    def forward(self, index, labels, mask):
        names = ["x", "y", "m", "b", "image", "kernel", "q", "k", "up", "channels"]
        x, y, m, b, image, kernel, q, k, up, channels = (self.p[name] for name in names)
        weights = b.detach().abs()
        ignored = torch.where(labels == 0, -100, labels)
        pointwise = [x * y, x / y, x.exp(), torch.where(x > 0, x, y), x.masked_fill(y > 0, 2.0), x.clamp(y, y + 1)]
        pointwise += [torch.max(x, y), F.glu(x), x.float(), torch.zeros_like(x), (x > 0) & (y > 0), 2**x, 1 - x]
        moved = [x.tril(), x.triu(1), x.flip(1), x.roll(1, 2), x.roll(3), x.cumsum(1), x.sort(1)[0], x.topk(2)[0]]
        moved += [
            F.pad(x, (1, -1)),
            F.pad(x, (0, 0, 1, 2)),
            F.pad(image, (0, 0, 1, 1), "reflect"),
            x.repeat(2, 1, 2, 1),
        ]
        moved += [torch.cat([x, x[:, :2]], 1), torch.stack([x, -x], 2), x.slice_scatter(x[:2], 0, 1, 3)]
        moved += [x.repeat_interleave(2, 1), F.interpolate(image, scale_factor=2.0, mode="bilinear")]
        views = [x.reshape(8, 3, 8), x.reshape(6, 32), x.flatten(1), x.permute(2, 0, 1), y.expand(4, 6, 2), m.T, x.mT]
        views += [x[1], x[:, 1:], x[..., ::2], *x.split(3, 1), *x.chunk(2, 2), *x.unbind(1), x.narrow(1, 2, 2)]
        views += [x.unflatten(2, (2, 4)), y.squeeze(), x.movedim(0, 2), x.swapaxes(0, 1), x.unsqueeze(1)]
        views += [torch.view_as_real(torch.view_as_complex(x.reshape(4, 6, 4, 2)) * 1j)]
        reduced = [x.sum(), x.sum((0, 2)), x.mean(1, keepdim=True), x.mean(), x.amax(1), *x.max(2), x.max(), x.var(1)]
        reduced += [x.std(), x.prod(1), x.logsumexp(2), x.norm(dim=1), x.argmax(1), (x > 0).any(0), F.normalize(x)]
        products = [x @ m, F.linear(x, m.T, b), torch.addmm(b, x[0], m, beta=2, alpha=3), torch.bmm(x, x.mT), m @ b]
        products += [torch.baddbmm(y, x, x.mT), torch.einsum("bij,jk->bki", x, m), q @ k[:, :1].mT]
        products += [torch.einsum("...qd,...kd->...qk", q, k[:, :1]), torch.einsum("bij,jk", x, m), b.outer(b)]
        products += [F.conv2d(image, kernel, b, 2, 1, groups=2), F.conv2d(image[:, :2], kernel, b, padding="same")]
        products += [F.conv_transpose2d(image, up, b, 2, groups=2), F.conv1d(x[0], kernel.reshape(2, 6, 9)[..., :3])]
        products += [self.lstm(x)[0], *self.gru(x)]
        attend = F.scaled_dot_product_attention
        products += [attend(q, k, -k, mask, enable_gqa=True), attend(q, -q, q, is_causal=True), attend(x, x, -x)]
        picked = [F.embedding(index, m), F.embedding(index, m, padding_idx=1), x.index_select(1, labels[0])]
        picked += [F.embedding(index, m, scale_grad_by_freq=True), x.gather(1, labels[:, None]), x[:, index]]
        picked += [x[:, :, :4].gather(2, index[:2, None] % 4), image[index[0] % 4, :, index], F.one_hot(index, 6)]
        normal = [x.softmax(1), x.log_softmax(-1), F.layer_norm(x, (6, 8)), F.rms_norm(x, (8,), m[:, 0])]
        normal += [F.group_norm(image, 2, channels), F.instance_norm(image, weight=channels), F.prelu(image, channels)]
        normal += [
            F.batch_norm(image, self.mean, self.mean + 1, channels),
            F.batch_norm(image, None, None, training=True),
        ]
        normal += [F.max_pool2d(image, 2), F.avg_pool2d(image, 3, 2), F.adaptive_avg_pool2d(image, 2)]
        losses = [F.cross_entropy(x, ignored), F.cross_entropy(x, ignored, label_smoothing=0.1), F.nll_loss(x, ignored)]
        losses += [F.cross_entropy(x, labels, weights), F.cross_entropy(x, labels, weights, reduction="sum")]
        losses += [F.cross_entropy(x, x.softmax(1)), F.cross_entropy(x, labels, reduction="none")]
        losses += [F.nll_loss(x, labels, weights), F.mse_loss(x, x.exp()), F.l1_loss(x, -x, reduction="sum")]
        losses += [F.binary_cross_entropy_with_logits(x, x.sigmoid().detach(), pos_weight=y.detach().abs())]
        return [*pointwise, *moved, *views, *reduced, *products, *picked, *normal, *losses]


def zoo():
    return Zoo(), (torch.randint(6, (4, 2)), torch.randint(6, (4, 8)), torch.randn(2, 1, 6, 6, dtype=torch.float64))


class Split:
    """Runs one node on each part of one factor, with only the adjustments that docs/methods/planner.md allows."""

    def __init__(self, node, rule, factor):
        self.node, self.rule, self.factor = node, rule, factor
        self.sizes = [each["size"] for each in rule["factors"]]
        self.name = node.target.overloadpacket.__name__

    def holds(self, port):
        return any(self.factor in dim for dim in port["dims"])

    def cut(self, tensor, port, start, length):
        if not self.holds(port):
            return tensor
        factors = list(itertools.chain(*port["dims"]))
        part = tensor.reshape([self.sizes[each] for each in factors]).narrow(factors.index(self.factor), start, length)
        return part.reshape(self.shape(port, length)).contiguous()

    def shape(self, port, length):
        return [math.prod(length if each == self.factor else self.sizes[each] for each in dim) for dim in port["dims"]]

    def run_part(self, tensors, start, length):
        sums = self.rule["factors"][self.factor]["kind"] == "reduction"
        parts = [
            self.cut(tensor, port, start, length) for tensor, port in zip(tensors, self.rule["inputs"], strict=True)
        ]
        parts = [
            part * 0 if port["addend"] and sums and start else part
            for part, port in zip(parts, self.rule["inputs"], strict=True)
        ]
        named, whole = with_tensors(self.node, parts), with_tensors(self.node, tensors)
        scale = 1
        if self.name in ("reshape", "expand"):
            named["shape" if self.name == "reshape" else "size"] = self.shape(self.rule["outputs"][0], length)
        elif self.name in ("split", "split_with_sizes"):
            sizes = [self.shape(port, length)[named["dim"]] for port in self.rule["outputs"]]
            named |= {"split_size": sizes[0]} if self.name == "split" else {"split_sizes": sizes}
        elif "groups" in named and all(map(self.holds, [*self.rule["inputs"][:2], *self.rule["outputs"]])):
            named["groups"] = length
        elif self.name == "embedding" and sums:
            inside = (named["indices"] >= start) & (named["indices"] < start + length)
            named["indices"], scale = (named["indices"] - start) * inside, inside[..., None]
        elif sums and named.get("reduction") == 1 and "ignore_index" in named:
            named["reduction"], scale = 2, 1 / int((whole["target"] != whole["ignore_index"]).sum())
        elif sums and (self.name == "mean" or named.get("reduction") == 1):
            scale = length / self.sizes[self.factor]
        return [each * scale if sums else each for each in as_list(self.node.target(**named))]

    def run(self, tensors):
        size = self.sizes[self.factor]
        stretches = [(0, 1), (1, size - 1)]  # Uneven, and one part has a size that broadcasts.
        results = []
        for port, *parts in zip(
            self.rule["outputs"], *(self.run_part(tensors, *each) for each in stretches), strict=True
        ):
            if not self.holds(port):
                results.append(sum(parts))
                continue
            factors = list(itertools.chain(*port["dims"]))
            for part, (_, length) in zip(parts, stretches, strict=True):
                assert list(part.shape) == self.shape(port, length)
            spread = [-1 if each == self.factor else self.sizes[each] for each in factors]
            joined = torch.cat([part.reshape(spread) for part in parts], factors.index(self.factor))
            results.append(joined.reshape(self.shape(port, size)))
        return results


def as_list(result):
    return [result] if isinstance(result, torch.Tensor) else list(result)


def with_tensors(node, tensors):
    remaining = iter(tensors)
    return dict(torch.fx.node.map_arg(arguments_of(node), lambda _: next(remaining)))


def with_gradients(outputs, tensors):
    generator = torch.Generator().manual_seed(1)
    flat = [torch.view_as_real(each) if each.is_complex() else each for each in outputs if each.requires_grad]
    loss = sum((each * torch.randn(each.shape, generator=generator, dtype=each.dtype)).sum() for each in flat)
    trained = [each for each in tensors if each.requires_grad]
    return [*outputs, *(torch.autograd.grad(loss, trained, materialize_grads=True) if flat else ())]


def check_splits(captured, rules):
    """Returns the operators that had a factor to split."""
    interpreter = torch.fx.Interpreter(torch.fx.GraphModule(nn.Module(), captured.graph), garbage_collect_values=False)
    interpreter.run(*(source.tensor for source in captured.sources.values()))
    split, seen = set(), set()
    for node, rule in zip(captured.calls(), rules, strict=True):
        assert node.name == rule["name"]
        tensors = []
        torch.fx.node.map_arg(arguments_of(node), lambda each, into=tensors: into.append(interpreter.env[each]))
        tensors = [each.detach().clone().requires_grad_(each.requires_grad) for each in tensors]
        key = str((node.target, with_tensors(node, [(each.shape, each.dtype) for each in tensors])))
        if key in seen:
            continue
        seen.add(key)
        expected = with_gradients(as_list(node.target(**with_tensors(node, tensors))), tensors)
        for factor, each in enumerate(rule["factors"]):
            if each["kind"] == "unsplittable" or each["size"] == 1 or factor == rule["statistics_factor"]:
                continue
            found = with_gradients(Split(node, rule, factor).run(tensors), tensors)
            tolerance = 1e-5 if any(tensor.dtype == torch.float32 for tensor in tensors) else 1e-11
            torch.testing.assert_close(
                found, expected, rtol=tolerance, atol=tolerance, msg=lambda text, at=(factor, rule): f"{at}\n{text}"
            )
            split.add(rule["op"])
    return split


def test_every_split_of_many_operators_is_exact(describe):
    captured = capture(*zoo())
    rules = describe(captured)["nodes"]
    assert {rule["op"] for rule in rules if not rule["known"]} == set()
    whole = {rule["op"] for rule in rules} - check_splits(captured, rules)
    assert whole == {"aten::std", "aten::zeros"}  # `std` is called only over every dimension.


def saved_by_pytorch(captured):
    """The bytes that autograd holds after the forward pass, other than parameters and buffers."""
    state = {id(each.tensor.untyped_storage()) for each in captured.sources.values() if each.role != "input"}
    held = {}

    def pack(tensor):
        held[id(tensor.untyped_storage())] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        torch.fx.GraphModule(nn.Module(), captured.graph)(*(each.tensor for each in captured.sources.values()))
    return sum(storage.nbytes() for key, storage in held.items() if key not in state)


@pytest.mark.parametrize("name", ["mlp", "alexnet", "resnet", "vit", "bert", "gpt2", "llama", "t5"])
def test_a_real_model_is_known_splits_exactly_and_saves_what_autograd_saves(describe, name):
    module, inputs = getattr(models, name)()
    module.double()
    inputs = tuple(each.double() if each.is_floating_point() else each for each in inputs)
    captured = capture(module, inputs)
    summary = describe(captured)
    assert [each["name"] for each in summary["operators"] if not each["known"]] == []
    assert len(check_splits(captured, summary["nodes"])) >= 4
    # T5's position bias needs a gradient. A GPU's fused attention gives one, but a CPU falls back to plain products.
    assert summary["saved_bytes"] == pytest.approx(saved_by_pytorch(captured), rel=0.06 if name == "t5" else 0.001)
