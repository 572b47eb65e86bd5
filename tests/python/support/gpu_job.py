"""Writes the traces of a two-rank DDP job on A100s, whose every figure follows from the constants here.

The model is one fp32 linear layer and a ReLU. After its batch has loaded, a rank queues a whole step and waits for it.
Times are microseconds.
"""

import itertools
import json

SIZE = 4096  # Of the batch and of both sides of the weight.
MATRIX_BYTES = 4 * SIZE**2
PRODUCT_FLOPS = 2 * SIZE**3
STEPS = 3
LOADING = (2000, 3000)  # By rank.
LAUNCH, PRODUCT, RELU, BUCKET_COPY, TRANSFER, UPDATE = 10, 8000, 100, 120, 1000, 150
COMPUTE = 3 * PRODUCT + RELU + BUCKET_COPY + UPDATE
STEP = max(LOADING) + LAUNCH + COMPUTE + TRANSFER

MAIN, AUTOGRAD = 1, 2
ENGINE = "autograd::engine::evaluate_function: "
A100 = {"id": 0, "name": "NVIDIA A100-SXM4-80GB", "totalGlobalMem": 85_000_000_000}
ALL_REDUCE = {"Collective name": "allreduce", "In msg nelems": SIZE**2, "dtype": "Float", "Group size": 2}


def matrices(count):
    return {"Input Dims": [[SIZE, SIZE]] * count, "Input type": ["float"] * count}


class Rank:
    def __init__(self, rank):
        self.rank = rank
        self.events = []
        self.correlations = itertools.count(1)
        self.thread = MAIN
        self.host = self.gpu = 10**9
        self.allocated = 2 * MATRIX_BYTES  # The weight and the bucket.

    def span(self, category, name, duration, args=None):
        event = {"ph": "X", "cat": category, "name": name, "pid": 9, "tid": self.thread, "ts": self.host}
        self.events.append(event | {"dur": duration, "args": args or {}})

    def allocate(self, address, size):
        self.allocated += size
        args = {"Bytes": size, "Addr": address, "Total Allocated": self.allocated, "Device Type": 1, "Device Id": 0}
        self.events.append({"ph": "i", "name": "[memory]", "pid": 9, "tid": self.thread, "ts": self.host, "args": args})

    def call(self, name, args, kernel, duration, output=None):
        """An operator that takes the host LAUNCH and queues one kernel."""
        link = {"correlation": next(self.correlations)}
        self.span("cpu_op", name, LAUNCH, args)
        self.host += 1
        if output:
            self.allocate(output, MATRIX_BYTES)
        self.host += 1
        self.span("cuda_runtime", "cudaLaunchKernel", LAUNCH - 2, link)
        self.host += LAUNCH - 2
        self.gpu = max(self.gpu, self.host)
        event = {"ph": "X", "cat": "kernel", "name": kernel, "pid": 0, "tid": 7, "ts": self.gpu, "dur": duration}
        config = {"grid": [64, 2, 1], "est. achieved occupancy %": 25}
        self.events.append(event | {"args": link | config | {"device": 0, "stream": 7}})
        self.gpu += duration

    def backward(self, number):
        self.thread = AUTOGRAD
        node = {"Sequence number": number, "Fwd thread id": 1}
        self.span("cpu_op", ENGINE + "MmBackward0", 2 * LAUNCH, node)
        self.call("aten::mm", matrices(2), "sgemm", PRODUCT, output=3)
        self.call("aten::mm", matrices(2), "sgemm", PRODUCT)
        self.span("cpu_op", ENGINE + "torch::autograd::AccumulateGrad", 2 * LAUNCH + 1)
        self.span("cpu_op", "torch::distributed::reducer::mul_out", LAUNCH + 1)
        self.host += 1
        self.call("aten::mul", matrices(2), "scale", BUCKET_COPY)
        waiting = max(LOADING) - LOADING[self.rank]
        self.call("record_param_comms", ALL_REDUCE, "ncclDevKernel_AllReduce", waiting + TRANSFER)
        self.thread = MAIN

    def step(self, number):
        self.span("user_annotation", f"ProfilerStep#{number}", STEP)
        self.span(
            "user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", LOADING[self.rank]
        )
        self.host += LOADING[self.rank]
        self.span("python_function", "nn.Module: Linear_0", LAUNCH)
        self.call("aten::mm", matrices(2) | {"Sequence number": number}, "sgemm", PRODUCT, output=1)
        self.span("python_function", "nn.Module: ReLU_0", LAUNCH)
        self.call("aten::relu", matrices(1), "relu", RELU, output=2)
        self.backward(number)
        self.span("user_annotation", "Optimizer.step#SGD.step", LAUNCH + 2)
        self.host += 1
        self.call("aten::add_", matrices(2), "add", UPDATE)
        self.host += 1
        for address in (1, 2, 3):
            self.allocate(address, -MATRIX_BYTES)
        self.span("cuda_runtime", "cudaDeviceSynchronize", self.gpu - self.host)
        self.host = self.gpu


def write_gpu_job(folder):
    for rank in map(Rank, range(len(LOADING))):
        for number in range(STEPS):
            rank.step(number)
        header = {"deviceProperties": [A100], "distributedInfo": {"rank": rank.rank, "world_size": len(LOADING)}}
        (folder / f"rank{rank.rank}.json").write_text(json.dumps(header | {"traceEvents": rank.events}))
    return folder
