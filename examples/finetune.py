"""Fine-tunes a Hugging Face language model on the paragraphs of some text files, under a plan for its config.

hf download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir smollm2
eaves plan smollm2 --batch 8 --seq 128 --dtype fp32 --cluster cluster.json -o plan.json
torchrun --standalone --nproc-per-node 2 examples/finetune.py smollm2 plan.json docs/guides/*.md --output tuned
"""

import argparse
from pathlib import Path
from typing import Any

import eaves
import torch
import torch.distributed as dist
import transformers
from torch.utils.data import DataLoader, DistributedSampler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a folder, or a name on the Hub")
    parser.add_argument("plan")
    parser.add_argument("texts", nargs="+", type=Path)
    parser.add_argument("--batch", type=int, default=8, help="paragraphs in a step, over all ranks (%(default)s)")
    parser.add_argument("--seq", type=int, default=128, help="the most tokens of a paragraph (%(default)s)")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--checkpoint", type=Path, help="a folder to start from, if it exists, and to save to")
    parser.add_argument("--output", type=Path, required=True, help="a folder for the trained model")
    arguments = parser.parse_args()

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    module = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model = eaves.parallelize(module, arguments.plan, batch="local").train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    if arguments.checkpoint and arguments.checkpoint.exists():
        model.load_checkpoint(arguments.checkpoint, optimizer)

    def encode(paragraphs: list[str]) -> dict[str, torch.Tensor]:
        batch = tokenizer(paragraphs, padding=True, truncation=True, max_length=arguments.seq, return_tensors="pt")
        return {**batch, "labels": batch.input_ids.masked_fill(batch.attention_mask == 0, -100)}

    texts = [path.read_text(encoding="utf-8") for path in arguments.texts]
    paragraphs: Any = [each for text in texts for each in text.split("\n\n") if len(each.split()) > 1]
    sampler: DistributedSampler[str] = DistributedSampler(paragraphs, model.data_ranks, model.data_rank)
    loader = DataLoader(paragraphs, arguments.batch // model.data_ranks, sampler=sampler, collate_fn=encode)

    for epoch in range(arguments.epochs):
        sampler.set_epoch(epoch)
        for step, batch in enumerate(loader):
            optimizer.zero_grad()
            loss = model(**batch, use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            if dist.get_rank() == 0:
                print(f"epoch {epoch}, step {step}: loss {loss.item():.3f}", flush=True)
        if arguments.checkpoint:
            model.save_checkpoint(arguments.checkpoint, optimizer)

    model.save_pretrained(arguments.output)
    if dist.get_rank() == 0:
        tokenizer.save_pretrained(arguments.output)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
