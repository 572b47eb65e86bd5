"""Exports of Nsight Systems whose content is known, and real ones."""

import gzip
import json
import os
import random
import sqlite3

import pytest
from made_up_files import Export

SECRET = "hf_nobody_may_see_this"


def add_steps(export, count, name=None, pid=1, start=5000):
    """A step takes 1000 us, of which the first 300 pass outside its range. Twelve kernels of 50 us follow."""
    for step in range(count):
        begin = start + 1000 * step + 300
        if name:
            export.range(name.format(step + 7), begin, begin + 700, pid)
        for kernel in range(12):
            at = begin + 55 * kernel
            export.launch(f"kernel_{kernel}", at, at + 2, at + 52, pid)


@pytest.fixture
def export(tmp_path):
    made = Export(tmp_path / "it's a 100% #1?.sqlite")
    made.launch("start_up", 0, 10, 4000)
    return made


@pytest.mark.parametrize(
    ("name", "source"),
    [("step {}", "profiler"), ("iteration", "profiler"), (None, "repetition"), ("misc", "repetition")],
)
def test_steps_leave_out_start_up_and_count_the_time_between_them(eaves, export, name, source):
    add_steps(export, 6, name)
    (rank,) = eaves.json("analyze", export.close())["ranks"]
    assert rank["step_source"] == source
    assert len(rank["steps"]) == 5
    assert rank["budget"]["mean_us"] == pytest.approx(1000, rel=0.011)
    assert (rank["gpus"][0]["kernel_count"], rank["gpus"][0]["kernel_us"]) == (73, 3990 + 72 * 50)


def test_a_step_has_its_ranges_number(eaves, export):
    add_steps(export, 4, "step {}")
    assert [step["number"] for step in eaves.json("analyze", export.close())["ranks"][0]["steps"]] == [8, 9, 10]


def test_ranges_name_the_phases_of_a_trace_with_no_operators(eaves, export):
    add_steps(export, 4, "step {}")
    for step in range(4):
        export.range("Backward pass", 5500 + 1000 * step, 5950 + 1000 * step)
    lines = eaves.json("analyze", export.close())["ranks"][0]["budget"]["lines"]
    (compute,) = [line for line in lines if line["name"] == "compute"]
    assert (compute["forward_us"], compute["backward_us"]) == (4 * 50, 8 * 50)


def test_the_layers_of_one_pass_are_no_steps(eaves, export):
    export.range("forward", 5000, 11000)
    add_steps(export, 6)
    assert eaves.json("analyze", export.close())["ranks"][0]["step_source"] == "none"


def test_one_forward_and_backward_pass_make_a_step(eaves, export):
    for name, start in (("forward pass", 5000), ("backward pass", 6000), ("optimizer step", 7000), ("save", 8000)):
        export.range(name, start, start + 1000)
        export.launch(name, start + 1, start + 5, start + 900)
    assert eaves.json("analyze", export.close())["ranks"][0]["budget"]["mean_us"] == 3000


def test_each_process_is_a_rank_with_its_own_correlations(eaves, tmp_path):
    export = Export(tmp_path / "two.sqlite")
    for pid, rank in ((1, 1), (2, 0)):
        communicator = f'"NCCL communicator ID":{2**64 - 5}'
        export.range("ncclCommInitRank", 0, 5, pid, payload=f'{{{communicator},"No. of ranks":2,"Rank":{rank}}}')
        export.range(f"aten::op_of_{pid}, op_id = 1", 10, 20, pid)
        export.launch("work", 11, 15, 15 + 100 * pid, pid)
        export.range("ncclAllGather", 30, 40, pid, payload=f'{{{communicator},"Message size [bytes]":4096}}')
        export.launch("ncclDevKernel_AllGather_RING_LL", 31, 15 + 100 * pid, 300, pid)
    export.range("a worker of the DataLoader", 0, 10, pid=3)
    profile = eaves.json("analyze", export.close())
    found = [{row["name"]: row["self_gpu_us"] for row in rank["operators"]} for rank in profile["ranks"]]
    assert (found[0]["aten::op_of_2"], found[1]["aten::op_of_1"], len(found)) == (200, 100, 2)
    assert [(each["kind"], each["bytes"]) for each in profile["collectives"]] == [("all_gather", 8192)]


