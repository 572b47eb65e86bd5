"""What people do with a model, under plans that attach to it. attached_worlds.py runs each on four ranks."""

import contextlib
import random
from pathlib import Path

import eaves
import pytest
import torch
import torch.distributed as dist
from attached_models import tokens_of
from torch import nn
from torch.distributed.tensor import DTensor
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

DATA = "decoder --dp 4 --micro-batch 2"
SHARDED = "decoder --dp 4 --micro-batch 2 --zero 3"
HYBRID = "decoder --dp 4 --micro-batch 1 --zero 2 --shard 2"
TENSOR = "decoder --tp 2 --micro-batch 4 --zero 3 --sequence-parallel on --recompute full"
CONTEXT = "decoder --cp 2 --tp 2 --micro-batch 8 --sequence-parallel off"
PIPELINE = "decoder --pp 2 --micro-batch 2 --zero 1"
STAGES = "decoder --pp 2 --tp 2 --micro-batch 2 --interleave 2"
EVERY_KIND = DATA, SHARDED, HYBRID, TENSOR, CONTEXT, PIPELINE, STAGES
GATHERING = "classifier"
LLAMA = "llama_config --tp 2 --zero 3 --micro-batch 4"
LLAMA_STAGES = "llama_config --pp 2 --micro-batch 2"
EXPERTS = "mixtral_config --ep 2 --zero 3 --micro-batch 2"

CASES = []


def under(*jobs):
    def mark(case):
        case.jobs = list(jobs)
        CASES.append(case.__name__)
        return case

    return mark


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def assert_same_state(model, plain, tolerance=1e-9):
    state = model.full_state_dict()
    if dist.get_rank() == 0:
        assert list(state) == list(plain.state_dict())
        assert_close(state, dict(plain.state_dict()), rtol=tolerance, atol=tolerance)
    else:
        assert state == {}


def loss_of(model, batch):
    return model(**batch).loss if isinstance(batch, dict) else model(*batch)


