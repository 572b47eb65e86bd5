"""One rank of bench/bed.py: trains a model in several ways, which take turns, and rank 0 prints each step's figures.

A way is `ddp`, `fsdp`, `fsdp+tp`, the path of a plan, or `alone`, which needs no launcher.
"""

import argparse
import copy
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

import bed_models
import eaves
import torch
import torch.distributed as dist
from bed_network import link_bytes
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WARM_UP_STEPS = 2  # DistributedDataParallel rebuilds its buckets in the second.
PER_NODE = 2
COLUMNS = "query", "key", "value", "mlp.0", "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"
ROWS = "out", "mlp.2", "self_attn.o_proj"


def blocks_of(module: nn.Module) -> list[nn.Module]:
    return [part for part in module.modules() if type(part).__name__ in ("Block", "MixtralDecoderLayer")]


def split_by_hand(module: nn.Module, mesh: DeviceMesh) -> None:
    """Megatron's tensor parallelism, as PyTorch's tutorial writes it."""
    for block in blocks_of(module):
        names = dict(block.named_modules())
        styles = {name: ColwiseParallel() if name in COLUMNS else RowwiseParallel() for name in COLUMNS + ROWS}
        parallelize_module(block, mesh, {name: style for name, style in styles.items() if name in names})
        if isinstance(block, bed_models.Block):
            block.heads //= mesh.size()


def with_fsdp(module: nn.Module, tp: int) -> nn.Module:
    """One unit for each transformer block, or else for each layer."""
    mesh = init_device_mesh("cpu", (dist.get_world_size() // tp, tp), mesh_dim_names=("dp", "tp"))
    if tp > 1:
        split_by_hand(module, mesh["tp"])
    for unit in blocks_of(module) or [part for part in module.modules() if isinstance(part, (nn.Linear, nn.Conv2d))]:
        fully_shard(unit, mesh=mesh["dp"])
    fully_shard(module, mesh=mesh["dp"])
    return module


def trainer(module: nn.Module, batch: tuple[Tensor, ...], way: str, optimizer_name: str) -> Callable[[], float]:
    tp = PER_NODE if way == "fsdp+tp" else 1
    if way in ("ddp", "fsdp", "fsdp+tp"):
        batch = tuple(each.chunk(dist.get_world_size() // tp)[dist.get_rank() // tp] for each in batch)
    model: nn.Module
    if way == "ddp":  # The ranks share a seed, so there is nothing to broadcast.
        model = nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True, init_sync=False)
    elif way == "alone":
        model = module
    else:
        model = with_fsdp(module, tp) if way in ("fsdp", "fsdp+tp") else eaves.parallelize(module, way, device="cpu")
    optimizer: torch.optim.Optimizer
    if optimizer_name == "adam":
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    else:
        optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)  # DTensor has no fused SGD.

    def step() -> float:
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def timed(step: Callable[[], float]) -> dict[str, float]:
    """The slowest rank's time, the busier node's bytes, and the mean loss."""
    sent = link_bytes()
    dist.barrier()
    start = time.perf_counter()
    loss = step()
    seconds = time.perf_counter() - start
    dist.barrier()
    own = torch.tensor([seconds, link_bytes() - sent, loss], dtype=torch.float64)
    everyones = [torch.empty_like(own) for _ in range(dist.get_world_size())]
    dist.all_gather(everyones, own)
    times, counts, losses = torch.stack(everyones).t()
    return {"seconds": float(times.max()), "link_bytes": float(counts.max()), "loss": float(losses.mean())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("optimizer", choices=["momentum", "adam"])
    parser.add_argument("ways", nargs="+")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--plain", action="store_true", help="only train: no barriers and no figures")
    parser.add_argument("--part-of", type=int, default=1, help="train on one of this many parts of the batch")
    options = parser.parse_args()
    if options.ways != ["alone"]:
        dist.init_process_group("gloo")
    torch.manual_seed(0)
    module, batch = getattr(bed_models, options.model)()
    batch = tuple(each.chunk(options.part_of)[0] for each in batch)
    steps = {way: trainer(copy.deepcopy(module), batch, way, options.optimizer) for way in options.ways}
    del module
    found: dict[str, list[dict[str, float]]] = {way: [] for way in steps}
    for _ in range(WARM_UP_STEPS + options.steps):
        for way, step in steps.items():
            found[way].append({"loss": step()} if options.plain else timed(step))
    if dist.is_initialized():
        if dist.get_rank() == 0:
            print(json.dumps({way: each[WARM_UP_STEPS:] for way, each in found.items()}))
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