def test_emit_nvtx_gives_operators_shapes_and_the_backward_pass(eaves, export):
    export.range("aten::mm, seq = 5, op_id = 1, sizes = [[64, 32], [32, 16]], input_op_ids = [(0,-1)]", 5000, 5010)
    export.launch("ampere_bf16_s16816gemm", 5002, 5005, 5105)
    export.range("autograd::engine::evaluate_function: MmBackward0, op_id = 2", 5200, 5230, thread=2)
    export.range("MmBackward0, seq = 5, op_id = 3, sizes = [[64, 16]]", 5201, 5229, thread=2)
    export.range("aten::mm, op_id = 4, sizes = [[32, 64], [64, 16]]", 5202, 5210, thread=2)
    export.launch("ampere_bf16_s16816gemm", 5203, 5205, 5275, thread=2)
    eaves.run("analyze", export.close(), "--events", export.path.with_name("events.db"))
    rows = sqlite3.connect(export.path.with_name("events.db")).execute(
        "SELECT phase, matrix_flops, bytes FROM events WHERE name = 'aten::mm' ORDER BY start_us"
    )
    traffic = 2 * (64 * 32 + 32 * 16 + 64 * 16)
    assert rows.fetchall() == [("forward", 2 * 64 * 32 * 16, traffic), ("backward", 2 * 64 * 32 * 16, traffic)]


def test_a_graph_that_was_traced_whole_is_busy_time(eaves, export):
    export.launch(4, 5000, 5010, 9010)
    profile = eaves.json("analyze", export.close())
    assert profile["ranks"][0]["gpus"][0]["busy_us"] == 3990 + 4000
    assert "whole_graph" in [each["code"] for each in profile["warnings"]]


def test_the_environment_reaches_no_output_and_the_file_is_untouched(eaves, export, tmp_path):
    add_steps(export, 4, "step")
    export.string(SECRET)
    for table in ("META_DATA_CAPTURE", "TARGET_INFO_SYSTEM_ENV", "PROCESSES"):
        export.database.execute(f"CREATE TABLE {table} AS SELECT 'HF_TOKEN' name, '{SECRET}' value")
    export.database.commit()
    export.database.execute("PRAGMA journal_mode = WAL")
    before = export.close().read_bytes()
    out = tmp_path / "out"
    files = [word for flag in ("json", "html", "csv", "events", "perfetto") for word in (f"--{flag}", out / flag)]
    done = eaves.run("analyze", export.path, "--show", "all", *files)
    written = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert b"kernel_11" in written
    assert SECRET not in done.stdout + done.stderr + written.decode(errors="replace")
    assert (export.path.read_bytes(), sorted(tmp_path.iterdir())) == (before, [export.path, out])


def test_views_and_generated_columns_do_not_run(eaves, export):
    endless = "WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter)"
    export.database.executescript(
        f"""CREATE VIEW CUPTI_ACTIVITY_KIND_MEMCPY AS {endless} SELECT max(n) start, 1 end FROM counter;
        ALTER TABLE NVTX_EVENTS ADD COLUMN textId AS (length(zeroblob(2000000000)));"""
    )
    assert eaves.json("analyze", export.close(), timeout=20)["ranks"][0]["gpus"][0]["busy_us"] == 3990


def test_gzipped_in_a_folder_and_under_every_command(eaves, export, tmp_path):
    add_steps(export, 6, "step {}")
    plain = export.close()
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/config.json").write_text("{}")
    packed = tmp_path / "runs/job.sqlite.gz"
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    assert eaves.json("analyze", packed.parent)["budget"] == eaves.json("analyze", plain)["budget"]
    assert eaves.json("compare", plain, packed)["step_ratio"] == 1
    assert eaves.json("whatif", packed, "--faster", "compute=0.5")["step_us"] > 1200
    assert len(eaves.json("sweep", plain, packed)["points"]) == 2


