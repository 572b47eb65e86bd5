"""Times one peer of `eaves analyze` on one trace, and prints the seconds. Started by analyze.py.

The clock starts after the imports and stops before anything is freed, which favours the peers: eaves is timed as a
whole process.
"""

import json
import os
import sys
import time
from pathlib import Path


def finish(start: float) -> None:
    print(time.perf_counter() - start, flush=True)
    os._exit(0)


def json_load(trace: Path) -> None:
    start = time.perf_counter()
    with trace.open("rb") as file:
        document = json.load(file)
    assert document["traceEvents"]
    finish(start)


def hta(trace: Path) -> None:
    from hta.trace_analysis import TraceAnalysis

    start = time.perf_counter()
    analysis = TraceAnalysis(trace_files={0: trace.name}, trace_dir=str(trace.parent))
    budget = analysis.get_temporal_breakdown(visualize=False)
    _, kernels = analysis.get_gpu_kernel_breakdown(visualize=False)
    overlap = analysis.get_comm_comp_overlap(visualize=False)
    assert len(budget) and len(kernels) and len(overlap)
    finish(start)


def hta_path(trace: Path) -> None:
    from hta.trace_analysis import TraceAnalysis

    start = time.perf_counter()
    analysis = TraceAnalysis(trace_files={0: trace.name}, trace_dir=str(trace.parent))
    symbols = analysis.t.symbol_table.get_sym_id_map()
    steps = sum(name.startswith("ProfilerStep") for name in symbols)
    graph, found = analysis.critical_path_analysis(0, "ProfilerStep", (0, steps - 1))
    assert found and graph.critical_path_nodes
    finish(start)


if __name__ == "__main__":
    {"hta": hta, "hta-path": hta_path, "json.load": json_load}[sys.argv[1]](Path(sys.argv[2]))
