"""`eaves memory`, on snapshots that Python pickles from a simulated allocator."""

import collections
import gzip
import os
import pickle
import random

import eaves as library
import pytest
from made_up_files import Allocator

MIB = 1 << 20


def training(steps, leak=0, annotated=True, activation=8 * MIB):
    """Line 1 has the weights, lines 10 to 21 activations, and line 30 keeps something in each step."""
    allocator = Allocator(1024 * MIB)
    allocator.allocate(100 * MIB, 1)
    for _ in range(steps):
        kept = [allocator.allocate(activation, line) for line in range(10, 22)]
        allocator.free(allocator.allocate(MIB, None))
        for address in kept:
            allocator.free(address)
        if leak:
            allocator.allocate(leak, 30)
        if annotated:
            allocator.end_step()
    return allocator


def device_of(eaves, *paths):
    return eaves.json("memory", *paths)["devices"][0]


@pytest.mark.parametrize("seed", range(8))
def test_the_peak_and_its_holders_equal_a_count_made_as_it_happened(eaves, tmp_path, seed):
    generator, allocator = random.Random(seed), Allocator(1 << 40)
    first, best = generator.randrange(500), (-1, None)
    for turn in range(3000):
        if turn == first:
            older = len(allocator.history)
        if turn >= first and allocator.requested > best[0]:
            best = allocator.requested, dict(allocator.live)
        if allocator.live and generator.random() < 0.49:
            allocator.free(generator.choice(list(allocator.live)))
        elif turn < 2999:
            allocator.allocate(generator.randrange(1, 1 << 33), generator.randrange(1, 9))
    known = {each["addr"] for each in allocator.history[older:] if each["action"] == "alloc"} | set(allocator.live)
    del allocator.history[:older]
    holders = collections.Counter()
    for address, entry in best[1].items():
        holders[entry["frames"][1]["line"] if address in known else None] += entry["size"]

    found = device_of(eaves, allocator.save(tmp_path / "snapshot.pickle", protocol=2 + seed % 4))
    assert (found["peak_requested_bytes"], found["allocated_bytes"]) == (best[0], allocator.requested)
    assert {each["line"]: each["peak_bytes"] for each in found["sources"] if each["peak_bytes"]} == holders
    assert {each["file"] for each in found["sources"]} <= {"/job/train.py", None}
    assert max(point["requested_bytes"] for point in found["curve"]) == best[0]


@pytest.mark.parametrize("annotated", [True, False])
def test_a_leak_is_found_at_its_line(eaves, tmp_path, annotated):
    for leak, growth in ((3 * MIB, {30: 3 * MIB}), (0, {})):
        found = device_of(eaves, training(6, leak, annotated).save(tmp_path / "snapshot.pickle"))
        assert found["steps"] == 6
        assert {each["line"]: each["growth_bytes"] for each in found["sources"] if each["growth_bytes"]} == growth


def test_the_layers_of_a_forward_pass_are_no_leak(eaves, tmp_path):
    allocator = Allocator(1024 * MIB)
    for line in [*range(10, 22)] * 8:
        allocator.allocate(MIB, line)
    assert "grow" not in eaves.run("memory", allocator.save(tmp_path / "snapshot.pickle")).stdout.split("--show")[0]


@pytest.mark.parametrize(
    ("size", "leak", "cause", "words"),
    [
        (900, 0, "fragmented", ["924 MiB reserved and unused", "expandable_segments:True"]),
        (1000, 0, "full", ["66.0 MiB short", "smaller micro-batch"]),
        (900, 20, "full", ["46.0 MiB short", "Without the 20.0 MiB that each step leaves behind"]),
        (5, 0, "unknown", ["set_per_process_memory_fraction"]),
    ],
)
def test_a_failed_request_is_explained(eaves, tmp_path, size, leak, cause, words):
    allocator = training(4, leak * MIB)
    allocator.note("oom", size * MIB, 40, device_free=10 * MIB)
    path = allocator.save(tmp_path / "snapshot.pickle")
    found = device_of(eaves, path)
    assert (found["failed_requests"], found["failures"][0]["cause"], found["failures"][0]["line"]) == (
        [size * MIB],
        cause,
        40,
    )
    text = " ".join(eaves.run("memory", path).stdout.split())
    assert all(each in text for each in words), text


def test_two_snapshots_give_their_difference(eaves, tmp_path):
    paths = [training(2, activation=size * MIB).save(tmp_path / f"{size}.pickle") for size in (8, 2)]
    assert {each.line: each.peak_bytes for each in library.memory(*paths).changes} == dict.fromkeys(
        range(10, 22), -6 * MIB
    )
    assert "(-72.0 MiB)" in eaves.run("memory", *paths).stdout
    assert "or two" in eaves.run("memory", *paths, paths[0], status=2).stderr


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickle_that_calls_is_refused_and_not_run(eaves, tmp_path, protocol):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "bad.pickle").write_bytes(pickle.dumps({"segments": [Call()]}, protocol))
    assert "imports or calls" in eaves.run("memory", tmp_path / "bad.pickle", status=1).stderr
    assert not (tmp_path / "ran").exists()


def test_other_files_are_refused_with_the_cause(eaves, tmp_path):
    snapshot = training(2).snapshot()
    whole = pickle.dumps(snapshot)
    for content, cause in (
        (whole[: len(whole) // 2], "truncated"),
        (gzip.compress(whole)[:-200], "truncated"),
        (b'{"traceEvents": []}', "eaves analyze"),
        (pickle.dumps({"weights": [1.5]}), "no `segments`"),
        (pickle.dumps({"segments": [], "device_traces": [[]]}), "empty"),
        (pickle.dumps({"segments": [{"total_size": -1}]}), "total_size"),
        (pickle.dumps(snapshot | {"device_traces": [snapshot["device_traces"][0]] * 1000}), "repeat"),
    ):
        (tmp_path / "bad.pickle").write_bytes(content)
        message = eaves.run("memory", tmp_path / "bad.pickle", status=1).stderr
        assert cause in message
        assert "bad.pickle" in message


def test_a_history_that_was_stopped_early_is_named(eaves, tmp_path):
    allocator = training(1)
    allocator.live.clear()
    result = eaves.json("memory", allocator.save(tmp_path / "snapshot.pickle"))
    assert [each["code"] for each in result["warnings"]] == ["history_ends_early"]


def test_blocks_with_no_stack_are_told_apart_by_their_age(eaves, tmp_path):
    allocator = Allocator(1024 * MIB)
    allocator.allocate(100 * MIB, None)
    allocator.allocate(30 * MIB, None)
    del allocator.history[0]
    sources = device_of(eaves, allocator.save(tmp_path / "snapshot.pickle"))["sources"]
    assert {each["before_history"]: each["peak_bytes"] for each in sources} == {True: 100 * MIB, False: 30 * MIB}
