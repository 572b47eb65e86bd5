"""What the bed trains. Each function returns a module whose output is its loss, and one global batch."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

EXPERTS = Path(__file__).with_name("bed_experts.json")
Example = tuple[nn.Module, tuple[Tensor, ...]]


class WithLoss(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.network(inputs).flatten(0, -2), labels.flatten())


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        normal = self.norm1(x)
        query, key, value = (
            layer(normal).unflatten(2, (self.heads, -1)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        result: Tensor = x + self.mlp(self.norm2(x))
        return result


def alexnet(batch: int = 16) -> Example:
    """torchvision's, with 61 million parameters."""
    from torchvision.models import AlexNet

    return WithLoss(AlexNet()), (torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,)))


def transformer(batch: int = 8, seq: int = 64) -> Example:
    """Four causal layers of width 512, with 15 million parameters."""
    width, vocabulary = 512, 2048
    blocks = [Block(width, heads=8) for _ in range(4)]
    network = nn.Sequential(nn.Embedding(vocabulary, width), *blocks, nn.LayerNorm(width), nn.Linear(width, vocabulary))
    return WithLoss(network), (torch.randint(vocabulary, (batch, seq)), torch.randint(vocabulary, (batch, seq)))


class LanguageModel(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        loss: Tensor = self.network(input_ids=tokens, labels=labels, use_cache=False).loss
        return loss


def experts(batch: int = 8, seq: int = 64) -> Example:
    """Hugging Face's Mixtral with two layers of eight experts, and 29 million parameters. Its plan is the config's."""
    import transformers

    config = transformers.AutoConfig.for_model(**json.loads(EXPERTS.read_text()))
    tokens = torch.randint(config.vocab_size, (batch, seq))
    models: Any = transformers.AutoModelForCausalLM
    return LanguageModel(models.from_config(config)), (tokens, tokens)


def mlp(batch: int = 1024) -> Example:
    """Small, for the tests."""
    network = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, 16))
    return WithLoss(network), (torch.randn(batch, 256), torch.randint(16, (batch,)))
