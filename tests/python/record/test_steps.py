"""Finding steps and naming modules, read from the raw trace."""

import random
import subprocess

import pytest
from profiling import PYTHON, Trace, outcome, profile, survivors, write_job


@pytest.fixture
def iterations(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "python")
    from eaves.recorder.iterations import Iterations

    return Iterations


def test_iterations_are_counted_whatever_the_members(iterations):
    generator = random.Random(0)
    for _ in range(200):
        regular = generator.sample(range(6), generator.randint(1, 4))
        counter = iterations([*regular, *range(generator.randint(0, 8))].copy)
        for done in range(1, 8):
            ended = [counter.act({member}) for member in regular]
            if done > 1:
                assert (counter.count, ended) == (done, [False] * (len(regular) - 1) + [True])


def test_an_occasional_optimizer_makes_no_iteration_of_its_own(iterations):
    counter = iterations(lambda: [1, 2])
    for done in range(20):
        counter.act({1})
        if done % 5 == 0:
            counter.act({2})
    assert counter.count == 20


def test_importing_the_package_imports_no_torch(root):
    code = "import sys, eaves, eaves.recorder; sys.exit('torch' in sys.modules)"
    assert subprocess.run([PYTHON, "-c", code], cwd=root / "python").returncode == 0


def test_two_models_with_accumulation_after_an_evaluation(eaves, tmp_path):
    result = profile(
        eaves,
        tmp_path,
        """
        class Clipped(torch.optim.SGD):
            def step(self):
                return super().step()
        class Fussy(nn.Module):
            def forward(self, x):
                raise ValueError
        generator, critic = net(), nn.Sequential()
        critic.add_module('a "b" \\\\', nn.Linear(16, 1))
        with torch.no_grad():
            for _ in range(10):
                critic(generator(x))
        first, idle = torch.optim.SGD(critic.parameters(), 0.1), torch.optim.Adam(net().parameters())
        second = Clipped(generator.parameters(), 0.1)
        try:
            for i in range(1000):
                print("iteration", i)
                for _ in range(2):
                    critic(generator(x)).sum().backward()
                first.step()
                try:
                    Fussy()(x)
                except ValueError:
                    pass
                second.step()
        finally:
            open("checkpoint", "w")
        """,
    )
    trace = Trace(tmp_path)
    assert trace.facts["step_source"] == "optimizer"
    assert trace.step_numbers == [3, 4, 5]
    assert trace.per_step("Optimizer.step#Clipped") == [2, 2, 2]
    assert trace.per_step("Optimizer.step#SGD") == [1, 1, 1]
    assert trace.per_step("aten::relu") == [2, 2, 2]
    assert len(trace.named("aten::relu")) == 6
    assert trace.modules == {
        "Sequential (Sequential)",
        "Sequential.0 (Linear)",
        "Sequential.1 (ReLU)",
        "Sequential.2 (Linear)",
        "Sequential#2 (Sequential)",
        'Sequential#2.a "b" \\ (Linear)',
        "Fussy (Fussy)",
    }
    assert len(trace.facts["unprofiled_step_us"]) == 1
    assert "iteration 5" in result.stdout
    assert "iteration 6" not in result.stdout
    assert not list(tmp_path.rglob("checkpoint"))
    assert survivors(tmp_path) == []


def test_inference_steps_on_the_outermost_calls(warm_profile, tmp_path):
    body = """
        encoder, decoder, transform = net(), nn.Linear(16, 4), nn.Tanh()
        with torch.inference_mode():
            while True:
                decoder(encoder(torch.stack([transform(row) for row in x])))
        """
    warm_profile(body, "--steps", "2")
    trace = Trace(tmp_path)
    assert (trace.facts["step_source"], trace.step_numbers) == ("forward", [3, 4])
    assert trace.per_step("aten::linear") == [3, 3]
    assert len(trace.facts["unprofiled_step_us"]) == 1
    assert trace.per_step("aten::tanh") == [8, 8]
    assert trace.modules >= {"0 (Linear)", "Linear (Linear)", "Tanh (Tanh)"}