def train(model, batches, optimizer=None, clip=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    seen = []
    for batch in batches:
        optimizer.zero_grad()
        seen.append(loss_of(model, batch))
        seen[-1].backward()
        if clip:
            seen.append(nn.utils.clip_grad_norm_(model.parameters(), clip))
        optimizer.step()
    return torch.stack([each.detach().double() for each in seen])


def assert_trains_alike(model, plain, batches, tolerance=1e-9, **options):
    assert_close(train(model, batches, **options), train(plain, batches, **options), rtol=tolerance, atol=tolerance)
    assert_same_state(model, plain, tolerance)


def changed(zoo, job, change, **options):
    """A parallel model and a plain one, each changed in the same way beforehand."""
    modules = zoo.plain(job), zoo.plain(job)
    for module in modules:
        torch.manual_seed(1)
        change(module)
    return eaves.parallelize(modules[0], zoo.plans[job], device="cpu", timeout=60, **options), modules[1]


@under(*EVERY_KIND)
def any_length_and_batch_size(zoo, job):
    batches = [tokens_of(*shape, seed) for seed, shape in enumerate([(8, 8), (5, 11), (1, 3), (12, 1), (3, 6)])]
    assert_trains_alike(zoo.parallel(job), zoo.plain(job), batches)


@under(GATHERING, "masked --dp 4")
def batch_norm_sees_a_partial_batch_whole(zoo, job):
    batches = [tuple(each[:size] for each in zoo.inputs(job)) for size in (8, 7, 3)]
    assert_trains_alike(zoo.parallel(job), zoo.plain(job), batches)


@under("contrastive", "centred", "counted")
def samples_that_meet_in_the_loss(zoo, job):
    assert_trains_alike(zoo.parallel(job), zoo.plain(job), [zoo.inputs(job)] * 2)


@under(DATA, HYBRID, TENSOR, PIPELINE, GATHERING)
def each_rank_loads_its_own_part(zoo, job):
    model, plain = zoo.parallel(job, batch="local"), zoo.plain(job)
    batches = [zoo.inputs(job), tuple(each[:6] for each in zoo.inputs(job))]
    parts = [tuple(each[model.data_rank :: model.data_ranks] for each in batch) for batch in batches]
    assert_close(train(model, parts), train(plain, batches))
    assert_same_state(model, plain)


@under(DATA, TENSOR, PIPELINE)
def replicas_may_pad_to_different_lengths(zoo, job):
    model, plain = zoo.parallel(job, batch="local"), zoo.plain(job)
    parts = [tokens_of(2, 5 + rank, rank) for rank in range(model.data_ranks)]
    longest = parts[-1][0].shape[1]
    joined = [
        torch.cat([nn.functional.pad(part[index], (0, longest - part[index].shape[1]), value=fill) for part in parts])
        for index, fill in enumerate((0, -100))
    ]
    assert_close(train(model, [parts[model.data_rank]] * 2), train(plain, [joined] * 2))
    assert_same_state(model, plain)


@under(*EVERY_KIND)
def evaluation_between_steps(zoo, job):
    model, plain, (tokens, labels) = zoo.parallel(job), zoo.plain(job), tokens_of(6, 7)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_close(model.eval()(tokens), plain.eval()(tokens))
            assert_close(model(tokens, labels), plain(tokens, labels))
        assert_trains_alike(model.train(), plain.train(), [(tokens, labels)])


@under(DATA, SHARDED, TENSOR, CONTEXT)
def a_loss_outside_the_module(zoo, job):
    model, plain, (tokens, labels) = zoo.parallel(job), zoo.plain(job), tokens_of(7, 6)
    for each in (model, plain):
        nn.functional.cross_entropy(each(tokens).flatten(0, 1), labels.flatten()).backward()
        torch.optim.SGD(each.parameters(), lr=0.1).step()
    assert_same_state(model, plain)


@under(DATA, SHARDED, HYBRID, TENSOR, PIPELINE)
def accumulation_by_the_loop(zoo, job):
    model, plain = zoo.parallel(job), zoo.plain(job)
    for each, hold in ((model, model.no_sync), (plain, contextlib.nullcontext)):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            with hold():
                (each(*tokens_of(8, 8, 1)) / 3).backward()
            (each(*tokens_of(8, 6, 2)) / 3).backward()
            (each(*tokens_of(4, 8, 3)) / 3).backward()
            optimizer.step()
    assert_same_state(model, plain)


@under(DATA)
def no_sync_sends_no_gradient(zoo, job):
    from eaves.verification.comparison import Observer

    model, sent = zoo.parallel(job), []
    for hold in (model.no_sync, contextlib.nullcontext):
        with hold(), Observer() as observer:
            model(*zoo.inputs(job)).backward()
        sent.append(observer.sent_bytes)
    assert sent[0] < sent[1] / 100


@under(*EVERY_KIND, EXPERTS, GATHERING)
def clipping_and_each_kind_of_adam(zoo, job):
    tolerance = 1e-5 if job == EXPERTS else 1e-9  # Hugging Face's norms and loss are in fp32.
    for options in ({"foreach": False}, {"foreach": True}, {"fused": True}):
        model, plain = zoo.parallel(job), zoo.plain(job)
        found, right = (
            train(each, [zoo.inputs(job)] * 2, torch.optim.AdamW(each.parameters(), eps=1e-4, **options), clip=0.1)
            for each in (model, plain)
        )
        assert_close(found, right, rtol=tolerance, atol=tolerance)
        assert_same_state(model, plain, tolerance)


@under(DATA, TENSOR, CONTEXT, PIPELINE)
def lower_precision(zoo, job):
    def run(model, context):
        types = set()
        model.blocks[-1].mlp[1].register_forward_hook(lambda *call: types.add(call[-1].dtype))
        model.blocks[0].mlp[1].register_forward_hook(lambda *call: types.add(call[-1].dtype))
        with context:
            loss = model(*zoo.inputs(job))
        loss.backward()
        assert torch.bfloat16 in types
        assert {each.grad.dtype for each in model.parameters()} == {torch.float32}
        return loss.float(), nn.utils.get_total_norm([each.grad for each in model.parameters()])

    model, plain = changed(zoo, job, nn.Module.float)
    right = run(plain, torch.autocast("cpu"))
    assert_close(run(model, torch.autocast("cpu")), right, rtol=0.03, atol=0)
    model, _ = changed(zoo, job, nn.Module.float, mixed_precision=torch.bfloat16)
    assert_close(run(model, contextlib.nullcontext()), right, rtol=0.03, atol=0)


@under(DATA, SHARDED, TENSOR, PIPELINE)
def compiled(zoo, job):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    model, plain = zoo.parallel(job), zoo.plain(job)
    assert_close(
        train(torch.compile(model, backend=backend), [zoo.inputs(job)] * 2), train(plain, [zoo.inputs(job)] * 2)
    )
    assert_same_state(model, plain)
    assert graphs or job == TENSOR  # Operators on split activations run eagerly.


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx, gradient):
        return -0.5 * gradient