def test_damage_is_refused_by_name_or_survived(eaves, export, tmp_path):
    add_steps(export, 40, "step {}")
    content, path, generator = export.close().read_bytes(), tmp_path / "damaged.sqlite", random.Random(1)
    for damaged in (content[: len(content) // 2], gzip.compress(content)[:-500]):
        path.write_bytes(damaged)
        assert "damaged.sqlite: " in eaves.run("analyze", path, status=1).stderr
    for _ in range(40):
        changed = bytearray(content)
        for _ in range(20):
            changed[generator.randrange(100, len(content))] = generator.randrange(256)
        path.write_bytes(changed)
        assert eaves.run("analyze", path, status=None).returncode in (0, 1)
    path.unlink()
    sqlite3.connect(path).execute("CREATE TABLE runs (id)").connection.close()
    assert "no export of Nsight Systems" in eaves.run("analyze", path, status=1).stderr


def test_a_report_is_exported_by_nsys_or_the_command_is_given(eaves, export, tmp_path):
    report = tmp_path / "my job.nsys-rep"
    report.write_bytes(b"NVIDIA Tegra Profiler Report 1.0\n")
    message = eaves.run("analyze", report, env={"PATH": str(tmp_path)}, status=1).stderr
    assert f"nsys export --type sqlite --output '{tmp_path}/my job.sqlite' '{report}'" in message
    export.close().rename(tmp_path / "prepared")
    (tmp_path / "nsys").write_text(f'#!/bin/sh\ntest -f "$6" && cp {tmp_path}/prepared "$5"\n')
    (tmp_path / "nsys").chmod(0o755)
    (rank,) = eaves.json("analyze", report, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})["ranks"]
    assert (rank["file"], rank["gpus"][0]["busy_us"]) == (str(report), 3990)
    (tmp_path / "prepared").write_text("no database")
    failed = eaves.run("analyze", report, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, status=1)
    assert failed.stderr.startswith(f"eaves: {report}: not a")


def test_real_exports_have_the_steps_that_their_authors_ran(eaves, shared):
    for name, steps, step_ms in (("lm-eager", 10, 841), ("lm-cudagraph", 10, 781), ("ddp-2x3090", 1, 538)):
        rank = eaves.json("analyze", shared / f"nsight/{name}.sqlite.gz")["ranks"][0]
        assert (len(rank["steps"]), rank["budget"]["mean_us"] / 1000) == (steps, pytest.approx(step_ms, rel=0.01))
    layers = eaves.json("analyze", shared / "nsight/fsdp-alltoall-2gpu.sqlite.gz")
    assert [rank["step_source"] for rank in layers["ranks"]] == ["none"] * 2


def test_a_kernel_with_no_time_is_left_out(eaves, export):
    add_steps(export, 4, "step {}")
    export.launch("lost", 7000, 0, 0)
    profile = eaves.json("analyze", export.close())
    assert "gpu_event_without_time" in [each["code"] for each in profile["warnings"]]
    assert profile["ranks"][0]["gpus"][0]["kernel_count"] == 49


def test_a_long_export_has_exact_totals_and_a_saved_result_keeps_every_step(eaves, export, tmp_path):
    add_steps(export, 1, "step")
    copies = (
        "(WITH RECURSIVE copy(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < 45000) SELECT n FROM copy)"
    )
    for table, rest in (
        ("NVTX_EVENTS", "eventType, text, globalTid, jsonText"),
        ("CUPTI_ACTIVITY_KIND_RUNTIME", "globalTid, correlationId + 12 * n, nameId"),
        ("CUPTI_ACTIVITY_KIND_KERNEL", "deviceId, streamId, correlationId + 12 * n, globalPid, demangledName"),
    ):
        later = f"start + 1000000 * n, end + 1000000 * n, {rest}"
        export.database.execute(
            f"INSERT INTO {table} SELECT {later} FROM {copies} CROSS JOIN {table} WHERE start > 5e6"
        )
    done = eaves.run("analyze", export.close(), "--json", tmp_path / "saved.json")
    assert "match all 45,000 steps" in done.stderr
    assert "45,000 steps, " in done.stdout
    (rank,) = json.loads((tmp_path / "saved.json").read_text())["ranks"]
    assert (rank["gpus"][0]["kernel_count"], rank["gpus"][0]["kernel_us"]) == (1 + 12 * 45001, 3990 + 600 * 45001)
    assert rank["budget"]["mean_us"] == 1000
    assert eaves.json("compare", tmp_path / "saved.json", export.path)["a"]["steps"] == 45000
    assert "Only a sample" in eaves.run("whatif", export.path, "--faster", "kernel:rare=2", status=2).stderr