LOOPS = {
    "closure": """
        model = net()
        optimizer = torch.optim.LBFGS(model.parameters(), lr=1e-3, max_iter=2, max_eval=9)
        def closure():
            optimizer.zero_grad()
            loss = model(x).square().sum()
            loss.backward()
            return loss
        while True:
            optimizer.step(closure)
        """,
    "checkpointing": """
        from torch.utils.checkpoint import checkpoint
        model = net()
        optimizer = torch.optim.Adam(model.parameters())
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        while True:
            checkpoint(model, x, use_reentrant=False).sum().backward()
            optimizer.step()
            schedule.step()
        """,
    "no optimizer": """
        from torch.utils.checkpoint import checkpoint
        model = net()
        while True:
            checkpoint(model, x.requires_grad_(), use_reentrant=True).sum().backward()
        """,
    "steps inside backward": """
        model = net()
        optimizers = {p: torch.optim.SGD([p], 0.1) for p in model.parameters()}
        for p in optimizers:
            p.register_post_accumulate_grad_hook(lambda p: optimizers[p].step())
        while True:
            model(x.relu()).sum().backward()
        """,
    "one optimizer inside backward": """
        model = net()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for p in model.parameters():
            p.register_post_accumulate_grad_hook(lambda p: (optimizer.step(), optimizer.zero_grad())[1])
        while True:
            model(x.relu()).sum().backward()
        """,
    "no module": """
        weight = torch.randn(16, 16, requires_grad=True)
        optimizer = torch.optim.SGD([weight], 0.1)
        while True:
            (x.relu() @ weight).relu().sum().backward()
            optimizer.step()
        """,
    "weights that take turns": """
        experts = nn.ModuleList([net(), net()])
        optimizer = torch.optim.SGD(experts.parameters(), 0.1)
        for i in range(100):
            optimizer.zero_grad()
            experts[i % 2](x.relu()).sum().backward()
            optimizer.step()
        """,
    "another thread": """
        import threading
        def loop(step=trainer()):
            while True:
                step()
                x.relu()
        threading.Thread(target=loop).start()
        """,
}


@pytest.mark.parametrize("name", LOOPS)
def test_kinds_of_loop(warm_profile, tmp_path, name):
    result = warm_profile(LOOPS[name], timeout=120)
    trace = Trace(tmp_path)
    assert trace.step_numbers == [3, 4, 5]
    assert trace.per_step("aten::relu") == [2, 2, 2]
    assert "Warning" not in result.stderr


BY_GROUP = """
    model = net()
    optimizers = [torch.optim.Adam([{{"params": [p]}} for p in layer.parameters()]) for layer in {layers}]
    def swapping_groups(optimizer):
        groups = optimizer.param_groups
        for group in groups:
            optimizer.param_groups = [group]
            optimizer.step()
        optimizer.param_groups = groups
    def lending_weights(optimizer):
        weights = [group["params"].pop() for group in optimizer.param_groups]
        for group, weight in zip(optimizer.param_groups, weights):
            group["params"].append(weight)
            optimizer.step()
            group["params"].clear()
        for group, weight in zip(optimizer.param_groups, weights):
            group["params"].append(weight)
    while True:
        model(x).sum().backward()
        for optimizer in optimizers:
            {update}(optimizer)
    """


@pytest.mark.parametrize(
    ("update", "layers", "skip"),
    [("swapping_groups", "[model]", 3), ("swapping_groups", "model[::2]", 1), ("lending_weights", "[model]", 0)],
)
def test_an_update_in_parts_is_one_step(warm_profile, tmp_path, update, layers, skip):
    warm_profile(BY_GROUP.format(update=update, layers=layers), "--skip", skip)
    trace = Trace(tmp_path)
    assert trace.step_numbers == [skip, skip + 1, skip + 2]
    assert trace.per_step("aten::relu") == [1, 1, 1]
    assert trace.per_step("Optimizer.step") == [4, 4, 4]


@pytest.mark.parametrize(("static_graph", "numbers"), [(False, [5, 6, 7]), (True, [6, 7, 8])])
def test_the_step_that_rebuilds_buckets_is_not_timed(warm_profile, tmp_path, static_graph, numbers):
    body = f"""
        now = 0
        time.perf_counter_ns = lambda: now
        torch.distributed.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=0, world_size=1)
        model = nn.parallel.DistributedDataParallel(net(), static_graph={static_graph})
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        while True:
            rebuilt = model._has_rebuilt_buckets
            model(x).sum().backward()
            now += 1000 if rebuilt else 9000
            optimizer.step()
        """
    warm_profile(body)
    trace = Trace(tmp_path)
    assert (trace.step_numbers, trace.facts["unprofiled_step_us"]) == (numbers, [1, 1])


STALLS = """
    import threading
    stalls = sys.modules["_eaves_recorder.stalls"]
    step, other = trainer(), net()
    def loop():
        for i in range({steps}):
            if i == {steps} - 1:
                stalls.LEAST_SECONDS, stalls.MOST_STEPS = 0.2, 0
            step()
        while True:
            x.sin()
            {wait}
    {start}
    """


@pytest.mark.parametrize(
    ("steps", "wait", "start", "numbers"),
    [
        (4, "time.sleep(600)", "loop()", [3]),
        (2, "time.sleep(600)", "loop()", []),
        (5, "time.sleep(0.05); other(x)", "threading.Thread(target=loop).start()", [3, 4]),
    ],
)
def test_a_recording_that_stalls_is_stopped_and_saved(warm_profile, tmp_path, steps, wait, start, numbers):
    result = warm_profile(STALLS.format(steps=steps, wait=wait, start=start), timeout=120)
    trace = Trace(tmp_path)
    assert (outcome(tmp_path), trace.step_numbers) == ("short", numbers)
    assert "stopped making steps" in result.stderr
    assert len(trace.named("aten::relu")) >= len(numbers)
    assert numbers or trace.named("aten::sin")


