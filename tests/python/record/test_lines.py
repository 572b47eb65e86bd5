"""Source lines in the raw trace, checked against the comments that label the lines of each job."""

import gzip
import json
import re
import textwrap
from decimal import Decimal

import pytest
from profiling import profile


class Lines:
    def __init__(self, folder, rank=0):
        with gzip.open(folder / f"run/rank{rank}.pt.trace.json.gz") as file:
            document = json.load(file, parse_float=Decimal)
        self.folder = folder
        self.facts = document["eaves"]
        self.events = sorted((e for e in document["traceEvents"] if e["ph"] == "X"), key=lambda e: (e["ts"], -e["dur"]))
        self.ranges = [event for event in self.events if event["cat"] == "source_line"]
        self.steps = [event for event in self.events if event["name"].startswith("ProfilerStep#")]
        assert not any("eaves.clock" in event["name"] for event in self.events)
        running = []
        for event in self.ranges:
            running = [end for end in running if end > event["ts"]]
            assert event["dur"] > 0
            assert all(event["ts"] + event["dur"] <= end for end in running)
            running.append(event["ts"] + event["dur"])

    def label(self, event):
        path, line = re.fullmatch(r"(.*)\((\d+)\): \S+", event["name"]).groups()
        return (self.folder / path).read_text().splitlines()[int(line) - 1].partition("  # ")[2]

    def callers(self, name):
        """For each event called `name`, the labels of the lines around it."""
        found = []
        for event in (event for event in self.events if event["name"] == name):
            around = [r for r in self.ranges if r["ts"] <= event["ts"] < r["ts"] + r["dur"]]
            assert all(event["ts"] + event["dur"] <= r["ts"] + r["dur"] and r["tid"] == event["tid"] for r in around)
            found.append(" > ".join(map(self.label, around)))
        return found

    def seconds(self, label):
        """In each step."""
        ranges = [event for event in self.ranges if self.label(event) == label]
        return [float(sum(r["dur"] for r in ranges if 0 <= r["ts"] - s["ts"] < s["dur"])) / 1e6 for s in self.steps]


@pytest.fixture
def record(eaves, tmp_path, warm_python):
    def run(body, *flags):
        result = profile(eaves, tmp_path, body, *flags, launcher=(warm_python,))
        assert result.returncode == 0, result.stderr
        return Lines(tmp_path), result

    return run


def test_operators_and_idle_time_get_their_lines(record, tmp_path):
    folder = tmp_path / 'a "b" \\ é'
    folder.mkdir()
    model = """
        import torch
        from torch.utils.checkpoint import checkpoint
        class Model(torch.nn.Linear):
            def block(self, x):
                return x.sin()  # sin
            def forward(self, x):
                x = super().forward(x)  # linear
                x = x.tanh()  # first tanh
                x = x.tanh()  # second tanh
                return checkpoint(self.block, x, use_reentrant=False)  # checkpoint
        """
    (folder / "model.py").write_text(textwrap.dedent(model))
    lines, result = record(f"""
        sys.path.append({str(folder)!r})
        from model import Model
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 100
            def __getitem__(self, index):
                return torch.ones(16)  # item
        model = Model(16, 16)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in torch.utils.data.DataLoader(Data()):  # load
            print("traced", sys.gettrace() is not None)
            time.sleep(0.05)  # sleep
            for i in range(100_000):  # loop
                total = i * i  # loop
            loss = model(batch).mean()  # model
            loss.backward()  # backward
            optimizer.step()  # update
        """)
    assert re.findall(r"traced (\w+)", result.stdout) == ["False", "False", "True", "False", "False", "False"]
    assert lines.callers("aten::ones") == ["load > item"] * 3
    assert lines.callers("aten::stack") == ["load"] * 3
    assert lines.callers("aten::linear") == ["model > linear"] * 3
    assert lines.callers("aten::tanh") == ["model > first tanh", "model > second tanh"] * 3
    assert lines.callers("aten::sin") == ["model > checkpoint > sin", "backward"] * 3
    assert lines.callers("Optimizer.step#SGD.step") == ["update"] * 3
    assert max(lines.seconds("sleep")) > 0.025
    assert max(lines.seconds("loop")) > 0.001
    assert len(lines.ranges) < 150
    assert 'a "b" \\ é/model.py(9): forward' in {event["name"] for event in lines.ranges}


