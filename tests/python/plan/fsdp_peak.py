"""Prints what PyTorch's FSDPMemTracker finds for one rank of a job that needs neither GPUs nor memory.

usage: fsdp_peak.py CONFIG RANKS MICRO_BATCH SEQ none|full

The model has the operators of eaves's built-in graph, as a training framework writes them. As in torchtitan, fp32
shards are gathered in bf16 and gradients are reduced in fp32.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard
from torch.nn import functional
from torch.testing._internal.distributed.fake_pg import FakeStore


class FusedNorm(torch.autograd.Function):
    """On a CPU, PyTorch's RMS normalisation is several operators. This keeps what the GPU's one kernel does."""

    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight, x.new_empty(x.shape[:-1], dtype=torch.float32))
        return torch.empty_like(x)

    @staticmethod
    def backward(context, gradient):
        return torch.empty_like(gradient), torch.empty_like(context.saved_tensors[1])


class Weigh(torch.autograd.Function):
    """Frameworks apply the router's weights inside the experts' fused activation, and so do not keep the results."""

    @staticmethod
    def forward(context, results, weights):
        context.save_for_backward(weights)
        return results * weights

    @staticmethod
    def backward(context, gradient):
        (weights,) = context.saved_tensors
        return gradient * weights, torch.empty_like(weights)


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(width))

    def forward(self, x):
        return FusedNorm.apply(x, self.weight)


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


class Mlp(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.gate, self.up = (linear(sizes.hidden_size, sizes.intermediate_size) for _ in range(2))
        self.down = linear(sizes.intermediate_size, sizes.hidden_size)

    def forward(self, x):
        return self.down(functional.silu(self.gate(x)) * self.up(x))


class Experts(nn.Module):
    """With balanced routing, so that no shape depends on data."""

    def __init__(self, sizes):
        super().__init__()
        self.count, self.active = sizes.num_local_experts, sizes.num_experts_per_tok
        shape = (self.count, sizes.hidden_size, sizes.intermediate_size)
        self.router = linear(sizes.hidden_size, self.count)
        self.gate, self.up = nn.Parameter(torch.empty(shape)), nn.Parameter(torch.empty(shape))
        self.down = nn.Parameter(torch.empty(shape[0], shape[2], shape[1]))

    def forward(self, x):
        tokens = x.flatten(0, 1)
        weights, chosen = self.router(tokens).softmax(-1).topk(self.active)
        order = chosen.flatten().argsort()
        copies = tokens[order // self.active].view(self.count, -1, x.shape[-1])
        inner = functional.silu(copies @ self.gate) * (copies @ self.up)
        results = Weigh.apply((inner @ self.down).flatten(0, 1), weights.flatten()[order, None])
        return results[order.argsort()].view(*x.shape[:2], self.active, -1).sum(2)


class Layer(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        hidden = sizes.hidden_size
        self.width = hidden // sizes.num_attention_heads
        self.first, self.second = Norm(hidden), Norm(hidden)
        self.query, self.out = linear(hidden, hidden), linear(hidden, hidden)
        self.key, self.value = (linear(hidden, sizes.num_key_value_heads * self.width) for _ in range(2))
        self.mlp = Experts(sizes) if sizes.model_type == "mixtral" else Mlp(sizes)

    def forward(self, x):
        normal = self.first(x)
        heads = [
            each(normal).unflatten(-1, (-1, self.width)).transpose(1, 2) for each in (self.query, self.key, self.value)
        ]
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.second(x))


class Decoder(nn.Module):
    def __init__(self, sizes, wrap):
        super().__init__()
        self.embedding = nn.Embedding(sizes.vocab_size, sizes.hidden_size)
        self.layers = nn.Sequential(*(wrap(Layer(sizes)) for _ in range(sizes.num_hidden_layers)))
        self.head = nn.Sequential(Norm(sizes.hidden_size), linear(sizes.hidden_size, sizes.vocab_size))

    def forward(self, tokens):
        scores = self.head(self.layers(self.embedding(tokens))).float()
        return functional.cross_entropy(scores.flatten(0, 1), tokens.flatten())


def peak(sizes, ranks, micro_batch, seq, recompute):
    dist.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())
    mesh = init_device_mesh("cpu", (ranks,))
    with FakeTensorMode():
        model = Decoder(sizes, checkpoint_wrapper if recompute == "full" else lambda layer: layer)
        precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
        for module in (model.embedding, *model.layers, model.head, model):
            fully_shard(
                module, mesh=mesh, mp_policy=precision, shard_placement_fn=lambda weight: Shard(weight.ndim // 3)
            )
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        tokens = torch.zeros(micro_batch, seq, dtype=torch.int64)
        # The first step makes the optimizer's state. A fused step allocates nothing more.
        model(tokens).backward()
        optimizer.step()
        optimizer.zero_grad()
        tracker = FSDPMemTracker(model, optimizer)
        tracker.track_inputs((tokens,))
        with tracker:
            model(tokens).backward()
    return {str(kind): size for kind, size in tracker.get_tracker_snapshot("peak")[torch.device("cpu")].items()}


if __name__ == "__main__":
    config = SimpleNamespace(**json.loads(Path(sys.argv[1]).read_text()))
    print(json.dumps(peak(config, *map(int, sys.argv[2:5]), sys.argv[5])))