@pytest.mark.parametrize("skip", [0, 1, 6])
def test_skips_as_asked(warm_profile, tmp_path, skip):
    warm_profile("step = trainer()\nwhile True: step()", "--skip", skip, "--steps", 2)
    trace = Trace(tmp_path)
    assert trace.step_numbers == [skip, skip + 1]
    assert trace.per_step("aten::relu") == trace.per_step("Optimizer.step") == [1, 1]
    assert len(trace.facts["unprofiled_step_us"]) == max(0, skip - 2)


def test_warm_up_outlasts_the_batches_that_workers_made_as_the_profiler_started(warm_profile, tmp_path):
    body = """
        import time

        class Slow(torch.utils.data.Dataset):
            def __len__(self):
                return 100

            def __getitem__(self, index):
                time.sleep(0.15)
                return x

        model = net()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        batches = iter(torch.utils.data.DataLoader(Slow(), num_workers=1, prefetch_factor=7))
        time.sleep(1.5)
        for batch in batches:
            model(batch).sum().backward()
            optimizer.step()
        """
    warm_profile(body)
    assert Trace(tmp_path).step_numbers[0] >= 7  # The first that was not ready.


def test_warm_up_outlasts_a_scalers_skipped_updates(warm_profile, tmp_path):
    body = """
        model, scaler = net(), torch.amp.GradScaler("cpu")
        optimizer = torch.optim.Adam(model.parameters())
        for i in range(100):
            optimizer.zero_grad()
            scaler.scale(model(x).sum() * (float("inf") if i < 5 or i == 10 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        """
    warm_profile(body)
    trace = Trace(tmp_path)
    assert trace.step_numbers == [9, 10, 11]
    assert len(trace.facts["unprofiled_step_us"]) == 2  # Those that follow the first update.
    assert trace.per_step("Optimizer.step") == [1, 0, 1]
    assert trace.per_step("aten::relu") == [1, 1, 1]


@pytest.mark.parametrize(("waits", "numbers"), [(0, [5, 6, 7]), (3, [8, 9, 10])])
def test_the_jobs_own_profiler_comes_first(warm_profile, tmp_path, waits, numbers):
    body = f"""
        step = trainer()
        def ready(profiler):
            print("relu calls", [e.count for e in profiler.key_averages() if e.key == "aten::relu"])
        schedule = torch.profiler.schedule(wait={waits}, warmup=1, active=2, repeat=1)
        with torch.profiler.profile(schedule=schedule, on_trace_ready=ready) as profiler:
            while True:
                step()
                profiler.step()
        """
    result = warm_profile(body)
    trace = Trace(tmp_path)
    assert "relu calls [2]" in result.stdout
    assert "a profiler of its own" in result.stderr
    assert trace.step_numbers == numbers
    assert trace.per_step("aten::relu") == [1, 1, 1]


@pytest.mark.slow
def test_compilation_and_results_are_unchanged(eaves, warm_python, tmp_path):
    body = """
        class Broken(nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = net()
            def forward(self, x):
                x = self.inner(x)
                torch._dynamo.graph_break()
                return x.sin()
        graphs = []
        def backend(graph, inputs):
            graphs.append(len(graph.graph.nodes))
            return graph
        hooked = net()
        hooked[0].register_forward_hook(lambda module, args, out: out * 2)
        in_place = nn.Sequential(net(), Broken())
        in_place.compile(backend=backend)
        model = nn.Sequential(
            torch.compile(hooked, backend=backend, fullgraph=True), torch.compile(Broken(), backend=backend), in_place
        )
        optimizer = torch.optim.Adam(model.parameters())
        update = torch.compile(lambda: optimizer.step(), backend=backend)
        for i in range(8):
            optimizer.zero_grad()
            loss = model(x).sum()
            loss.backward()
            update()
            print("result", loss.item(), graphs, torch.rand(1).item())
        """
    job = write_job(tmp_path, body)
    plain = subprocess.run([warm_python, job], env=eaves.environment, capture_output=True, text=True)
    assert plain.stdout.count("result") == 8, plain.stderr
    assert profile(eaves, tmp_path, body, "--finish").stdout.startswith(plain.stdout)
    trace = Trace(tmp_path)
    assert (trace.facts["step_source"], trace.step_numbers) == ("optimizer", [3, 4, 5])
    assert trace.modules >= {"1 (OptimizedModule)", "1 (Broken)"}
