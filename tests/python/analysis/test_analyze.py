"""`eaves analyze` as a user and a script meet it."""

import csv
import gzip
import json
import os
import pty
import subprocess

import pytest

NASTY = '=cmd|"x",\x1b[2J<b>'


def span(cat, name, ts, dur, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": dur, "args": args}


@pytest.fixture
def trace(tmp_path):
    events = []
    for step in range(3):
        events += [span("user_annotation", f"ProfilerStep#{step + 4}", 100 * step, 100)]
        events += [span("cpu_op", NASTY, 100 * step + 10, 20 * (step + 1))]
    path = tmp_path / "my trace [1,2].json"
    path.write_text(json.dumps({"schemaVersion": 1, "aws_secret": "hunter2", "traceEvents": events}))
    return path


def test_the_demo_fits_a_screen_and_leads_with_the_answer(eaves):
    done = eaves.run("demo")
    lines = done.stdout.splitlines()
    assert lines[0].startswith("A step takes")
    assert len(lines) <= 45
    assert max(map(len, lines)) <= 120
    assert "warning" not in done.stderr


def test_steps_are_selected_by_their_numbers(eaves, trace):
    rank = eaves.json("analyze", trace, "--step", "5-")["ranks"][0]
    assert [step["name"] for step in rank["steps"]] == ["ProfilerStep#5", "ProfilerStep#6"]
    assert rank["operators"][0]["self_cpu_us"] == 100
    assert "the steps are 4-6" in eaves.run("analyze", trace, "--step", "9", status=2).stderr


def test_names_stay_text_and_secrets_stay_out(eaves, trace, tmp_path):
    done = eaves.run("analyze", trace, "--show", "all", "--csv", tmp_path / "csv", "--json", tmp_path / "out.json")
    assert "\x1b" not in done.stdout
    assert "\\x1b[2J" in done.stdout
    assert json.loads((tmp_path / "out.json").read_text())["ranks"][0]["operators"][0]["name"] == NASTY
    with (tmp_path / "csv/operators.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["name"] == '\'=cmd|"x",\\x1b[2J<b>'
    assert row["flops"] == ""
    for path in [tmp_path / "out.json", *(tmp_path / "csv").iterdir()]:
        assert "hunter2" not in path.read_text()


def test_csv_holds_the_rows_of_the_json(eaves, tmp_path):
    rank = eaves.json("demo", "--csv", tmp_path)["ranks"][0]
    for table in ("steps", "operators", "shapes", "modules"):
        with (tmp_path / f"{table}.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        assert [row["name"] for row in rows] == [row["name"] for row in rank[table]]
        assert list(rows[0]) == ["rank", *(key for key, value in rank[table][0].items() if not isinstance(value, list))]
    columns = (tmp_path / "ranks.csv").read_text().splitlines()[0].split(",")
    keys = {**rank["budget"], **{key: value for key, value in rank.items() if key != "steps"}}
    assert sorted(columns) == sorted(key for key, value in keys.items() if not isinstance(value, list | dict))


def test_what_is_missing_comes_with_how_to_record_it(eaves, trace):
    stderr = eaves.run("analyze", trace).stderr
    assert "record_shapes=True" in stderr
    assert "profile_memory=True" in stderr


def test_a_pipe_is_read_like_a_file(eaves, trace):
    command = [eaves.path, "analyze", "/dev/stdin", "--json", "-"]
    done = subprocess.run(command, input=gzip.compress(trace.read_bytes()), capture_output=True, check=True)
    assert len(json.loads(done.stdout)["ranks"][0]["steps"]) == 3


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["absent.json"], 1, "absent.json: cannot open"),
        ([], 2, "PATH is missing"),
        (["t", "--step", "5-2"], 2, "--step takes"),
        (["t", "--show", "everything"], 2, "--show takes"),
        (["t", "--gpu", "a100"], 2, "a100-sxm-80gb"),
        (["t", "--jsn", "-"], 2, "unknown option --jsn (did you mean --json?)"),
        (["t", "--banana"], 2, "unknown option --banana; see"),
        (["t", "--html"], 2, "--html needs a value"),
        (["t", "--top", "1", "--top", "2"], 2, "--top is given twice"),
    ],
)
def test_mistakes_are_named(eaves, arguments, status, cause):
    done = eaves.run("analyze", *arguments, status=status)
    assert cause in done.stderr
    assert done.stdout == ""


def test_the_trace_is_never_overwritten(eaves, trace):
    before = trace.read_bytes()
    eaves.run("analyze", trace, "--json", trace, status=2)
    assert trace.read_bytes() == before


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_honours_no_color(eaves, trace, no_color, coloured):
    leader, follower = pty.openpty()
    environment = {**eaves.environment, "NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([eaves.path, "analyze", trace], stdout=follower, env=environment, check=True)
    assert (b"\x1b[1m" in os.read(leader, 4096)) == coloured
    os.close(leader)
    os.close(follower)
