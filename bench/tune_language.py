"""A Llama of width 768 in fp32 for bench/tune.py, trained whole or fine-tuned with LoRA."""

import argparse
import statistics
import time
from typing import Any

import torch
import transformers
from torch import Tensor, nn

WARM_UP_STEPS = 5
LORA_RANK = 16


class LoRA(nn.Module):
    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, LORA_RANK, bias=False)
        self.up = nn.Linear(LORA_RANK, frozen.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.frozen(x) + self.up(self.down(x))
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lora", action="store_true", help="with gradient checkpointing, as fine-tunes usually have")
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    sizes = {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 2, "num_attention_heads": 12}
    models: Any = transformers.AutoModelForCausalLM
    model = models.from_config(transformers.AutoConfig.for_model("llama", vocab_size=8192, **sizes))
    if arguments.lora:
        model.requires_grad_(False).gradient_checkpointing_enable({"use_reentrant": False})
        for attention in (layer.self_attn for layer in model.model.layers):
            attention.q_proj, attention.v_proj = LoRA(attention.q_proj), LoRA(attention.v_proj)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-4)
    tokens = torch.randint(8192, (4, 128))
    times = []
    for _ in range(arguments.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    print(f"median step: {1000 * statistics.median(times[WARM_UP_STEPS:]):.2f} ms")


if __name__ == "__main__":
    main()
