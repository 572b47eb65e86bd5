"""`--events` and `--perfetto`, against the tables of the same analysis."""

import json
import re
import sqlite3

import eaves as library
import pytest
from made_up_files import Export


@pytest.mark.parametrize("trace", ["tests/stored/0.1/run", "tests/trace/corpus/gpu.json"])
def test_the_events_add_up_to_the_operators_table(eaves, root, trace):
    (rank,) = eaves.json("analyze", root / trace)["ranks"]
    events = library.events(root / trace)
    on_host = events[events.kind == "operator"].groupby("name").self_us.sum()
    on_gpu = events[events.device != "cpu"].groupby("operator").duration_us.sum()
    operators = [row for row in rank["operators"] if row["kind"] == "operator"]
    assert operators
    for row in operators:
        assert on_host[row["name"]] == pytest.approx(row["self_cpu_us"], abs=0.01)
        assert on_gpu.get(row["name"], 0) == pytest.approx(row["self_gpu_us"], abs=0.01)
    assert events.matrix_flops.sum() == rank["matrix_flops_at_least"]
    assert set(events.step.dropna()) == {step["number"] for step in rank["steps"] if rank["step_source"] != "none"}


@pytest.fixture
def two_ranks(tmp_path):
    export = Export(tmp_path / "two.sqlite")
    for pid in (1, 2):
        export.launch('it\'s "quoted"; DROP TABLE events', 100 * pid, 100 * pid + 5, 100 * pid + 55, pid)
    return export.close()


def test_ranks_share_one_clock_and_names_stay_text(eaves, two_ranks, tmp_path):
    def kernels(*flags):
        eaves.run("analyze", two_ranks, "--events", tmp_path / "events.db", *flags)
        query = "SELECT rank, start_us, duration_us, name FROM events WHERE kind = 'kernel' ORDER BY rank"
        return sqlite3.connect(tmp_path / "events.db").execute(query).fetchall()

    name = 'it\'s "quoted"; DROP TABLE events'
    assert kernels() == [(0, 5, 50, name), (1, 105, 50, name)]
    assert kernels("--rank", 1) == [(1, 5, 50, name)]
    assert "destroy" in eaves.run("analyze", tmp_path, "--events", two_ranks, status=2).stderr


def test_the_timeline_has_a_process_for_each_rank_and_an_arrow_for_each_launch(eaves, two_ranks, tmp_path):
    for _ in range(2):  # It may replace itself.
        eaves.run("analyze", two_ranks, "--perfetto", tmp_path / "timeline.json")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    ranks = {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"}
    assert [(ranks[each["pid"]], each["ph"], each["ts"]) for each in events if each["name"] == "launch"] == [
        ("rank 0", "s", 0),
        ("rank 0", "f", 5),
        ("rank 1", "s", 100),
        ("rank 1", "f", 105),
    ]


def test_the_manuals_queries_run(eaves, root, tmp_path):
    eaves.run("analyze", root / "tests/trace/corpus/gpu.json", "--events", tmp_path / "events.db")
    queries = re.findall(r"```sql\n(.*?)```", (root / "docs/reference/events.md").read_text(), re.DOTALL)
    answers = [sqlite3.connect(tmp_path / "events.db").execute(query).fetchall() for query in queries]
    assert len(answers) == 5
    assert any(answers)
