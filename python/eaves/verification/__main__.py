"""Verifies a plan for the executable, which gets what each rank found."""

from __future__ import annotations

import argparse
import dataclasses
import os
import sys
from typing import TYPE_CHECKING, Any

from eaves.graphs import command
from eaves.parallel import PlanError

if TYPE_CHECKING:
    from eaves.parallel.plan import Plan


def _build_from_config(path: str, plan: Plan, flags: dict[str, Any]) -> tuple[Any, Any]:
    """Hugging Face's model, with random weights and tokens."""
    command.require("transformers", "transformers")
    import torch

    from eaves.graphs.builders import build
    from eaves.graphs.configs import function_of_config

    own, shape = plan.runtime, plan.inputs[0].shape
    batch = own.dp * own.micro_batch * own.micro_batches if own is not None and own.from_config else shape[0]
    planned = {"batch": batch, "seq": shape[1] if len(shape) == 2 else None, "dtype": plan.dtype}
    sizes: dict[str, Any] = {key: each or planned[key] for key, each in flags.items()}
    module, inputs = build(function_of_config(path, plan.devices, as_trained=True), **sizes)
    if "input_ids" in inputs:
        config: Any = module.config
        inputs["input_ids"] = torch.randint_like(inputs["input_ids"], config.vocab_size)
        if "labels" in inputs and inputs["labels"].shape == inputs["input_ids"].shape:
            inputs["labels"] = inputs["input_ids"]
    return module, inputs


def _build_as_planned(options: argparse.Namespace, plan: Plan) -> tuple[Any, Any]:
    """With the plan's batch, sequence length and type, where no flag gives them and the function's own differ."""
    import torch
    from torch.utils import _pytree as pytree

    from eaves.graphs.builders import DTYPES, build, find_function

    flags = {"batch": options.batch, "seq": options.seq, "dtype": options.dtype}
    if ".py:" not in options.model:
        return _build_from_config(options.model, plan, flags)
    function = find_function(options.model)
    module, inputs = build(function, **flags)
    wanted = dict(flags)

    def differences(example: Any) -> dict[int, int]:
        """By dimension, the plan's size where the first input that has that dimension has another."""
        shapes = [each.shape for each in pytree.tree_leaves(example) if isinstance(each, torch.Tensor)]
        pairs = reversed(list(zip(shapes, plan.inputs)))
        first = {dim: sizes for own, each in pairs for dim, sizes in enumerate(zip(own, each.shape[:2]))}
        return {dim: size for dim, (own, size) in first.items() if own != size}

    def with_sizes(sizes: dict[int, int], *names: str) -> dict[str, Any]:
        return wanted | {names[dim]: size for dim, size in sizes.items() if flags[names[dim]] is None}

    planned = {each.dtype for each in plan.parameters if each.dtype in DTYPES}
    own_types = {each.dtype for each in module.parameters() if each.is_floating_point()}
    if flags["dtype"] is None and len(planned) == 1 and own_types != {DTYPES[plan.dtype]}:
        wanted["dtype"] = plan.dtype
    sizes = differences(inputs)
    for order in (("batch", "seq"), ("seq", "batch")):  # Most models take the batch first.
        if (guess := with_sizes(sizes, *order)) != flags:
            del module, inputs
            module, inputs = build(function, **guess)
        if not differences(inputs):
            break
    return module, inputs


def _verify(options: argparse.Namespace) -> dict[str, Any]:
    os.environ["OMP_NUM_THREADS"] = "1"  # A pool of threads does not survive a fork.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # Nor does CUDA, once it has been asked for its devices.
    command.require("torch", "PyTorch")
    import torch
    from torch.utils import _pytree as pytree

    from eaves.graphs.tracing import call_arguments
    from eaves.parallel.graph.guards import check_hooks
    from eaves.parallel.graph.matching import check_inputs, match
    from eaves.parallel.graph.traces import signature, trace_call
    from eaves.parallel.parameters import check_parameter_hooks, check_parameters
    from eaves.parallel.plan import read_plan
    from eaves.verification.comparison import compare, predicted_bytes, trained_types
    from eaves.verification.ranks import run_ranks

    plan = read_plan(options.plan)
    if options.device == "cuda" and torch.cuda.device_count() < plan.devices:
        raise PlanError(f"the plan needs {plan.devices} GPUs, and this machine has {torch.cuda.device_count()}")
    module, inputs = _build_as_planned(options, plan)
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if tensor.device.type != "cpu":
            raise PlanError(f"the function must build the module on the CPU, and {name} is on {tensor.device}")
    if not module.training:
        module.train()
    traces = {}
    if plan.runtime is None:
        check_parameters(module, plan)
        check_hooks(dict(module.named_modules()), dict(module.named_parameters()))
        key, tensors = signature(module.modules(), module.parameters(), call_arguments(inputs))
        check_inputs(tensors, plan)
        trace = traces[key] = trace_call(module, *call_arguments(inputs))
        match(trace.captured, plan, trace.parameters, training=True)
        made = pytree.tree_leaves([node.meta.get("val") for node in trace.captured.graph.nodes])
        trained = {each.dtype for each in made if isinstance(each, torch.Tensor) and each.requires_grad}
    else:
        check_parameter_hooks(dict(module.named_parameters()))
        trained = trained_types(module, inputs)
    if not trained:
        raise PlanError("the module has nothing to train")

    def on_each_rank() -> dict[str, Any]:
        found = compare(module, inputs, plan, options.steps, traces, options.device, options.timeout)
        # JSON has no infinity.
        return {
            k: min(v, sys.float_info.max) if k.endswith("error") else v for k, v in dataclasses.asdict(found).items()
        }

    ranks = run_ranks(
        plan.devices, on_each_rank, command.explain, "cpu:gloo,cuda:nccl" if options.device == "cuda" else "gloo"
    )
    if not abs(ranks[0]["loss"]) < float("inf"):
        raise PlanError(f"the loss is {ranks[0]['loss']} in one process too, so there is nothing to compare")
    narrowest = max(trained, key=lambda dtype: torch.finfo(dtype).eps)
    return {
        "ranks": ranks,
        "predicted_bytes": predicted_bytes(plan),
        "precision": str(narrowest).removeprefix("torch."),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plan", required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--device", required=True)
    parser.add_argument("--timeout", type=float, required=True)
    command.run(parser, _verify)


if __name__ == "__main__":
    main()
