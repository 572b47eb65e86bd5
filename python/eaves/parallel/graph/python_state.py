"""The Python values that a forward pass can reach. A graph holds them as constants, so a change must be noticed."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import operator
import os
import pickle
import random
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, cast

from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor

from eaves.parallel.user_code import is_users

PLAIN = (int, float, complex, str, bytes, type(None))
LARGEST_CONTAINER = 10_000  # Of a larger one, such as a data set, only the length is followed.
# Each of these is a part of a call's signature, or holds tensors that the graph takes as arguments.
FOLLOWED_ELSEWHERE = {"training", "_parameters", "_buffers", "_flat_weights", "_flat_weight_refs", "__dict__"}
# Code that uses one of these may reach an attribute without naming it.
COMPUTED_NAMES = {"getattr", "vars", "__dict__", "attrgetter"}
_ABSENT = object()


def is_random_generator(value: Any) -> bool:
    numpy = sys.modules.get("numpy.random")
    kinds = (random.Random, numpy.RandomState, numpy.Generator) if numpy else random.Random
    return isinstance(value, kinds) and not isinstance(value, random.SystemRandom)  # That has no state.


def global_random_generators() -> dict[str, Any]:
    found: dict[str, Any] = {"random": vars(random)["_inst"]}
    if "numpy" in sys.modules:
        found["numpy.random"] = sys.modules["numpy"].random.mtrand._rand
    return found


def _module_attributes(part: nn.Module) -> dict[str, Any]:
    """The graph reads and updates a module's own tensors. It cannot hand out a new one, or one with a gradient."""
    found = {name: Tensor if type(each) is Tensor else each for name, each in vars(part).items()}
    for name, each in part._buffers.items():
        # PyTorch's weight_norm, spectral_norm and prune compute a weight before each use.
        recomputed = f"{name}_v" in part._parameters or f"{name}_orig" in part._parameters
        handed_out = isinstance(each, FakeTensor) and each.requires_grad and not recomputed
        found[name] = each if each is None or handed_out else Tensor
    return found


def _slots(value: Any) -> dict[str, Any]:
    kinds = (kind for kind in type(value).__mro__ if "__slots__" in vars(kind))
    names = (name for kind in kinds for name, each in vars(kind).items() if isinstance(each, MemberDescriptorType))
    return {name: getattr(value, name, None) for name in names}


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, nn.Module):
        return _module_attributes(value)
    if isinstance(value, (type, ModuleType)):
        # The class of a file that was run, and not imported, has no module. A built-in module has no file.
        home = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
        file = getattr(home, "__file__", None)
        if home is not None and not (is_users(file) if file else home.__name__ == "__main__"):
            return {}
    return {**_slots(value), **getattr(value, "__dict__", {})}


def _items(value: Any) -> dict[Any, Any]:
    """What a value holds besides attributes."""
    if isinstance(value, (dict, list, tuple, set, collections.deque)):
        if len(value) > LARGEST_CONTAINER:
            return {"length": len(value)}
        return dict(value) if isinstance(value, dict) else dict(enumerate(value))
    if isinstance(value, FunctionType):
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or ()))
        return {**cells, "defaults": value.__defaults__, "keywords": value.__kwdefaults__}
    if isinstance(value, CellType):
        return dict(enumerate(gc.get_referents(value)))
    if isinstance(value, (MethodType, BuiltinMethodType)):
        return {"self": value.__self__, "function": getattr(value, "__func__", None)}
    if isinstance(value, functools.partial):
        return {"function": value.func, "args": value.args, "keywords": value.keywords}
    if is_random_generator(value) or (type(value).__name__ == "ndarray" and value.size <= LARGEST_CONTAINER):
        return {"state": pickle.dumps(value)}
    if isinstance(value, Iterator):
        return {"position": f"{value!r} {operator.length_hint(value)}", **dict(enumerate(gc.get_referents(value)))}
    return {}


def _differing(before: Mapping[Any, Any], now: Mapping[Any, Any]) -> list[Any]:
    def same(a: Any, b: Any) -> bool:
        return a is b or (type(a) is type(b) and isinstance(a, PLAIN) and a == b)

    return [key for key in {**before, **now} if not same(before.get(key, _ABSENT), now.get(key, _ABSENT))]