@under(DATA, SHARDED, TENSOR, CONTEXT)
def hooks_custom_gradients_and_pythons_state(zoo, job):
    def scaled(_, __, result):
        result.register_hook(lambda gradient: 2 * gradient) if result.requires_grad else None
        return Reverse.apply(result)

    def change(module):
        module.steps, generator = 0, random.Random(0)

        def warm_up(_, __, result):
            module.steps += 1
            return result * generator.random() * module.steps

        module.blocks[1].mlp[0].register_forward_hook(scaled)
        module.norm.register_forward_hook(warm_up)

    model, plain = changed(zoo, job, change)
    assert_trains_alike(model, plain, [zoo.inputs(job)] * 3)
    assert model.steps == 3


@under(PIPELINE, STAGES)
def hooks_between_stages(zoo, job):
    def change(module):
        for block in module.blocks:
            block.register_forward_pre_hook(lambda _, inputs: inputs[0].tanh())
            block.register_forward_hook(lambda _, __, results: (2 * results[0], None))

    assert_trains_alike(*changed(zoo, job, change), [zoo.inputs(job)] * 2)


@under(DATA, SHARDED, CONTEXT)
def the_modules_own_checkpointing(zoo, job):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=self.reentrant)

    def change(module):
        for index, block in enumerate(module.blocks):
            block.mlp.__class__, block.mlp.reentrant = Checkpointed, index == 2

    assert_trains_alike(*changed(zoo, job, change), [zoo.inputs(job)] * 2)


@under(DATA, SHARDED, TENSOR, PIPELINE)
def frozen_weights(zoo, job):
    def freeze(module):
        module.requires_grad_(False).blocks[3].mlp.requires_grad_()

    model, plain = changed(zoo, job, freeze)
    assert_trains_alike(model, plain, [zoo.inputs(job)] * 2, clip=0.1)


@under(LLAMA, LLAMA_STAGES)
def lora_adapters(zoo, job):
    class Adapted(nn.Module):
        """As PEFT wraps a layer."""

        def __init__(self, layer):
            super().__init__()
            self.base_layer = layer
            self.lora_A = nn.Linear(layer.in_features, 2, bias=False, dtype=torch.float64)
            self.lora_B = nn.Linear(2, layer.out_features, bias=False, dtype=torch.float64)

        def forward(self, x):
            return self.base_layer(x) + self.lora_B(self.lora_A(x))

    def adapt(module):
        for layer in module.requires_grad_(False).model.layers:
            layer.self_attn.q_proj, layer.mlp.down_proj = Adapted(layer.self_attn.q_proj), Adapted(layer.mlp.down_proj)

    assert_trains_alike(*changed(zoo, job, adapt), [zoo.inputs(job)] * 2, 1e-6)


@under(LLAMA, LLAMA_STAGES, "llama_config --cp 2 --micro-batch 4")
def padded_batches_saved_and_generated_from(zoo, job):
    import transformers

    tokens = zoo.inputs(job)["input_ids"]
    mask = torch.arange(8) < torch.arange(8)[:, None] + 2
    model, plain = zoo.parallel(job), zoo.plain(job)
    batch = {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.masked_fill(~mask, -100)}
    assert_trains_alike(model, plain, [batch] * 2, 1e-6)
    options = {"max_new_tokens": 3, "do_sample": False, "use_cache": job != LLAMA_STAGES}
    assert torch.equal(model.generate(tokens[:2, :3], **options), plain.generate(tokens[:2, :3], **options))
    model.save_pretrained(zoo.folder / "saved")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(zoo.folder / "saved")
    assert_close(loaded.state_dict(), plain.state_dict(), rtol=1e-6, atol=1e-6)
    assert loaded.config.architectures == ["LlamaForCausalLM"]
    dist.barrier()


@under(*EVERY_KIND)
def the_meta_device_gives_the_same_values_under_any_plan(zoo, job):
    def made(each):
        torch.manual_seed(0)
        module = zoo.plain(each).to("meta")
        module.head.weight = module.tokens.weight
        return eaves.parallelize(module, zoo.plans[each], device="cpu")

    model, other = made(job), made(DATA)
    assert_close(model.full_state_dict(), other.full_state_dict(), rtol=0, atol=0)
    assert_close(train(model, [zoo.inputs(job)]), train(other, [zoo.inputs(job)]))


