"""Gives a job two simulated GPUs, and then loads the recorder from the folder in $RECORDER_SITE.

Tensors stay on the CPU. The job calls `launch` for the time that its kernels would take, and `work` for the host's.
As in PyTorch, a call that names no device uses the current one, and using a device makes a context on it. Each new
context is logged in the file `contexts`.
"""

import contextlib
import importlib
import os
import sys
import time

import torch

host_ns = 0
current = 0
busy_until_ns = {}
capturing = None
observers = []


def use(device=None):
    device = current if device is None else device
    if device not in busy_until_ns:
        busy_until_ns[device] = 0
        with open("contexts", "a") as file:
            print(device, file=file)
    return device


def work(milliseconds):
    global host_ns
    host_ns += milliseconds * 10**6


def launch(device, milliseconds):
    if capturing is not None:
        capturing.kernels.append((device, milliseconds))
    else:
        busy_until_ns[device] = max(host_ns, busy_until_ns[use(device)]) + milliseconds * 10**6


def refuse_during_capture():
    if capturing is not None:
        sys.exit("operation not permitted when stream is capturing")


def wait_until(time_ns):
    global host_ns
    refuse_during_capture()
    host_ns = max(host_ns, time_ns)


@contextlib.contextmanager
def device(index):
    global current
    before, current = current, use(index)
    yield
    current = before


class Event:
    def __init__(self, enable_timing=False):
        assert enable_timing

    def record(self, stream=None):
        refuse_during_capture()
        self.device = use(stream)
        self.time_ns = max(host_ns, busy_until_ns[self.device])

    def synchronize(self):
        wait_until(self.time_ns)

    def elapsed_time(self, end):
        assert self.device == end.device
        assert max(self.time_ns, end.time_ns) <= host_ns, "both events must be completed"
        return (end.time_ns - self.time_ns) / 1e6


class CUDAGraph:
    def capture_begin(self):
        global capturing
        capturing, self.kernels = self, []

    def capture_end(self):
        global capturing
        capturing = None
        work(5000)

    def replay(self):
        with torch.profiler.record_function("cudaGraphLaunch"):
            for kernel in self.kernels:
                launch(*kernel)


def after(first, original):
    return lambda *args: (first(), original(*args))[1]


def is_current_stream_capturing():
    use()
    return capturing is not None


def record_memory_history(enabled, **_):
    print("history:", enabled, flush=True)


def snapshot():
    block = {"size": 7 << 30, "requested_size": 7 << 30, "state": "active_allocated"}
    return {"segments": [{"device": 1, "total_size": 7 << 30, "blocks": [block]}], "device_traces": [[], []]}


def run_out_of_memory(size):
    for observer in observers:
        observer(1, size, 8 << 30, 1 << 30)
    raise torch.OutOfMemoryError("CUDA out of memory")


torch._C._cuda_attach_out_of_memory_observer = observers.append
torch.cuda._lazy_call = lambda call, **_: call()
torch.cuda.memory._record_memory_history, torch.cuda.memory._snapshot = record_memory_history, snapshot
time.perf_counter_ns = lambda: host_ns
torch._C._cuda_getDeviceCount = lambda: 2
torch._C._cuda_hasPrimaryContext = busy_until_ns.__contains__
torch.cuda.is_initialized = lambda: True
torch.cuda.is_current_stream_capturing = is_current_stream_capturing
torch.cuda.get_device_properties = lambda device: None
torch.cuda.manual_seed_all = lambda seed: None
torch.cuda.current_stream = lambda device=None: current if device is None else device
torch.cuda.synchronize = lambda device=None: wait_until(busy_until_ns[use(device)])
torch.cuda.device, torch.cuda.Event, torch.cuda.CUDAGraph = device, Event, CUDAGraph
torch.Tensor.tolist = after(refuse_during_capture, torch.Tensor.tolist)
torch.autograd.profiler.profile.__exit__ = after(torch.cuda.synchronize, torch.autograd.profiler.profile.__exit__)

sys.modules["gpu"] = sys.modules.pop(__name__)
sys.path[sys.path.index(os.path.dirname(__file__))] = os.environ["RECORDER_SITE"]
importlib.import_module(__name__)
