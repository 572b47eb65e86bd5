"""Under a one-pass plan, a module trains as it does in one process, or is refused at its own line. One rank is enough.

In each model that must be refused, `# refused` marks the line that the error names.
"""

import dataclasses
import functools
import inspect
import itertools
import os
import random
import types

import numpy as np
import pytest
import torch
import torch.distributed as dist
from eaves import PlanError, ResultWarning, export, parallelize
from eaves.parallel.collectives import checksum
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:.*has its own backward", "ignore::FutureWarning")

BATCH = torch.linspace(-2, 2, 48).view(6, 8).sin(), torch.arange(6) % 4
CALLS = 0
GENERATOR = np.random.default_rng(0)
SETTINGS = types.SimpleNamespace(scale=1.0)


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 1.0
    calls: int = 0


class Schedule:
    factor = 1.0


class Net(nn.Module, Schedule):
    """`middle(net, hidden)` comes between its layers."""

    def __init__(self, middle):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last, self.middle = nn.Linear(8, 8), nn.Linear(8, 4), middle
        self.register_buffer("average", torch.zeros(8))
        self.register_buffer("unset", None)
        self.count, self.scale, self.kept, self.history, self.cache = 0, 1.0, None, [], {}
        self.aliases, self.ticks, self.generator = [self.first.bias], itertools.count(1), random.Random(0)
        self.slotted, self.weight_0 = Slotted(), 1.0

    def forward(self, inputs, labels):
        hidden = self.first(inputs).tanh()
        changed = self.middle(self, hidden)
        return functional.cross_entropy(self.last(hidden if changed is None else changed), labels)


def nothing(net, hidden):
    pass


@pytest.fixture(scope="module")
def planned(eaves, tmp_path_factory):
    """Parallelizes what a function builds, under a plan for another one that it built."""
    folder = tmp_path_factory.mktemp("guards")

    def parallel(build):
        export(build(), BATCH, folder / "graph.json")
        eaves.run("plan", folder / "graph.json", "--per-node", 1, "--one-pass", "-o", folder / "plan.json")
        return parallelize(build(), folder / "plan.json", device="cpu")

    yield parallel
    if dist.is_initialized():
        dist.destroy_process_group()


def refused_at(function, cause):
    lines, first = inspect.getsourcelines(function)
    line = first + next(index for index, each in enumerate(lines) if each.endswith("# refused\n"))
    return pytest.raises(PlanError, match=rf"^\S*test_parallel_guards\.py:{line}: .*{cause}")


REFUSED = []


def refused(cause):
    return lambda middle: REFUSED.append(pytest.param(middle, cause, id=middle.__name__))


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


@refused("Reverse is an autograd.Function")
def own_backward(net, hidden):
    return Reverse.apply(hidden)  # refused


@refused("gradient hook")
def hook_on_an_activation(net, hidden):
    if hidden.requires_grad:
        hidden.register_hook(torch.neg)  # refused


@refused("gradient hook")
def hook_on_a_node(net, hidden):
    hidden.grad_fn.register_prehook(lambda gradients: (-gradients[0],))  # refused


@refused("reads a gradient")
def gradient_read(net, hidden):
    return hidden if net.first.bias.grad is None else hidden + net.first.bias.grad  # refused


@refused(r"`\.data`")
def data_read(net, hidden):
    ones = hidden.data.new_ones(8)
    return ones + hidden.data.round()  # refused


@refused(r"`\.data`")
def data_written(net, hidden):
    net.last.weight.data.clamp_(0, 1)  # refused


@refused(r"`\.data`")
def data_assigned(net, hidden):
    net.average.data = hidden.mean(0)  # refused


@refused("draws from random,")
def python_random(net, hidden):
    scale = random.uniform(1, 2)  # refused
    return hidden * scale


@refused(r"draws from Net\.generator")
def own_generator(net, hidden):
    return hidden * net.generator.random()  # refused


@refused(r"draws from numpy\.random")
def numpy_random(net, hidden):
    return hidden * float(np.random.beta(1, 1))  # refused


@refused("draws from .*GENERATOR")
def numpy_generator(net, hidden):
    return hidden * GENERATOR.random()  # refused