@dataclass(eq=False)
class Holder:
    """An object, and what it held when it was first seen."""

    path: str
    value: Any
    attributes: dict[str, Any]
    items: dict[Any, Any]
    namespace: dict[str, Any] | None = None  # In place of `value`, for a file's globals.

    def path_of(self, attribute: str) -> str:
        return self.path if attribute == "_modules" else f"{self.path}.{attribute}"


class PythonState:
    """Follows containers and closures whole, and those attributes and globals that the code which ran has named."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self._names = {"_modules"}
        self._holders: dict[int, Holder] = {}
        self._add(list(roots.items()))

    def _add(self, waiting: list[tuple[str, Any]]) -> None:
        for path, value in waiting:  # It grows, so the shortest path comes first.
            if id(value) not in self._holders and not isinstance(value, (*PLAIN, Tensor, CodeType)):
                holder = self._holders[id(value)] = Holder(path, value, _attributes(value), _items(value))
                waiting += self._named(holder, self._names)
                waiting += [(f"{path}[{key!r}]", each) for key, each in holder.items.items()]
                waiting += [(kind.__name__, kind) for kind in type(value).__mro__]

    @staticmethod
    def _named(holder: Holder, names: Collection[str]) -> list[tuple[str, Any]]:
        return [(holder.path_of(name), each) for name, each in holder.attributes.items() if name in names]

    def _plain_attributes(self) -> set[str]:
        objects = (each for each in self._holders.values() if not each.namespace and not isinstance(each.value, type))
        return {name for holder in objects for name, each in holder.attributes.items() if isinstance(each, PLAIN)}

    def follow(self, code: CodeType, namespace: dict[str, Any]) -> None:
        """Adds what a function can reach, before it runs. `namespace` has its globals."""
        mentioned = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
        if is_users(code.co_filename):
            if mentioned & COMPUTED_NAMES:
                mentioned |= self._plain_attributes()
            if mentioned & {"environ", "getenv"}:
                variables = cast("dict[str, Any]", os.environ)
                self._holders.setdefault(id(variables), Holder("os.environ", None, dict(variables), {}, variables))
        new = mentioned - self._names - FOLLOWED_ELSEWHERE
        self._names |= new
        waiting = [each for holder in self._holders.values() for each in self._named(holder, new)] if new else []
        if is_users(code.co_filename) and id(namespace) not in self._holders:
            holder = Holder(namespace.get("__name__", ""), None, dict(namespace), {}, namespace)
            self._holders[id(namespace)] = holder
            waiting += self._named(holder, self._names)
        self._add(waiting)

    def changes(self, paths: Collection[str] | None = None) -> Iterator[tuple[Holder, str]]:
        """What is no longer as it was, and its name. `paths` keeps the search to some holders."""
        for holder in self._holders.values():
            if paths is None or holder.path in paths:
                for name in _differing(holder.attributes, holder.namespace or _attributes(holder.value)):
                    if name in self._names:
                        yield holder, holder.path_of(name)
                if _differing(holder.items, _items(holder.value)):
                    yield holder, holder.path

    def restore(self) -> None:
        """Takes back what a trace left, such as a stand-in in a cache. Tracing restores the modules themselves."""
        for holder, _ in list(self.changes()):
            value = holder.value
            if isinstance(value, (dict, list, set, collections.deque)) and "length" not in holder.items:
                value.clear()
                fill: Any = value.update if isinstance(value, (dict, set)) else value.extend
                fill(holder.items if isinstance(value, dict) else holder.items.values())
            elif isinstance(value, CellType) and holder.items:
                value.cell_contents = holder.items[0]
            elif not isinstance(value, (nn.Module, type)):
                now = holder.namespace or getattr(value, "__dict__", {})
                for name in self._names.intersection(_differing(holder.attributes, now)):
                    now.pop(name, None)
                    with contextlib.suppress(KeyError):
                        now[name] = holder.attributes[name]