@pytest.mark.parametrize("parity", [0, 1])
def test_what_the_lead_in_did_not_run_has_no_line(record, parity):
    lines, _ = record(f"""
        model = net()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for i in range(100):
            loss = model(x).sum()  # model
            if i % 2 == {parity}:
                loss.cos()  # sometimes
            loss.backward()  # backward
            loss.exp()  # exp
            if i % 2:
                time.sleep(0.2)
            optimizer.step()  # update
        """)
    assert lines.callers("aten::linear") == ["model"] * 6
    assert lines.callers("aten::exp") == ["exp"] * 3
    assert lines.callers("aten::cos") == (["", ""] if parity else ["sometimes"])
    assert max(lines.seconds("exp") + lines.seconds("update")) < 0.15


def test_an_operator_beside_its_like_is_not_guessed(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "python")
    from eaves.recorder.lines.alignment import align

    assert align("aib", "aiib", [1, 2, 3]) == [(0, 0), (2, 3)]
    assert align("aiib", "aib", [1, 2, 3, 4]) == [(0, 0), (3, 2)]
    assert align("amib", "axib", [1, 2, 2, 3]) == [(0, 0), (3, 3)]
    unlike = align("a" + "x" * 5000 + "b", "a" + "y" * 5000 + "b", range(5002))
    assert unlike == [(0, 0), (5001, 5001)]


def test_a_loop_too_long_to_trace_is_sampled(record):
    lines, _ = record("""
        sys.modules["_eaves_recorder.lines.tracer"].MOST_ENTRIES = 1000
        def spin():
            end = time.monotonic() + 0.1
            while time.monotonic() < end:
                pass
        model = net()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        while True:
            spin()  # spin
            x.cos()
            model(x).sum().backward()  # model
            optimizer.step()
        """)
    assert max(lines.seconds("spin")) > 0.03
    assert lines.callers("aten::cos") == [""] * 3
    assert lines.callers("aten::linear") == ["model"] * 6


def test_a_compiled_call_gets_the_calling_line(record):
    lines, result = record("""
        graphs = []
        def backend(graph, inputs):
            graphs.append(graph)
            return graph.forward
        model = net()
        @torch.compile(backend=backend)
        def broken(x):
            x = model(x)
            torch._dynamo.graph_break()
            return x.cos()
        whole = torch.compile(lambda x: x.tanh(), backend=backend, fullgraph=True)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        while True:
            y = broken(x)  # broken
            whole(y).sum().backward()  # whole
            print("compiled", len(graphs), torch._dynamo.utils.counters["frames"]["total"])
            optimizer.step()
        """)
    assert len(set(re.findall(r"compiled 3 \d+", result.stdout))) == 1
    assert result.stdout.count("compiled 3") == 6
    assert lines.callers("aten::cos") == ["broken"] * 3
    assert lines.callers("aten::tanh") == ["whole"] * 3


def test_another_trace_function_is_left_alone(record):
    lines, result = record("""
        def debugger(frame, event, argument):
            return None
        step = trainer()
        sys.settrace(debugger)
        while True:
            print("kept", sys.gettrace() is debugger)
            step()
        """)
    assert result.stdout.count("kept True") == 6
    assert (len(lines.steps), lines.ranges) == (3, [])


def test_a_fault_loses_only_the_lines(record):
    lines, result = record("""
        sys.modules["_eaves_recorder.lines.tracer"].is_rewritten = None
        step = trainer()
        while True:
            step()
        """)
    assert (len(lines.steps), lines.ranges) == (3, [])
    assert "source lines were not found" in result.stdout + result.stderr