@refused("draws from the system's")
def new_numpy_generator(net, hidden):
    return hidden * np.random.default_rng().random()  # refused


@refused("random state")
def reseeding(net, hidden):
    torch.manual_seed(0)  # refused
    return functional.dropout(hidden)


@refused(r"changes Net\.slotted\.calls")
def counter_in_a_slot(net, hidden):
    net.slotted.calls += 1  # refused
    return hidden * min(1, net.slotted.calls / 100)


@refused(r"changes Net\.count")
def counter(net, hidden):
    net.count += 1  # refused
    return hidden * min(1, net.count / 100)


@refused("changes .*CALLS")
def global_counter(net, hidden):
    global CALLS
    CALLS += 1  # refused


@refused(r"changes Net\.ticks")
def iterator(net, hidden):
    return hidden / float(next(net.ticks))  # refused


@refused(r"changes Net\.history")
def history(net, hidden):
    net.history.append(hidden.detach())  # refused


@refused(r"changes Net\.kept")
def loss_left_for_the_loop(net, hidden):
    net.kept = hidden.square().mean()  # refused


@refused(r"changes Net\.average")
def loss_left_in_a_buffer(net, hidden):
    net.average = hidden.square().mean(0)  # refused


@refused(r"changes Net\.unset")
def first_batch_kept(net, hidden):
    if net.unset is None:
        net.unset = hidden.detach().mean(0)  # refused
    return hidden - net.unset


@refused(r"changes Net\.scale")
def first_call_differs(net, hidden):
    scale, net.scale = torch.full((), net.scale), 2.0  # refused
    return hidden * scale


@refused("not reached as a parameter")
def parameter_in_a_list(net, hidden):
    return hidden + net.aliases[0]  # refused


@refused("its own autocast")
def own_autocast(net, hidden):
    with torch.autocast("cpu", torch.bfloat16):  # refused
        return net.first(hidden).float()


@refused("activation checkpointing")
def checkpointed(net, hidden):
    return checkpoint(net.first, hidden, use_reentrant=False)  # refused


@refused("activation checkpointing")
def checkpointed_reentrantly(net, hidden):
    return checkpoint(net.first, hidden, use_reentrant=True)  # refused


@pytest.mark.parametrize(("middle", "cause"), REFUSED)
def test_it_is_planned_and_then_refused_at_its_line(planned, middle, cause):
    model = planned(lambda: Net(middle))
    with refused_at(middle, cause):
        model(*BATCH)


def test_a_stateful_forward_hook_is_refused(planned):
    def build():
        net, calls = Net(nothing), 0

        def warm_up(part, inputs, output):
            nonlocal calls
            calls += 1  # refused
            return output * (calls / 10)

        net.first.register_forward_hook(warm_up)
        return net

    with refused_at(build, "changes .*calls"):
        planned(build)(*BATCH)


def some_hook(*arguments):  # refused
    pass


@pytest.mark.parametrize(
    ("register", "cause"),
    [
        (lambda net: net.first.weight.register_hook, r"a gradient hook on first\.weight"),
        (lambda net: net.last.bias.register_post_accumulate_grad_hook, r"post-accumulate .* on last\.bias"),
        (lambda net: net.last.register_full_backward_hook, "backward hook on last"),
        (lambda net: net.last.register_full_backward_pre_hook, "backward hook on last"),
    ],
)
def test_gradient_hooks_are_refused_whenever_they_are_registered(planned, register, cause):
    def build():
        net = Net(nothing)
        register(net)(functools.partial(some_hook, 1))
        return net

    with refused_at(some_hook, cause):
        planned(build)
    model = planned(lambda: Net(nothing))
    model(*BATCH)
    with register(model)(some_hook), refused_at(some_hook, cause):
        model(*BATCH)
    model(*BATCH)


def autocast_turned_off(net, hidden):
    with torch.autocast("cpu", enabled=False):  # refused
        return net.first(hidden.float())


def widened(net, hidden):
    return hidden.float().exp()  # refused


@pytest.mark.parametrize("middle", [autocast_turned_off, widened])
def test_fp32_inside_the_callers_autocast_is_refused(planned, middle):
    model = planned(lambda: Net(middle))
    torch.testing.assert_close(model(*BATCH), Net(middle)(*BATCH))
    with torch.autocast("cpu", torch.bfloat16), refused_at(middle, "autocast"):
        model(*BATCH)


