"""The jobs of fixes.py. Each has one fault, and the fix that eaves's advice describes.

fixes_jobs.py JOB             trains with the fault until it is stopped
fixes_jobs.py JOB --compare   times it with and without the fix, in turns, and prints the step and the gain as JSON
"""

import argparse
import itertools
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

#: Yields after each training step. The argument says whether the fix is applied.
Job = Callable[[bool], Iterator[None]]
VOCABULARY = 512


class Block(nn.Module):
    def __init__(self, width: int, fused: bool, breaks: bool) -> None:
        super().__init__()
        self.fused, self.breaks = fused, breaks
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = F.scaled_dot_product_attention(q, k, v)
        else:
            mixed = (q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5).softmax(-1) @ v
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        if self.breaks and bool(x.isnan().any()):
            raise FloatingPointError
        result: Tensor = x + self.mlp(self.norm2(x))
        return result


def gpt(width: int = 128, layers: int = 2, fused: bool = True, breaks: bool = False) -> nn.Module:
    blocks = [Block(width, fused, breaks) for _ in range(layers)]
    return nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.Linear(width, VOCABULARY))


def update(model: Any, optimizer: torch.optim.Optimizer, tokens: Tensor) -> None:
    loss = F.cross_entropy(model(tokens).flatten(0, 1).float(), tokens.flatten())
    torch.autograd.backward(loss)
    optimizer.step()
    optimizer.zero_grad()


def train(model: Any, batches: Any, fused: bool = True) -> Iterator[None]:
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-4, fused=fused)
    for tokens in batches:
        update(model, optimizer, tokens)
        yield


def same_tokens(batch: int = 4, length: int = 128) -> Iterator[Tensor]:
    return itertools.repeat(torch.randint(VOCABULARY, (batch, length)))


class Texts(Dataset[Tensor]):
    def __init__(self, waits: float = 0, characters: int = 0) -> None:
        self.waits, self.characters = waits, characters

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> Tensor:
        time.sleep(self.waits)
        return torch.full((128,), sum(letter * letter % 7 for letter in range(self.characters)) % VOCABULARY)


def slow_storage(fixed: bool) -> Iterator[None]:
    return train(gpt(), DataLoader(Texts(waits=0.008), 8, num_workers=4 if fixed else 0))


def slow_tokenizer(fixed: bool) -> Iterator[None]:
    return train(gpt(), DataLoader(Texts(characters=50_000), 8, num_workers=4 if fixed else 0))


def slow_line(fixed: bool) -> Iterator[None]:
    history = [{"step": step, "loss": step / 7} for step in range(15_000)]
    for _ in train(gpt(), same_tokens()):
        if not fixed:
            json.dumps(history)
        yield


def with_logging(model: Any, fixed: bool) -> Iterator[None]:
    for _ in train(model, same_tokens(2)):
        if not fixed:
            [each.detach().median().item() for each in model.parameters()]
        yield


def logging_line(fixed: bool) -> Iterator[None]:
    return with_logging(gpt(256), fixed)


def compiled_logging_line(fixed: bool) -> Iterator[None]:
    return with_logging(torch.compile(gpt(256)), fixed)


class Lora(nn.Module):
    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.down, self.up = nn.Linear(frozen.in_features, 8, False), nn.Linear(8, frozen.out_features, False)

    def forward(self, x: Tensor) -> Any:
        return self.frozen(x) + self.up(self.down(x))


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Any:
        return self.model(tokens, use_cache=False).logits


def lora_checkpointing(fixed: bool) -> Iterator[None]:
    import transformers

    library: Any = transformers
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 4, "num_attention_heads": 4}
    model = library.LlamaForCausalLM(library.LlamaConfig(vocab_size=VOCABULARY, **sizes)).requires_grad_(False)
    for layer in model.model.layers:
        layer.self_attn.q_proj, layer.self_attn.v_proj = Lora(layer.self_attn.q_proj), Lora(layer.self_attn.v_proj)
    model.enable_input_require_grads()
    if not fixed:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return train(Logits(model).train(), same_tokens(2))


def plain_attention(fixed: bool) -> Iterator[None]:
    return train(gpt(fused=fixed), same_tokens(1, 1024))


def plain_adam(fixed: bool) -> Iterator[None]:
    return train(gpt(512), same_tokens(1, 32), fused=fixed)


def tiny_layers(fixed: bool) -> Iterator[None]:
    layers = [each for _ in range(12) for each in (nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU())]
    model: Any = nn.Sequential(nn.Embedding(VOCABULARY, 32), *layers, nn.Linear(32, VOCABULARY))
    return train(torch.compile(model) if fixed else model, same_tokens(1, 16))


def graph_breaks(fixed: bool) -> Iterator[None]:
    return train(torch.compile(gpt(32, 1, breaks=not fixed)), same_tokens(2, 16))


def recompiling(fixed: bool) -> Iterator[None]:
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
    lengths = itertools.repeat(256) if fixed else itertools.count(256, -1)
    batches = (torch.randint(VOCABULARY, (8, length)) for length in lengths)
    return train(torch.compile(gpt(layers=1), backend="aot_eager", dynamic=False), batches)


def full_precision(fixed: bool) -> Iterator[None]:
    model: Any = gpt(512)
    model.forward = torch.autocast("cpu", torch.bfloat16, enabled=fixed)(model.forward)
    return train(model, same_tokens())


def buffers(fixed: bool) -> Iterator[None]:
    model = gpt()
    for number in range(200):
        model.register_buffer(f"table{number}", torch.zeros(20_000))
    return train(DistributedDataParallel(model, broadcast_buffers=not fixed), same_tokens())


def late_rank(fixed: bool) -> Iterator[None]:
    slow = dist.get_rank() == 1 and not fixed
    return train(DistributedDataParallel(gpt()), DataLoader(Texts(waits=0.006 if slow else 0.001), 8))


JOBS: list[Job] = [slow_storage, slow_tokenizer, slow_line, logging_line, compiled_logging_line, lora_checkpointing]
JOBS += [plain_attention, plain_adam, tiny_layers, graph_breaks, recompiling, full_precision, buffers, late_rank]


def compare(job: Job, turns: int, steps: int) -> dict[str, float]:
    """The first steps of a turn are not timed: they use up what a loader's workers prepared during the other's turn."""

    def seconds(run: Iterator[None]) -> float:
        for _ in range(steps):
            next(run)
        start = time.perf_counter()
        for _ in range(steps):
            next(run)
        return (time.perf_counter() - start) / steps

    before, after = job(False), job(True)
    pairs = [(seconds(before), seconds(after)) for _ in range(turns)]
    return {"step": statistics.median(a for a, _ in pairs), "gain": statistics.median(a - b for a, b in pairs)}


def main() -> None:
    jobs = {job.__name__: job for job in JOBS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--steps", type=int, default=1, help="timed in a turn")
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    if options.compare:
        times = compare(jobs[options.job], options.turns, options.steps)
        if os.environ.get("RANK", "0") == "0":
            print(json.dumps(times))
    else:
        for _ in jobs[options.job](False):
            pass


if __name__ == "__main__":
    main()