@under(*EVERY_KIND)
def a_checkpoint_resumes_under_another_plan(zoo, job):
    other, batches = EVERY_KIND[EVERY_KIND.index(job) - 3], [tokens_of(8, 8, seed) for seed in range(4)]
    first, second, plain = zoo.parallel(job), zoo.parallel(other), zoo.plain(job)
    optimizers = [torch.optim.AdamW(each.parameters(), lr=0.01, eps=1e-4) for each in (first, second, plain)]
    train(first, batches[:2], optimizers[0])
    first.save_checkpoint(zoo.folder / f"checkpoint {job}", optimizers[0])
    second.load_checkpoint(zoo.folder / f"checkpoint {job}", optimizers[1])
    assert_close(train(second, batches[2:], optimizers[1]), train(plain, batches, optimizers[2])[2:])
    assert_same_state(second, plain)


@under(*("dropping" + job.removeprefix("decoder") for job in (DATA, TENSOR, CONTEXT, PIPELINE)))
def dropout_keeps_replicated_weights_equal(zoo, job):
    model, batch = zoo.parallel(job), zoo.inputs(job)
    losses = train(model, [batch] * 2, torch.optim.SGD(model.parameters(), lr=0))
    assert losses[0] != losses[1]
    own = {name: whole(each.grad) for name, each in model.named_parameters()}
    everyones = [None] * dist.get_world_size()
    dist.all_gather_object(everyones, own)
    for theirs in everyones:
        for name in own.keys() & theirs.keys():
            assert_close(own[name], theirs[name])


@under("dropping" + DATA.removeprefix("decoder"))
def equal_samples_on_two_ranks_get_different_masks(zoo, job):
    scores = zoo.parallel(job)(zoo.inputs(job)[0][:1].expand(4, -1))
    assert len({each.sum().item() for each in scores}) == 4


@under(SHARDED, PIPELINE)
def what_cannot_be_kept_is_refused(zoo, job):
    module = zoo.plain(job)
    module.norm.weight.register_hook(torch.neg)
    with pytest.raises(eaves.PlanError, match=r"gradient hook on norm\.weight"):
        eaves.parallelize(module, zoo.plans[job], device="cpu")

    module = zoo.plain(job)
    del module.blocks[3]
    with pytest.raises(eaves.PlanError, match=r"blocks\.3"):
        eaves.parallelize(module, zoo.plans[job], device="cpu")

    with pytest.raises(eaves.PlanError, match=r'have different inputs.*batch="local"'):
        zoo.parallel(job)(*tokens_of(8, 8, dist.get_rank()))

    model = zoo.parallel(job)
    next(model.parameters()).register_post_accumulate_grad_hook(print)
    with pytest.raises(eaves.PlanError, match="hook"):
        model(*zoo.inputs(job))


@under(SHARDED)
def a_write_to_a_gathered_weight_is_refused(zoo, job):
    def clamp(part, _):
        part.weight.data.clamp_(-0.1, 0.1)

    model, _ = changed(zoo, job, lambda module: module.norm.register_forward_pre_hook(clamp))
    with pytest.raises(eaves.PlanError, match=r"attached_cases\.py:\d+: the forward pass writes to a parameter"):
        model(*zoo.inputs(job))


@under(PIPELINE)
def fp16_is_refused_with_micro_batches(zoo, job):
    with pytest.raises(eaves.PlanError, match="GradScaler"), torch.autocast("cpu", torch.float16):
        zoo.parallel(job)(*zoo.inputs(job))


@under(TENSOR)
def ranks_of_one_replica_must_load_the_same_part(zoo, job):
    with pytest.raises(eaves.PlanError, match=r"num_replicas=model\.data_ranks"):
        zoo.parallel(job, batch="local")(*tokens_of(4, 8, dist.get_rank()))


@under(SHARDED, TENSOR, STAGES)
def a_rank_holds_a_quarter_of_the_layers(zoo, job):
    def size(module):
        return sum(getattr(each, "_local_tensor", each).numel() for each in module.blocks.parameters())

    assert size(zoo.parallel(job)) == pytest.approx(size(zoo.plain(job)) / 4, rel=0.05)


@under(DATA)
def a_plan_that_release_0_1_stored_still_trains(*_):
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x).sum()

    torch.manual_seed(0)
    module, inputs = Net(16, 8, bias=False), torch.randn(4, 16)
    model = eaves.parallelize(module, Path(__file__).parents[2] / "stored/0.1/plan.json", device="cpu")
    model(inputs).backward()
    assert_close(whole(model.weight.grad), inputs.sum(0).expand(8, 16))


class WithOwnLoss(nn.Module):
    """A config's plan has seen none of this."""

    def __init__(self, model, loss):
        super().__init__()
        self.model, self.loss = model, loss
        self.register_buffer("average", torch.zeros(7, dtype=torch.float64))

    def forward(self, tokens, mask):
        scores = self.model(input_ids=tokens, use_cache=False).logits[:, :-1]
        return self.loss(self, -scores.log_softmax(-1).gather(-1, tokens[:, 1:, None])[..., 0], mask)


