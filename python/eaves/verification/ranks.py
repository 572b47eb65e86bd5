"""Runs a function on several ranks of this machine. They are forks, so PyTorch and the model are loaded only once."""

from __future__ import annotations

import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore

from eaves.parallel import RankError
from eaves.parallel.watchdog import HUNG_STATUS

T = TypeVar("T")


def _rank_main(
    rank: int,
    count: int,
    store: str,
    backend: str,
    function: Callable[[], Any],
    explain: Callable[[BaseException], str],
    results: Connection,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
    loopback = socket.if_indextoname(1)
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    torch.set_num_threads(1)
    try:
        dist.init_process_group(backend, store=FileStore(store, count), rank=rank, world_size=count)
        results.send((True, function()))
    except Exception as error:
        results.send((False, explain(error)))
    sys.stdout.flush()
    signal.pause()  # Until the parent ends it: another rank may still be reading what this one sent.


def _ending(rank: int, process: BaseProcess) -> str:
    process.join()
    status = process.exitcode or 0
    if status == HUNG_STATUS:
        return "the ranks were stopped because one hung, as named above"
    return f"rank {rank} " + (
        f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    )


def run_ranks(count: int, function: Callable[[], T], explain: Callable[[BaseException], str], backend: str) -> list[T]:
    """Each rank's result. The first failure ends them all and raises RankError, in the words of `explain`."""
    context = multiprocessing.get_context("fork")
    running: dict[Any, tuple[int, BaseProcess]] = {}
    results: dict[int, T] = {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            for rank in range(count):
                reader, writer = context.Pipe(duplex=False)
                arguments = rank, count, f"{folder}/store", backend, function, explain, writer
                process: BaseProcess = context.Process(target=_rank_main, args=arguments)
                process.start()
                writer.close()
                running[reader] = rank, process
            while len(results) < count:
                for ready in wait([reader for reader, (rank, _) in running.items() if rank not in results]):
                    assert isinstance(ready, Connection)
                    rank, process = running[ready]
                    try:
                        succeeded, results[rank] = ready.recv()
                    except EOFError:
                        raise RankError(_ending(rank, process)) from None
                    if not succeeded:
                        raise RankError(f"rank {rank}: {results[rank]}")
        finally:
            for _, process in running.values():
                process.kill()
            for _, process in running.values():
                process.join()
    return [results[rank] for rank in range(count)]
