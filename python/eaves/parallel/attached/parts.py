"""Finds the submodules and parameters that a plan names."""

from __future__ import annotations

from dataclasses import dataclass

from torch import nn

from eaves.parallel import PlanError
from eaves.parallel.parameters import other_model
from eaves.parallel.plan import Plan, Runtime

# Where Hugging Face has one matrix in place of the built-in graph's several.
FUSED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj"), ("c_attn", "qkv_proj")),
    **dict.fromkeys(("gate_proj", "up_proj"), ("gate_up_proj",)),
}
EMBEDDING_OPTIONS = "max_norm", "scale_grad_by_freq", "sparse"


@dataclass
class Parts:
    layers: list[nn.Module]
    styles: dict[nn.Module, str]
    experts: list[nn.Module]
    gathered: list[nn.Module]
    first_parameters: set[int]  # By id.
    last_parameters: set[int]


def called_parts(layer: nn.Module) -> list[nn.Module]:
    """A list of modules is never called itself."""
    is_list = isinstance(layer, (nn.ModuleList, nn.ModuleDict)) and type(layer).forward is nn.Module.forward
    return [part for child in layer.children() for part in called_parts(child)] if is_list else [layer]


def split_dim(module: nn.Module, style: str) -> int:
    """Hugging Face's Conv1D is a linear layer whose weight is transposed."""
    return int((style == "row") != (type(module).__name__ == "Conv1D"))


def _is_plain(module: nn.Module) -> bool:
    """A style replaces the module's forward, so that must be the usual one."""
    if "weight" not in module._parameters:
        return False
    if isinstance(module, nn.Embedding):
        return type(module).forward is nn.Embedding.forward and not any(
            getattr(module, each) for each in EMBEDDING_OPTIONS
        )
    return type(module).forward is nn.Linear.forward or type(module).__name__ == "Conv1D"


def _prefix(modules: dict[str, nn.Module], plan: Plan, runtime: Runtime) -> str:
    """What comes before a config's names in the module, which may wrap Hugging Face's model."""
    if not runtime.from_config or not runtime.layers:
        return ""
    first = runtime.layers[0]
    found = [path.removesuffix(first) for path in modules if path == first or path.endswith(f".{first}")]
    if len(found) != 1:
        raise other_model(plan, f"its {plan.model} has a layer {first}, and the module has {len(found)} of that name")
    listed = len(list(modules[(found[0] + first).rpartition(".")[0]].children()))
    if listed != len(runtime.layers):
        raise other_model(plan, f"its {plan.model} has {len(runtime.layers)} layers, and the module has {listed}")
    return found[0]


def find_parts(module: nn.Module, plan: Plan, runtime: Runtime) -> Parts:
    modules: dict[str, nn.Module] = dict(module.named_modules(remove_duplicate=False))
    prefix = _prefix(modules, plan, runtime)

    def find(path: str) -> nn.Module:
        parent, _, name = (prefix + path).rpartition(".")
        for each in (prefix + path, *(f"{parent}.{other}" for other in FUSED.get(name, ()))):
            if each in modules:
                return modules[each]
        raise other_model(plan, f"its {plan.model} has a part {path}, which the module lacks")

    styles = {}
    for path, style in runtime.styles:
        if runtime.from_config and path == "lm_head" and prefix + path not in modules:  # It has another task's head.
            continue
        part = getattr(find(path), "base_layer", find(path))  # PEFT's adapters wrap it.
        if _is_plain(part):
            styles[part] = style
    layers = list(map(find, runtime.layers))
    if runtime.pp > 1 and any(called_parts(layer) != [layer] for layer in layers):
        raise PlanError(f"{runtime.layers[0]} is a list of modules, and a pipeline needs layers that are called")
    experts = [part for part in module.modules() if runtime.ep > 1 and type(part).__name__.endswith("Experts")]
    if runtime.ep > 1 and not experts:
        raise PlanError("expert parallelism needs experts that are stacked in one module, as in transformers 5")

    parameters = dict(module.named_parameters(remove_duplicate=False))
    names: dict[int, int] = {}
    for parameter in parameters.values():
        names[id(parameter)] = names.get(id(parameter), 0) + 1

    def ids_of(listed: tuple[str, ...]) -> set[int]:
        """One with several names may have been tied after the plan was made, and then stays on both ends."""
        found = [id(parameters[prefix + name]) for name in listed if prefix + name in parameters]
        return {each for each in found if names[each] == 1}

    gathered = list(map(find, runtime.gathered_after))
    return Parts(layers, styles, experts, gathered, ids_of(runtime.first_parameters), ids_of(runtime.last_parameters))
