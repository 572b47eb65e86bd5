"""What one of Inductor's kernels does, read from the scheduler's nodes. Counts are expressions of the graph's sizes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
from torch._inductor import dependencies, fx_utils, ir
from torch._inductor.virtualized import V

Node = Any

# A loop body's steps that only move, address or convert values.
_NO_ARITHMETIC = {
    *("load", "load_seed", "store", "store_reduction", "constant", "index_expr", "value_expr", "indirect_indexing"),
    *("check_bounds", "masked", "to_dtype", "to_dtype_bitcast", "identity", "output", "device_assert_async"),
}
_PRODUCTS = {"aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm", "aten::mv", "aten::addmv", "aten::dot"}
_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)')


def _elements(node: Node) -> Any:
    if node.is_template():
        return sympy.oo
    return sympy.Mul(*(size for sizes in node.get_ranges() for size in sizes))


def _origin(node: Node) -> Any:
    """The graph node whose value it computes, or else the last that went into it."""
    exact = node.node.get_origin_node()
    return exact if exact is not None else max(node.node.origins, default=None)


def _operator(origin: Any) -> str:
    """As the user's code called it, before any decomposition."""
    target = origin.meta.get("original_aten", origin.target)
    return str(target.name()).partition(".")[0] if hasattr(target, "name") else ""


def _size(value: Any) -> Any:
    return getattr(getattr(value, "node", None), "expr", value)


def _flex_call(nodes: Sequence[Node]) -> Any:
    templates = (origin for node in nodes if node.is_template() for origin in node.node.origins)
    return next((origin for origin in templates if "flex_attention" in str(origin.target)), None)


def _matrix_flops(node: Node) -> Any:
    """None if it is unknown. For flex attention, those of a forward pass with no mask."""
    if flex := _flex_call([node]):
        query, key, value = ([_size(size) for size in each.meta["val"].shape] for each in flex.args[:3])
        return 2 * sympy.Mul(*query[:-1]) * key[-2] * (query[-1] + value[-1])
    if node.is_template():
        counts = [fx_utils.count_flops_fx(each) for each in node.node.origins if fx_utils.countable_fx(each)]
        return sum(map(_size, counts)) if counts and None not in counts else None
    # A small product is decomposed into a multiplication and a sum.
    sums = (origin for origin in node.node.origins if str(origin.target).startswith("aten.sum"))
    return 2 * _elements(node) if node.is_reduction() and any(_operator(s) in _PRODUCTS for s in sums) else 0


def _loop_flops(node: Node) -> Any:
    steps = {} if node.is_template() else node._body.op_counts
    return _elements(node) * sum(count for name, count in steps.items() if name not in _NO_ARITHMETIC)


def _bytes(nodes: Sequence[Node]) -> Any:
    """Each element that comes from outside the kernel, or is used outside it, counts once."""
    written = {dep.name for node in nodes for dep in node.read_writes.writes}
    names = {node.get_name() for node in nodes}

    def is_used_outside(name: str) -> bool:
        buffer = V.graph.scheduler.name_to_buf[name]
        users = (inner for user in buffer.users for inner in getattr(user.node, "snodes", [user.node]))
        return bool(buffer.get_mutations()) or any(user.get_name() not in names for user in users)

    touched: dict[tuple[str, bool], Any] = defaultdict(int)
    for node in nodes:
        reads = [(dep, False) for dep in node.read_writes.reads if dep.name not in written]
        writes = [(dep, True) for dep in node.read_writes.writes if is_used_outside(dep.name)]
        for dep, is_write in reads + writes:
            if not isinstance(dep, dependencies.WeakDep):
                touched[dep.name, is_write] += sympy.Min(dep.get_numel(), _elements(node))
    return sum(
        sympy.Min(count, V.graph.get_numel(name)) * V.graph.get_dtype(name).itemsize
        for (name, _), count in touched.items()
    )


def module_stack(origin: Any) -> list[tuple[str, str]]:
    """Each module's path, as Dynamo spells it, and its class."""
    stack = origin.meta.get("nn_module_stack") or origin.meta.get("fwd_nn_module_stack") or {}
    return [(str(path), getattr(kind, "__name__", str(kind).rpartition(".")[2])) for path, kind in stack.values()]


def place_of(origin: Any) -> dict[str, Any]:
    if origin is None:
        return {"modules": [], "frames": []}
    return {"modules": module_stack(origin), "frames": _FRAME.findall(origin.meta.get("stack_trace") or "")}


def _within(origin: Any, origins: Sequence[Any]) -> Any:
    """A sum of gradients ends many kernels, and belongs to no layer. Most of such a kernel's work does."""
    outer = module_stack(origin) if origin is not None else []
    stacks = [tuple(module_stack(each)) for each in origins]
    usual = max(stacks, key=stacks.count, default=())
    is_inside = len(usual) > len(outer) and list(usual[: len(outer)]) == outer
    return origins[stacks.index(usual)] if is_inside and 2 * stacks.count(usual) > len(stacks) else origin


def library_call(node: Node) -> dict[str, Any] | None:
    """The profiler records such a call's cost itself. None if it only picks one of another call's results."""
    return None if isinstance(node.node, ir.MultiOutput) else place_of(_origin(node))


class Kernel:
    def __init__(self, schedule: Iterable[Any]) -> None:
        self._nodes = [node for each in schedule if hasattr(each, "read_writes") for node in each.get_nodes()]
        self._flex = _flex_call(self._nodes)

    def description(self) -> dict[str, Any]:
        """A kernel may work for several lines. It goes to that of the loop that moves the most."""
        origins = sorted({origin for node in self._nodes for origin in node.node.origins})
        main = max(self._nodes, key=lambda node: (node.is_template(), node.get_read_write_buffers_sizes()))
        found = place_of(_within(_origin(main), origins))
        found["operators"] = list(dict.fromkeys(filter(None, map(_operator, origins))))
        if self._flex is not None:
            found["flex"] = "backward" if "backward" in str(self._flex.target) else "forward"
        return found

    def counts(self) -> tuple[Any, Any, Any]:
        """The FLOPs of its products, its other FLOPs, and its bytes."""
        matrix = [_matrix_flops(node) for node in self._nodes]
        others = sum(_loop_flops(node) for node, flops in zip(self._nodes, matrix) if flops == 0)
        return None if None in matrix else sum(matrix), others, _bytes(self._nodes)

    def block_mask(self) -> list[str]:
        """Python for flex attention's counts of partly and wholly visible blocks, and for the blocks in a row."""
        if self._flex is None:
            return []
        _, keys, partly, _, wholly, *_, block, _ = next(each for each in self._flex.args if isinstance(each, tuple))
        if wholly is None and _size(block) >= 1 << 30:
            return ["None", "None", "1"]  # It was given no mask.
        # The buffers of a mask that the graph makes itself are reused, so they say nothing once the step is over.
        if any(each is not None and each.op != "placeholder" for each in (partly, wholly)):
            return []
        length = _size(keys.meta["val"]) if hasattr(keys, "meta") else keys
        return [partly.name, getattr(wholly, "name", "None"), f"-(-({length}) // {block})"]
