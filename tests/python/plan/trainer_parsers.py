"""Gives settings to torchtitan's or Megatron-LM's own code, and prints the layouts that it takes them for.

usage: trainer_parsers.py torchtitan|megatron_lm, with a JSON list of jobs on standard input
"""

import contextlib
import importlib.abc
import importlib.machinery
import json
import os
import shlex
import sys
import typing
from types import SimpleNamespace
from unittest import mock

import torch
import typing_extensions


class AbsentPackages(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Stands in for the dependencies that only training needs."""

    NAMES = ("spmd_types", "torch_remat", "attn_gym", "torch_checkpointing", "einops", "wandb", "grain", "datasets")

    def find_spec(self, name, path, target=None):
        known = name.partition(".")[0] in self.NAMES
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if known else None

    def create_module(self, spec):
        return mock.MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def torchtitan(job):
    sys.meta_path.append(AbsentPackages())
    from torch.distributed.pipelining.schedules import get_schedule_class
    from torchtitan.config import ParallelismConfig, TrainingConfig
    from torchtitan.distributed import DistributedTopology, ParallelismContext, pipeline_parallel

    # The classes have slots, so a field that has been renamed is an error.
    config = SimpleNamespace(training=TrainingConfig(), parallelism=ParallelismConfig(), activation_remat="unset")
    assert not hasattr(config.training, "__dict__")
    assert not hasattr(config.parallelism, "__dict__")
    exec(job["flags"], {"config": config})
    training, parallelism = config.training, config.parallelism
    parallelism.__post_init__()
    mesh = ParallelismContext.from_config(parallelism, DistributedTopology(job["devices"]), dump_folder="")
    parts = parallelism.pipeline_parallel_module_fqns_per_model_part
    if parts is None and mesh.pp > 1:
        model = SimpleNamespace(layers=range(job["layers"]))
        sizes = pipeline_parallel._get_pipeline_metadata(mesh, parallelism, model)
        parts = pipeline_parallel._generate_llm_fqn_per_model_part(*sizes)
    schedules = {"ScheduleZBVZeroBubble": "zb-v", "ScheduleDualPipeV": "dualpipe"}
    policies = {"NoneType": "none", "FullActivationRematConfig": "full", "ActivationRematConfig": "selective"}
    dp = mesh.dp_replicate * mesh.dp_shard
    tokens = training.num_tokens_per_microbatch_per_dp_rank
    return {
        "dp": dp,
        "tp": mesh.tp,
        "pp": mesh.pp,
        "cp": mesh.cp,
        "ep": mesh.ep,
        "shard": mesh.dp_shard * mesh.cp,
        "micro_batch": tokens / training.max_context_length,
        "micro_batches": training.num_tokens_per_train_step / tokens / dp,
        "schedule": schedules.get(get_schedule_class(parallelism.pipeline_parallel_schedule).__name__, "1f1b"),
        "recompute": policies[type(config.activation_remat).__name__],
        "stages": [sum(name.startswith("layers.") for name in part) for part in parts] if parts else [job["layers"]],
    }


def megatron_lm(job):
    typing.override = typing_extensions.override  # It is written for Python 3.12.
    torch.jit.script = lambda function: function
    from megatron.core.transformer.enums import LayerType
    from megatron.training import arguments

    model = f"--num-layers {job['layers']} --hidden-size 1024 --num-attention-heads 16 --max-position-embeddings 131072"
    model += " --position-embedding-type rope --no-rope-fusion"
    model += " --disable-bias-linear --swiglu --untie-embeddings-and-output-weights"
    if job["experts"]:
        model += f" --num-experts {job['experts']} --moe-router-topk 2"
    connections = "8" if "must not be 1" in job["notes"] else "1"
    with (
        mock.patch.object(sys, "argv", ["train", *shlex.split(f"{model} {job['flags']}")]),
        mock.patch.dict(os.environ, WORLD_SIZE=str(job["devices"]), RANK="1", CUDA_DEVICE_MAX_CONNECTIONS=connections),
        mock.patch("torch.cuda.get_device_properties", return_value=SimpleNamespace(major=9, minor=0)),
        mock.patch("torch.cuda.get_device_capability", return_value=(9, 0)),
    ):
        given = arguments.validate_args(arguments.parse_args())
        config = arguments.core_transformer_config_from_args(given)
    pp, chunks = config.pipeline_model_parallel_size, config.virtual_pipeline_model_parallel_size or 1
    stages = [job["layers"] // pp // chunks] * (pp * chunks)
    if layout := config.pipeline_model_parallel_layout:
        stages = [layout.layout[rank][chunk].count(LayerType.decoder) for chunk in range(chunks) for rank in range(pp)]
    dp, cp = given.data_parallel_size, config.context_parallel_size
    return {
        "dp": dp,
        "tp": config.tensor_model_parallel_size,
        "pp": pp,
        "cp": cp,
        "stages": stages,
        "ep": config.expert_model_parallel_size,
        "shard": dp * cp / given.num_distributed_optimizer_instances if given.use_distributed_optimizer else 1,
        "micro_batch": given.micro_batch_size,
        "micro_batches": given.global_batch_size / given.micro_batch_size / dp,
        "recompute": config.recompute_granularity or "none",
        "tp_overlap": config.tp_comm_overlap,
        "ep_overlap": config.overlap_moe_expert_parallel_comm,
    }


if __name__ == "__main__":
    parse = {"torchtitan": torchtitan, "megatron_lm": megatron_lm}[sys.argv[1]]
    with contextlib.redirect_stdout(sys.stderr):
        layouts = [parse(job) for job in json.load(sys.stdin)]
    print(json.dumps(layouts))
