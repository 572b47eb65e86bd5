"""Naming modules. During a recording each is only a number, which is cheap and needs no quoting."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable, Iterator

from torch.nn import Module

# Where torch.compile, FSDP and activation checkpointing keep the module that they wrap.
WRAPPED = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


def children(module: Module) -> list[tuple[str, Module]]:
    # A module that is still being built may lack `_modules`, and its __getattr__ is the user's code.
    return [(name, child) for name, child in vars(module).get("_modules", {}).items() if child is not None]


def walk(root: Module) -> Iterator[tuple[tuple[str, ...], Module]]:
    """Each module under `root` once, with its path. A wrapper and what it wraps have the same path."""
    seen = set()
    pending: list[tuple[tuple[str, ...], Module]] = [((), root)]
    while pending:
        path, module = pending.pop()
        if id(module) in seen:
            continue
        seen.add(id(module))
        yield path, module
        parallel = any(kind.__name__.endswith("DataParallel") for kind in type(module).__mro__)
        for name, child in reversed(children(module)):
            wrapped = name in WRAPPED or (parallel and name == "module")
            pending.append((path if wrapped else (*path, name), child))


def has_weights(root: Module) -> bool:
    # Quantised layers keep theirs packed, and not as parameters.
    return any(len(vars(m).get("_parameters", ())) or "_packed_params" in vars(m) for _, m in walk(root))


def roots(modules: list[Module]) -> list[Module]:
    owned = {id(child) for module in modules for _, child in children(module)}
    return [module for module in modules if id(module) not in owned]


def _name(root: Module) -> str:
    """The class of the model inside any wrappers."""
    return [type(module).__name__ for path, module in walk(root) if not path][-1]


def _is_split_graph(root: Module) -> bool:
    """Under DDP, torch.compile splits its graph at the buckets, into modules that the user never made."""
    return any(type(module).__module__ == "torch._dynamo.backends.distributed" for _, module in walk(root))


class ModuleNames:
    """Keeps no module alive."""

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}
        self._modules: list[weakref.ref[Module]] = []
        self._first_call: dict[int, int] = {}
        self._labelled_for = (0, 0)
        self.labels: list[str] = []

    def number(self, module: Module) -> int:
        number = self._numbers.get(id(module))
        if number is None or self._modules[number]() is not module:
            number = self._numbers[id(module)] = len(self._modules)
            self._modules.append(weakref.ref(module))
            self.labels.append("{0} ({0})".format(type(module).__name__))
        return number

    def outermost_call(self, module: Module) -> int:
        number = self.number(module)
        self._first_call.setdefault(number, len(self._first_call))
        return number

    def add(self, modules: Iterable[Module]) -> None:
        for module in modules:
            self.number(module)

    def alive(self) -> list[Module]:
        return [module for module in (reference() for reference in self._modules) if module is not None]

    def relabel(self) -> None:
        """Gives each live module its path: "blocks.0.attn (Attention)" under the root "GPT (GPT)".

        Paths start with their root's name unless it is the only model with layers that the job called itself. The
        compiler's own modules get an empty label.
        """
        never = len(self._first_call)
        if self._labelled_for == (len(self._modules), never):
            return

        def first_call(root: Module) -> int:
            return min(self._first_call.get(self.number(module), never) for _, module in walk(root))

        ordered = sorted(roots(self.alive()), key=first_call)
        called = [root for root in ordered if first_call(root) < never and children(root) and has_weights(root)]
        models = [root for root in called if _name(root) != "GraphModule"]  # torch.compile makes those.
        uses: Counter[str] = Counter()
        labelled = set()
        for root in ordered:
            name = _name(root)
            if children(root) or has_weights(root):
                uses[name] += 1
                name += f"#{uses[name]}" if uses[name] > 1 else ""
            prefix = () if len(models) == 1 and root is models[0] else (name,)
            hidden = _is_split_graph(root)
            for path, module in walk(root):
                if id(module) not in labelled:
                    labelled.add(id(module))
                    place = ".".join((*prefix, *path)) or name
                    self.labels[self.number(module)] = "" if hidden else f"{place} ({type(module).__name__})"
        self._labelled_for = (len(self._modules), never)
