"""Pipelines, FSDP2 and several process groups, recorded live over gloo."""

import pytest
from profiling import PYTHON, profile

pytestmark = pytest.mark.slow

START = """
import torch.distributed as dist
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh
dist.init_process_group("gloo")
"""
# Ranks 0 and 2 are one pipeline, and 1 and 3 the other. The second stage sleeps, and so is the slower one.
PIPELINES = """
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("pp", "dp"))
index = mesh["pp"].get_local_rank()
model = net()
if index:
    model.register_forward_hook(lambda *_: time.sleep(0.05))
stage = pipelining.PipelineStage(model, index, 2, torch.device("cpu"), group=mesh["pp"].get_group())
schedule = pipelining.Schedule1F1B(stage, 4, loss_fn=nn.functional.mse_loss)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(20):
    schedule.step(target=x) if index else schedule.step(x)
    dist.all_reduce(torch.ones(10 + index), group=mesh["dp"].get_group())
    dist.all_reduce(torch.ones(3))
    optimizer.step()
"""
INTERLEAVED = """
model = nn.ModuleList([net(), net()])
stages = [pipelining.PipelineStage(m, dist.get_rank() + 2 * i, 4, torch.device("cpu")) for i, m in enumerate(model)]
schedule = pipelining.ScheduleInterleaved1F1B(stages, 2, loss_fn=nn.functional.mse_loss)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(20):
    schedule.step(target=x) if dist.get_rank() else schedule.step(x)
    optimizer.step()
"""
SHARDED = """
from torch.distributed.fsdp import fully_shard
model, mesh = nn.Sequential(net(), net()), init_device_mesh("cpu", (2,))
for part in (*model, model):
    fully_shard(part, mesh=mesh)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(20):
    model(x).sum().backward()
    optimizer.step()
"""


def record(eaves, folder, body, ranks):
    launcher = (PYTHON, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", str(ranks))
    profile(eaves, folder, START + body, launcher=launcher)
    return eaves.json("analyze", folder / "run")


def test_two_pipelines_keep_their_messages_groups_and_bubbles_apart(eaves, tmp_path):
    result = record(eaves, tmp_path, PIPELINES, 4)
    for rank in result["ranks"]:
        messages = [call for call in rank["collectives"] if call["kind"] == "send_recv"]
        assert [call["peer"] for call in messages] == [rank["rank"] ^ 2] * (3 * 2 * 4)
        assert [(stage["stage"], stage["micro_batches"]) for stage in rank["stages"]] == [(rank["rank"] // 2, 4)]
    first, last = result["ranks"][0], result["ranks"][2]
    assert last["stages"][0]["forward_us"] > 200_000
    assert first["bubble_us"] > 150_000
    sums = [each for each in result["collectives"] if each["kind"] == "all_reduce"]
    sizes = sorted((each["bytes"], each["group_size"], each["ranks_seen"]) for each in sums)
    assert sizes == [(12, 4, 4)] * 3 + [(40, 2, 2)] * 3 + [(44, 2, 2)] * 3
    assert not {"replay_differs", "overhanging_child"} & {warning["code"] for warning in result["warnings"]}

    # The first stage only waits for the second, so it gains all that the second does.
    faster = eaves.json("whatif", tmp_path / "run", "--faster", "range:PP:1F*=inf")
    assert faster["step_us"] < faster["recorded_us"] - 100_000


def test_a_rank_with_two_stages_lists_both(eaves, tmp_path):
    for rank in record(eaves, tmp_path, INTERLEAVED, 2)["ranks"]:
        assert [(each["stage"], each["micro_batches"]) for each in rank["stages"]] == [
            (rank["rank"], 2),
            (rank["rank"] + 2, 2),
        ]
        assert [call["peer"] for call in rank["collectives"]] == [1 - rank["rank"]] * (3 * 3 * 2 * 2)


def test_each_gather_has_its_module_and_says_if_it_was_prefetched(eaves, tmp_path):
    calls = record(eaves, tmp_path, SHARDED, 2)["ranks"][0]["collectives"]
    gathers = [(call["module"], call["prefetched"]) for call in calls if call["kind"] == "all_gather"]
    assert gathers == [("0", False), ("1", False), ("1", False), ("0", True)] * 3
