"""Making Inductor's Python wrapper open a profiler range around each call. The kernels themselves stay as they are.

The added lines need only PyTorch, and do nothing while no profiler runs. Such a wrapper is cached under a key of its
own, so a job that runs without eaves never loads it.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import itertools
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import KERNEL, MASKS

_OPENING = """\
{name} = None
if torch.autograd.profiler._is_profiler_enabled:
    try: {name} = {counts}
    except NameError: pass
    {name} = torch._C._profiler._RecordFunctionFast(f"{label}#{{{name}}}", [{arguments}])
    {name}.__enter__()"""
_CLOSING = "if {name} is not None: {name}.__exit__(None, None, None); {name} = None"
_KEEP_MASK = (
    "id(vars(torch._inductor).setdefault('" + MASKS + "', {{}}).setdefault((id({0}), id({1})), ({0}, {1}, {2})))"
)


class Instrumenter:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._has_own_cache_key = False

    def watch(self, after_import: Callable[[str, Callable[[], None]], None]) -> None:
        for module, patch in (
            ("codecache", self._change_cache_key),
            ("debug", self._watch_schedules),
            ("codegen.wrapper", self._wrap_kernel_calls),
            ("scheduler", self._wrap_library_calls),
        ):
            name = f"torch._inductor.{module}"
            after_import(name, functools.partial(self._patch, name, patch))

    def _patch(self, name: str, patch: Callable[[Any], None]) -> None:
        with contextlib.suppress(AttributeError):  # An older Inductor, whose kernels go undescribed.
            patch(sys.modules[name])

    def _change_cache_key(self, codecache: Any) -> None:
        kind = codecache.FxGraphHashDetails
        method = "_init_fx_graph_hash_details" if hasattr(kind, "_init_fx_graph_hash_details") else "__init__"
        original = getattr(kind, method)

        def initialize(details: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
            original(details, gm, *args, **kwargs)
            # Inductor's own key leaves out lines and modules, which would go stale when the script is edited.
            details.eaves = _OPENING
            with self._noting_failure():
                from .work import place_of

                graphs = [each.graph for each in gm.modules() if hasattr(each, "graph")] if gm is not None else []
                details.eaves += json.dumps([place_of(node) for graph in graphs for node in graph.nodes])

        setattr(kind, method, initialize)
        self._has_own_cache_key = True

    def _watch_schedules(self, debug: Any) -> None:
        """Every backend calls this just before it writes a kernel's call."""
        original = debug.set_kernel_post_grad_provenance_tracing

        def remember(schedule: Any, *args: Any, **kwargs: Any) -> Any:
            debug.V.graph.wrapper_code.eaves_schedule = schedule if isinstance(schedule, (list, tuple)) else None
            return original(schedule, *args, **kwargs)

        debug.set_kernel_post_grad_provenance_tracing = remember

    def _wrap_kernel_calls(self, wrapper: Any) -> None:
        original = wrapper.PythonWrapperCodegen.generate_kernel_call

        def generate(code: Any, kernel_name: str, call_args: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
            schedule = vars(code).pop("eaves_schedule", None)

            def describe() -> tuple[dict[str, Any] | None, str]:
                from .work import Kernel

                if not schedule:
                    return None, ""
                kernel = Kernel(schedule)
                counts = [code.codegen_python_sizevar(n) if hasattr(n, "args") else str(n) for n in kernel.counts()]
                mask = kernel.block_mask()
                counts.append(_KEEP_MASK.format(*mask) if mask else "None")
                return {"name": kernel_name, **kernel.description()}, ", ".join(counts)

            with self._range(wrapper.V.graph, describe, [each for each in map(str, call_args) if each.isidentifier()]):
                return original(code, kernel_name, call_args, *args, **kwargs)

        wrapper.PythonWrapperCodegen.generate_kernel_call = generate

    def _wrap_library_calls(self, scheduler: Any) -> None:
        original = scheduler.Scheduler.codegen_extern_call

        def generate(owner: Any, node: Any) -> Any:
            def describe() -> tuple[dict[str, Any] | None, str]:
                from .work import library_call

                return library_call(node), "None"

            with self._range(scheduler.V.graph, describe, []):
                return original(owner, node)

        scheduler.Scheduler.codegen_extern_call = generate

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._note(f"a kernel of torch.compile could not be described: {error!r}")

    @contextlib.contextmanager
    def _range(
        self, graph: Any, describe: Callable[[], tuple[dict[str, Any] | None, str]], arguments: list[str]
    ) -> Iterator[None]:
        description = None
        if self._has_own_cache_key and not (graph.cpp_wrapper or getattr(graph, "fx_wrapper", False)):
            with self._noting_failure():
                description, counts = describe()
        if description is None:
            yield
            return
        description["at"] = next(vars(graph).setdefault("eaves_calls", itertools.count()))
        name = f"eaves_range_{description['at']}"
        label = KERNEL + base64.b64encode(json.dumps(description, separators=(",", ":")).encode()).decode()
        opening = _OPENING.format(name=name, counts=counts, label=label, arguments=", ".join(arguments))
        graph.wrapper_code.writelines(opening.splitlines())
        yield
        graph.wrapper_code.writeline(_CLOSING.format(name=name))
