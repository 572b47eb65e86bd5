"""What the ranks of parallel_worlds.py try, besides comparing. Each function is one test, and runs on every rank."""

import dataclasses
import gc
import json
import weakref

import eaves
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from eaves.parallel import startup
from eaves.parallel.graph import weights
from eaves.verification.comparison import compare
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.tensor import DTensor
from torch.nn import functional
from torch.testing import assert_close

EXACT = {"rtol": 1e-9, "atol": 1e-9}


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def assert_same_state(model, plain):
    state = model.state_dict()
    assert list(state) == list(plain.state_dict())
    assert_close({name: whole(each) for name, each in state.items()}, dict(plain.state_dict()), **EXACT)


def from_all_ranks(tensor):
    tensors = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(tensors, tensor.contiguous())
    return tensors


def hierarchical_collectives_give_what_arithmetic_does(_):
    """Plans seldom ask for a hierarchical all-to-all, so it is called here."""
    world = startup.join(torch.device("cpu"), 120)
    group = world.hierarchical_group((tuple(range(world.ranks)),), per_node=world.ranks // 2)
    sent = torch.arange(world.ranks**2 * 5.0).view(world.ranks, world.ranks, 5) ** 2  # By sender, then receiver.
    own = sent[world.rank]
    assert torch.equal(world.run(group.all_to_all(own)), sent[:, world.rank])
    assert torch.equal(world.run(group.reduce_scatter(own)), sent[:, world.rank].sum(0))
    assert torch.equal(world.run(group.all_gather(own[0])), sent[:, 0])
    assert torch.equal(world.run(group.all_reduce(own[0].clone())), sent[:, 0].sum(0))


def each_rank_holds_only_its_shards(zoo):
    for plan in zoo.plans("tied"):
        model = zoo.parallel("tied", plan)
        assert model.head.weight is model.embedding.weight
        model(**zoo.inputs("tied"))["loss"].backward()
        for planned in plan.parameters:
            parameter = model.get_parameter(planned.name)
            local = parameter.to_local()
            copies = dist.get_world_size()
            for size, placement in zip(plan.mesh, planned.placements, strict=True):
                copies //= size if placement.startswith("S") else 1
            held = from_all_ranks(torch.tensor(local.untyped_storage().nbytes()))
            assert sum(held) == copies * parameter.numel() * parameter.element_size()
            assert (parameter.grad is None) == planned.name.startswith(("frozen", "unused"))
            assert parameter.grad is None or parameter.grad.placements == parameter.placements


def accumulates_and_clips_under_adam(zoo):
    for plan in zoo.plans("tied")[1:3]:
        model, plain = zoo.parallel("tied", plan), zoo.plain("tied")
        norms = []
        for module in (model, plain):
            optimizer = torch.optim.AdamW(module.parameters(), 0.01, eps=1e-4)
            for step in range(2):
                optimizer.zero_grad()
                batches = [{k: v.roll(step + shift, 1) for k, v in zoo.inputs("tied").items()} for shift in range(3)]
                module(**batches[0])["loss"].backward()
                sum(module(**batch)["loss"] for batch in batches[1:]).backward()  # Two passes in one graph.
                norms.append(float(whole(nn.utils.clip_grad_norm_(module.parameters(), 0.1))))
                optimizer.step()
        assert min(norms) > 0.1
        assert norms[:2] == pytest.approx(norms[2:], rel=1e-9)
        assert_same_state(model, plain)


def checkpoints_load_under_another_plan_and_into_the_plain_model(zoo):
    def train(module, optimizer):
        optimizer.zero_grad()
        module(*zoo.inputs("convolutions")).backward()
        optimizer.step()

    def trainer(module):
        return module, torch.optim.SGD(module.parameters(), 0.01, momentum=0.9)

    def state_of(module, optimizer):
        return dict(zip(("model", "optimizer"), get_state_dict(module, optimizer), strict=True))

    def splits_channels(plan):
        return any(move.kind == "all_gather" for each in plan.operators for move in each.statistics)

    first, second, *_ = sorted(zoo.plans("convolutions"), key=splits_channels, reverse=True)
    assert splits_channels(first)
    assert first.parameters != second.parameters
    folder = zoo.folder / f"checkpoint-{dist.get_world_size()}"
    saved, right = trainer(zoo.parallel("convolutions", first)), trainer(zoo.plain("convolutions"))
    for each in (saved, right, right):
        train(*each)
    checkpoint.save(state_of(*saved), checkpoint_id=folder)
    for module in (zoo.parallel("convolutions", second), zoo.plain("convolutions")):
        loaded = trainer(module)
        state = state_of(*loaded)
        checkpoint.load(state, checkpoint_id=folder)
        set_state_dict(*loaded, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        train(*loaded)
        assert_same_state(module, right[0])


def dropout_masks_agree_on_replicas_and_differ_on_shards(zoo):
    seen = set()
    for plan in zoo.plans("dropping"):
        torch.manual_seed(dist.get_rank())
        model = zoo.parallel("dropping", plan)
        state = torch.get_rng_state()
        placements = next(each for each in plan.operators if each.op == "aten::dropout").outputs[0].placements
        first, second = (model(*zoo.inputs("dropping"))[1] for _ in range(2))
        assert torch.equal(torch.get_rng_state(), state)
        assert not torch.equal(whole(first) == 0, whole(second) == 0)
        assert 0.4 < (whole(first) == 0).double().mean() < 0.6
        if isinstance(first, DTensor):
            first = first.to_local()
        masks = {tuple(mask.flatten().tolist()) for mask in from_all_ranks(first == 0)}
        shards = 1
        for size, placement in zip(plan.mesh, plan.outputs[1].placements, strict=True):
            shards *= size if placement.startswith("S") else 1
        assert len(masks) == shards
        seen |= {placement[0] for placement in placements}
    assert {"R", "S"} <= seen


def evaluation_drops_nothing_and_uses_running_statistics(zoo):
    (inputs,) = zoo.inputs("dropping")
    for plan in zoo.plans("dropping")[:3]:
        model, plain = zoo.parallel("dropping", plan), zoo.plain("dropping")
        for module in (model, plain):
            module(inputs)
            module.eval()
        with torch.inference_mode():
            assert_close([whole(each) for each in model(inputs + 1)], list(plain(inputs + 1)), **EXACT)
        assert_same_state(model, plain)
        assert (whole(model.train()(inputs)[1]) == 0).any()


def outputs_are_whole_when_the_loss_is_outside(zoo):
    labels = torch.arange(7)
    for plan in zoo.plans("scores")[:3]:
        model, plain = zoo.parallel("scores", plan), zoo.plain("scores")
        found, right = (
            torch.autograd.grad(functional.cross_entropy(each(*zoo.inputs("scores")), labels), list(each.parameters()))
            for each in (model, plain)
        )
        assert_close([whole(each) for each in found], list(right), **EXACT)


def values_are_those_of_rank_0(zoo):
    module, plain = zoo.plain("convolutions"), zoo.plain("convolutions")
    with torch.no_grad():
        for tensor in module.state_dict().values():
            tensor += dist.get_rank()
    assert_same_state(eaves.parallelize(module, zoo.plans("convolutions")[1]), plain)


def meta_modules_get_the_same_values_under_any_plan(zoo):
    states = []
    for plan in zoo.plans("tied")[:2]:
        torch.manual_seed(5 + dist.get_rank())
        with torch.device("meta"):
            module = type(zoo.plain("tied"))().double()
        model = eaves.parallelize(module, plan)
        assert model.head.weight is model.embedding.weight
        states.append({name: whole(each) for name, each in model.state_dict().items()})
    assert_close(states[0], states[1], rtol=0, atol=0)
    assert 0.8 < states[0]["embedding.weight"].std() < 1.2
    assert states[0]["norm.weight"].tolist() == [1] * 14
    plain = zoo.plain("tied")
    plain.load_state_dict(states[0])
    assert_close(model(**zoo.inputs("tied"))["loss"], plain(**zoo.inputs("tied"))["loss"], **EXACT)

    with torch.device("meta"):
        module = type(zoo.plain("convolutions"))()
    with pytest.raises(eaves.PlanError, match="average is on the meta device, and Convolutions has no reset_param"):
        eaves.parallelize(module, zoo.plans("convolutions")[0])
    model = eaves.parallelize(module, zoo.plans("convolutions")[0], initialize=lambda part: None)
    assert not any(each.is_meta for each in model.state_dict().values())


def regathered_weights_are_dropped_between_the_passes(zoo):
    def gathers(taken):
        return taken.name.endswith("weight") and any(move.kind == "all_gather" for move in taken.forward)

    def regathering(plan):
        def changed(operator):
            inputs = [dataclasses.replace(each, regather=gathers(each)) for each in operator.inputs]
            return dataclasses.replace(operator, inputs=tuple(inputs))

        return dataclasses.replace(plan, operators=tuple(map(changed, plan.operators)))

    def gathered_weights(plan):
        """How many are alive between the passes and after them, and how many there were."""
        model, gathered, arrive = zoo.parallel("wide", plan), [], weights.Shipment.arrive

        def noting(shipment):
            arrived = arrive(shipment)
            gathered.extend(weakref.ref(each.untyped_storage()) for use, each in arrived.items() if use.regather)
            return arrived

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(weights.Shipment, "arrive", noting)
            output = model(*zoo.inputs("wide"))
            between = sum(each() is not None for each in gathered)
            output.sum().backward()
        model.zero_grad()
        return between, sum(each() is not None for each in gathered), len(gathered)

    counts = {plan: sum(gathers(x) for each in plan.operators for x in each.inputs) for plan in zoo.plans("wide")}
    plan = max(counts, key=counts.get)
    assert counts[plan] >= 2
    gc.disable()  # Counting references must be enough.
    try:
        # Each arrives twice, and then so does its gradient.
        assert gathered_weights(regathering(plan)) == (0, 0, 3 * counts[plan])
    finally:
        gc.enable()


def the_reference_is_the_real_module_in_full_precision(zoo):
    module = zoo.plain("wide")
    if dist.get_rank() == 0:
        for parameter in module.parameters():
            parameter.register_hook(lambda gradient: 2 * gradient)
    torch.backends.fp32_precision = "tf32"
    torch.backends.cuda.matmul.allow_tf32 = True
    found = compare(module, zoo.inputs("wide"), zoo.plans("wide")[0], 2, zoo.traces["wide"], timeout=120)
    assert max(from_all_ranks(torch.tensor(found.gradient_error))) == pytest.approx(0.5)
    settings = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul
    assert [each.fp32_precision for each in settings] == ["ieee"] * 3


def other_models_and_inputs_are_refused(zoo):
    def refused(message):
        return pytest.raises(eaves.PlanError, match=message)

    plan, (inputs,) = zoo.plans("wide")[0], zoo.inputs("wide")

    def changed(index, layer):
        module = zoo.plain("wide")
        module[index] = layer.double()
        return eaves.parallelize(module, plan)

    with refused(r"its Sequential has a parameter 0\.weight, which is not in this Tied"):
        eaves.parallelize(zoo.plain("tied"), plan)
    with refused(r"2\.weight is \[256, 256\] in the plan and \[128, 256\] in the module"):
        changed(2, nn.Linear(256, 128))
    with refused(r"the module has a parameter 1\.weight, which the plan lacks"):
        changed(1, nn.PReLU())
    with refused("where the plan has aten::tanh in 3, the module calls aten::relu in 3"):
        changed(3, nn.ReLU())(inputs)
    with refused(rf"made for a world size of 16, and this job's is {dist.get_world_size()}; start it with torchrun"):
        eaves.parallelize(zoo.plain("wide"), dataclasses.replace(plan, mesh=(4, 4)))
    with refused("and rank 0 have different plans"):
        eaves.parallelize(zoo.plain("wide"), zoo.plans("wide")[min(dist.get_rank(), 1)])

    model = zoo.parallel("wide", plan)
    with refused(r"made for inputs of shape \[64, 256\], and these are \[16, 256\]"):
        model(inputs[:16])
    with refused("rank 1 and rank 0 have different inputs"):
        model(inputs.flip(0) if dist.get_rank() == 1 else inputs)
    model(inputs)
    with refused(r"parallel_cases\.py:\d+: rank 1 and rank 0 have different inputs"):
        model(inputs.flip(1) if dist.get_rank() == 1 else inputs)
    with refused("an input requires a gradient"):
        model(inputs.clone().requires_grad_())
    with refused("DTensor already"):
        eaves.parallelize(model, plan)

    thawed = zoo.plain("tied").requires_grad_(True)
    with refused(r"frozen\.weight is frozen in the plan and trained in the module"):
        eaves.parallelize(thawed, zoo.plans("tied")[0])(**zoo.inputs("tied"))

    # The same operators and shapes, but a split that suits one dimension would be wrong for the other.
    with open(zoo.plans("scores")[0].source) as file:
        document = json.load(file)
    next(each for each in document["operators"] if each["op"] == "aten::softmax")["arguments"][1] = "1"
    with refused("aten::softmax in the top module, its dim is -1, and not 1"):
        eaves.parallelize(zoo.plain("scores"), document)(*zoo.inputs("scores"))


CASES = [
    hierarchical_collectives_give_what_arithmetic_does,
    each_rank_holds_only_its_shards,
    accumulates_and_clips_under_adam,
    checkpoints_load_under_another_plan_and_into_the_plain_model,
    dropout_masks_agree_on_replicas_and_differ_on_shards,
    evaluation_drops_nothing_and_uses_running_statistics,
    outputs_are_whole_when_the_loss_is_outside,
    values_are_those_of_rank_0,
    meta_modules_get_the_same_values_under_any_plan,
    regathered_weights_are_dropped_between_the_passes,
    the_reference_is_the_real_module_in_full_precision,
    other_models_and_inputs_are_refused,
]
