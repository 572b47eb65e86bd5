"""The two-node bed of bench/bed.py. It asserts on byte counters, which no load on the machine changes."""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest
from bed import Loop
from bed_network import UnavailableError, two_nodes

pytestmark = pytest.mark.alone


@contextlib.contextmanager
def bed_or_skip():
    with contextlib.ExitStack() as stack:
        try:
            bed = stack.enter_context(two_nodes(400e6))
        except UnavailableError as error:
            pytest.skip(f"there is no two-node bed: {error}")
        yield bed


def test_the_nodes_are_apart_and_leave_nothing():
    with bed_or_skip() as bed:
        spaces = {Path(f"/proc/{process}/ns/net").readlink() for process in ("self", *bed.holders)}
        shown = subprocess.run([*bed.inside(1), "cat", "/proc/self/net/dev"], capture_output=True, text=True).stdout
    assert len(spaces) == 3
    assert "bed:" in shown
    assert not any(Path(f"/proc/{holder}").exists() for holder in bed.holders)


@pytest.mark.slow
def test_a_measured_cluster_predicts_the_bytes_on_the_link(eaves, tmp_path):
    with bed_or_skip() as bed:
        loop = Loop(bed, eaves.path, tmp_path)
        assert "Calibration" in loop.measure()
        plan, ddp = loop.train("mlp", {"plan": loop.plan("mlp"), "ddp": "ddp"}, steps=1)
    cluster = json.loads((tmp_path / "cluster.json").read_text())
    assert (cluster["nodes"], cluster["per_node"], cluster["backend"]) == (2, 2, "gloo")
    assert cluster["device"]["gflops"]["fp32"] > 0

    # A ring over four ranks sends one and a half times the gradients out of each node.
    assert ddp.link_bytes == pytest.approx(1.5 * 4 * plan.plan["model"]["parameters"], rel=0.1)
    assert plan.link_bytes == pytest.approx(plan.promise["inter_bytes"], rel=0.1, abs=20e3)
    assert plan.link_bytes < ddp.link_bytes
    assert plan.loss == pytest.approx(ddp.loss, rel=1e-5)


def test_measuring_needs_a_job(eaves):
    assert "torchrun" in eaves.run("cluster", "--measure", status=2).stderr
    assert "--inter" in eaves.run("cluster", "--measure", "--inter", "1Gb/s", status=2).stderr
    assert "needs --measure" in eaves.run("cluster", "--device", "cpu", status=2).stderr
