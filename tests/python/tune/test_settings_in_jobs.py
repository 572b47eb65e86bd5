"""What the tuner's settings do inside PyTorch, against the same job without them."""

import os
import subprocess
import sys

import pytest
from profiling import ONE_THREAD, PYTHON, write_job

pytestmark = pytest.mark.alone


@pytest.fixture
def run(root, tmp_path, warm_python):
    def run(body, launcher=(warm_python,)):
        environment = {**os.environ, **ONE_THREAD, "PYTHONPATH": str(root / "python")}
        subprocess.run([*launcher, write_job(tmp_path, body)], env=environment, check=True)

    return run


def test_onednn_gives_the_same_outputs_and_gradients(run):
    run("""
        import eaves
        from eaves.recorder.tuning import products, settings
        def results(shape, bias, frozen):
            torch.manual_seed(0)
            layer, rows = nn.Linear(256, 320, bias), torch.randn(shape, requires_grad=True)
            layer.weight.requires_grad_(not frozen)
            output = layer(rows.transpose(0, 1) if len(shape) == 3 else rows).relu_()
            wanted = [rows, *(weight for weight in layer.parameters() if weight.requires_grad)]
            first = torch.autograd.grad(output.square().mean(), wanted, retain_graph=True)
            (slope,) = torch.autograd.grad(output.square().sum(), rows, create_graph=True)
            return output, first, torch.autograd.grad(slope.square().mean(), wanted)
        cases = [(shape, bias, frozen) for shape in ((300, 256), (4, 75, 256)) for bias in (0, 1) for frozen in (0, 1)]
        expected = [results(*case) for case in cases]
        products._WORTHWHILE = float("inf")  # Whichever is faster here.
        eaves.apply_settings("onednn-linear")
        torch.testing.assert_close([results(*case) for case in cases], expected, rtol=1e-3, atol=1e-4)
        assert "onednn-linear" in settings.applied
    """)


def test_switching_between_steps_leaves_the_training_as_it_was(run):
    run("""
        from eaves.recorder.tuning.settings import Switches
        def train(switch):
            torch.manual_seed(0)
            model, images = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 2, 3)), torch.randn(2, 3, 8, 8)
            optimizer = torch.optim.AdamW(model.parameters(), 0.01)
            calls, seen = [], []
            model[1].register_forward_hook(lambda *_: calls.append(1))
            for on in ("", "channels-last,fused-optimizer", "foreach-optimizer,no-checkpointing,threads=2", ""):
                switch(on)
                optimizer.zero_grad()
                calls.clear()
                torch.utils.checkpoint.checkpoint(model, images, use_reentrant=False).square().mean().backward()
                optimizer.step()
                group = optimizer.param_groups[0]
                counts = len(calls), torch.get_num_threads()
                seen.append((model[0].weight.is_contiguous(), group["fused"], group["foreach"], *counts))
            return list(model.parameters()), seen
        expected, _ = train(lambda on: None)
        switches = Switches("channels-last,fused-optimizer,foreach-optimizer,no-checkpointing,threads=2")
        weights, seen = train(switches.turn_on_only)
        torch.testing.assert_close(weights, expected)
        plain = (True, None, None, 2, 1)
        assert seen == [plain, (False, True, None, 2, 1), (True, None, True, 1, 2), plain], seen
    """)


@pytest.mark.slow
def test_no_sync_reduces_once_a_step_and_survives_a_short_step(run):
    body = """
        import eaves
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
        torch.distributed.init_process_group("gloo")
        def train():
            torch.manual_seed(0)
            model, reductions = nn.parallel.DistributedDataParallel(net()), []
            def count(state, bucket):
                reductions.append(1)
                return allreduce_hook(state, bucket)
            model.register_comm_hook(None, count)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            torch.manual_seed(torch.distributed.get_rank())
            model(x)  # A trial call, with no backward pass.
            for micro_batches in (3, 3, 3, 2, 3):
                for _ in range(micro_batches):
                    model(torch.randn(4, 16)).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
            return list(model.parameters()), len(reductions)
        expected, every_time = train()
        eaves.apply_settings("ddp-no-sync,ddp-bucket-view,ddp-buckets=5")
        weights, fewer = train()
        torch.testing.assert_close(weights, expected)
        assert (every_time, fewer) == (14, 8)
        torch.distributed.destroy_process_group()
    """
    run(body, (PYTHON, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"))


def test_a_script_can_apply_settings_by_name(run):
    run("""
        import eaves
        eaves.apply_settings(["threads=2", "fused-optimizer"])
        assert torch.get_num_threads() == 2 and torch.optim.AdamW(net().parameters()).param_groups[0]["fused"]
        for wrong in ("workers=many", "threads", "magic", "bf16=off"):
            try:
                eaves.apply_settings(wrong)
            except eaves.UsageError:
                continue
            raise AssertionError(wrong)
    """)


def test_a_rank_gets_whole_cores_of_one_numa_node(root, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(root / "python"), *sys.path])
    from eaves.recorder.tuning.placement import share_of

    # Two sockets that take turns, of two cores, of two threads.
    for cpu in range(8):
        (tmp_path / f"cpu{cpu}/node{cpu % 2}").mkdir(parents=True)
        (tmp_path / f"cpu{cpu}/topology").mkdir()
        (tmp_path / f"cpu{cpu}/topology/core_id").write_text(f"{cpu % 4 // 2}\n")
    assert [share_of(rank, 4, range(8), tmp_path) for rank in range(4)] == [[0, 4], [2, 6], [1, 5], [3, 7]]