def with_own_loss(zoo, job, loss, **options):
    tokens = zoo.inputs(job)["input_ids"]
    batch = tokens, torch.arange(7) < torch.tensor([0, 0, 1, 7, 3, 5, 2, 6])[:, None]
    model = eaves.parallelize(WithOwnLoss(zoo.plain(job), loss), zoo.plans[job], device="cpu", timeout=60, **options)
    return model, WithOwnLoss(zoo.plain(job), loss), batch


LLAMA_DATA, LLAMA_PARTS = "llama_config --dp 4 --micro-batch 2", "llama_config --dp 4 --micro-batch 1"


@under(LLAMA_DATA, LLAMA_PARTS, LLAMA_STAGES, "llama_config --cp 2 --tp 2 --micro-batch 4")
def losses_that_the_plan_has_not_seen(zoo, job):
    for loss in (
        lambda _, each, mask: (each * mask).sum() / mask.sum().clamp(min=1),
        lambda _, each, mask: 0.1 * (each * mask).sum(),
        lambda model, each, _: each.mean() + 0.1 * each.square().mean() + model.average.sum(),
    ):
        model, plain, batch = with_own_loss(zoo, job, loss)
        assert_trains_alike(model, plain, [batch] * 2, 1e-6)


@under(LLAMA_PARTS)
def such_a_loss_is_right_under_torch_compile(zoo, job):
    model, plain, batch = with_own_loss(zoo, job, lambda _, each, mask: (each * mask).sum() / mask.sum().clamp(min=1))
    with pytest.warns(eaves.ResultWarning, match="not compiled"):
        assert_close(
            train(torch.compile(model, backend="eager"), [batch] * 3), train(plain, [batch] * 3), rtol=1e-6, atol=0
        )


def moving_average(model, each, _):
    model.average = 0.9 * model.average + each.detach().mean(0)
    return each.mean()


@under(LLAMA_DATA, LLAMA_PARTS)
def losses_that_need_the_whole_batch_are_refused(zoo, job):
    for loss, cause in (
        (lambda _, each, __: (each - each.mean(0)).square().mean(), "`mean` combines samples"),
        (lambda _, each, __: each.std(), "`std` combines samples"),
        (lambda _, each, __: (each @ each.t()).mean(), "`matmul` combines samples"),
        (lambda _, each, __: (each[:1] - each[1:]).mean(), "`getitem` (combines|picks) samples"),
        (lambda _, each, __: each.sum() / len(each), "`div` divides a sum .* take a mean"),
        (moving_average, "`mean` combines samples"),
    ):
        model, _, batch = with_own_loss(zoo, job, loss)
        with pytest.raises(eaves.PlanError, match=rf"attached_cases\.py:\d+: {cause}"):
            model(*batch)


@under(LLAMA_PARTS)
def a_loss_that_micro_batches_cannot_give_is_refused(zoo, job):
    for loss in (lambda _, each, __: each.mean().sqrt(), lambda _, each, __: each.mean() + each[:, :3].sum()):
        model, _, batch = with_own_loss(zoo, job, loss)
        with pytest.raises(eaves.PlanError, match="not one mean or sum"):
            model(*batch)


@under("mixtral_config --ep 2 --micro-batch 2")
def a_routers_auxiliary_loss_is_each_ranks_own_or_refused(zoo, job):
    batch = zoo.inputs(job) | {"output_router_logits": True}
    with pytest.raises(eaves.PlanError, match=r'combines samples.*batch="local"'):
        zoo.parallel(job)(**batch)
    model, plain = zoo.parallel(job, batch="local"), zoo.plain(job)
    batch["attention_mask"] = (torch.arange(8) < torch.tensor([[8], [5]])).long()
    parts = [batch | dict.fromkeys(("input_ids", "labels"), each) for each in batch["input_ids"].chunk(4)]
    model(**parts[model.data_rank]).loss.backward()
    torch.stack([plain(**each).loss for each in parts]).mean().backward()
    for each in (model, plain):
        torch.optim.SGD(each.parameters(), lr=0.1).step()
    assert_same_state(model, plain, 1e-6)


@under("llama_config --cp 2 --micro-batch 4")
def hugging_faces_own_checkpointing(zoo, job):
    model, plain = changed(zoo, job, lambda module: module.gradient_checkpointing_enable())
    assert_trains_alike(model, plain, [zoo.inputs(job)] * 2, 1e-6)