def test_an_optimizer_from_before_parallelize_is_refused(planned):
    optimizers = []

    def build():
        net = Net(nothing)
        optimizers.append(torch.optim.SGD(net.parameters(), 0.1))
        return net

    planned(build)(*BATCH).backward()
    with refused_at(test_an_optimizer_from_before_parallelize_is_refused, "make it after parallelize"):
        optimizers[-1].step()  # refused


def assert_trains_alike(model, plain, before_step=lambda module, step: None, autocast=False):
    for module in (model, plain):
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        for step in range(3):
            before_step(module, step)
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                loss = module(*BATCH)
            loss.backward()
            optimizer.step()
    found = {name: each.full_tensor() for name, each in model.named_parameters()}
    torch.testing.assert_close(found, dict(plain.named_parameters()))


def caches(net, hidden):
    if net.count != len(hidden):
        net.count, net.kept = len(hidden), torch.arange(8).to(hidden)
    if "mask" not in net.cache:
        net.cache["mask"] = hidden.data.new_ones(6, 8).tril()
    return hidden * net.kept * net.cache["mask"]


def running_average(net, hidden):
    net.average = 0.5 * net.average + hidden.detach().mean(0)
    return hidden - net.average if hidden.grad_fn is not None else hidden


def with_hooks():
    net = Net(nothing)
    net.first.register_forward_hook(lambda part, inputs, output: 2 * output)
    nn.utils.weight_norm(net.first)
    prune.l1_unstructured(net.last, "weight", 0.5)
    return net


@pytest.mark.filterwarnings("error::eaves.ResultWarning")
@pytest.mark.parametrize("build", [lambda: Net(caches), lambda: Net(running_average), with_hooks])
def test_caches_buffers_and_pure_hooks_train(planned, build):
    assert_trains_alike(planned(build), build(), lambda module, step: module.history.append(step))


def test_the_callers_autocast_is_kept(planned):
    def already_fp32(net, hidden):
        return (hidden + net.average).float()

    assert_trains_alike(planned(lambda: Net(already_fp32)), Net(already_fp32), autocast=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda module, step: setattr(module, "scale", step + 1.5),
        lambda module, step: module.cache.update(scale=step + 1.5),
        lambda module, step: setattr(SETTINGS, "scale", step + 1.5),
        lambda module, step: setattr(module.slotted, "scale", step + 1.5),
        lambda module, step: setattr(module, "weight_0", step + 1.5),
        lambda module, step: setattr(Schedule, "factor", step + 1.5),
        lambda module, step: os.environ.update(GUARDS_SCALE=str(step + 1.5)),
    ],
)
def test_values_that_the_loop_changes_are_followed(planned, change, monkeypatch):
    monkeypatch.setattr(Schedule, "factor", 1.0)
    monkeypatch.setenv("GUARDS_SCALE", "1")

    def scaled(net, hidden):
        hidden = hidden * net.slotted.scale * net.factor * getattr(net, f"weight_{0}")
        hidden = hidden * float(os.environ["GUARDS_SCALE"]) / 4
        return hidden * (net.scale * net.cache.get("scale", 1.0) * SETTINGS.scale)

    with pytest.warns(ResultWarning, match="has changed, so the module is traced again"):
        assert_trains_alike(planned(lambda: Net(scaled)), Net(scaled), change)


@pytest.mark.filterwarnings("ignore::eaves.ResultWarning")
def test_a_forward_hook_that_comes_late_is_not_ignored(planned):
    model = planned(lambda: Net(nothing))
    model(*BATCH)
    model.first.register_forward_hook(lambda part, inputs, output: 2 * output)
    with pytest.raises(PlanError, match="the module calls aten::mul"):
        model(*BATCH)


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float32, torch.int64, torch.complex64])
def test_checksums_tell_reordered_batches_apart(dtype):
    batches = [torch.eye(4)[list(order)].to(dtype) for order in itertools.permutations(range(4))]
    assert len({checksum(each) for each in batches}) == 24
    assert checksum(batches[9].t()) == checksum(batches[9].t().contiguous())
