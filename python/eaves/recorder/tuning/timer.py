"""One trial of `eaves tune`: the recorder's steps, fingerprinted while they warm up, then timed with no profiler."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules.dropout import _DropoutNd
from torch.optim import Optimizer

from .. import gpus
from ..channel import Channel
from ..hooks import tell, watch_step_of, wrapping
from ..recorder import Recorder
from ..recording import place_in_job
from . import precision, settings
from .fingerprint import Fingerprint, seed_job, tensors_in
from .stopwatch import Stopwatch


class Timer(Recorder):
    records_captures = False

    def __init__(self, channel: Channel, seconds: float) -> None:
        super().__init__(channel, watch_step_of)
        self.observing = True
        self._seconds = seconds
        self._stopwatch = Stopwatch(channel, seconds, gpus.synchronize)
        self._devices: list[int] = []
        self._first_timed = self._last_timed = gpus.Instant()
        self._fingerprint = Fingerprint()
        self._done = 0
        self._first_model: int | None = None
        self._shape: list[int] = []
        self._calls = 0
        self._observed_step = -1
        self._observing_before = False
        self._silenced: list[Module] = []
        seed_job()
        self._watch_losses()

    # The fingerprint.

    def capture_began(self, graph: Any) -> None:
        # Reading a tensor would break the capture, and a silenced dropout would stay so in every replay.
        self._observing_before, self.observing = self.observing, False
        super().capture_began(graph)

    def capture_ending(self, graph: Any) -> None:
        self.observing = self._observing_before
        super().capture_ending(graph)

    def _watch_losses(self) -> None:
        backward = torch.autograd.backward

        @wrapping(backward)
        def watched_backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if self.observing:
                tell(self, self._fingerprint.add_loss, tensors, self._done == 0)
            return backward(tensors, *args, **kwargs)

        torch.autograd.backward = watched_backward

    def enter_module(self, module: Module) -> Any:
        # A dropout mask is drawn in memory order, so with it another layout would look like another computation.
        if self.observing and isinstance(module, _DropoutNd) and module.training:
            module.training = False
            self._silenced.append(module)
        return super().enter_module(module)

    def observe(self, module: Module, inputs: Any, outputs: Any) -> None:
        while self._silenced:
            self._silenced.pop().training = True
        outermost = self._nesting.modules == 1 and id(module) in self._outermost
        if self._done == 0:
            self._fingerprint.add_epsilon(precision.of_tensors(tensors_in(outputs)))  # A model may autocast inside.
            if outermost:
                self._fingerprint.add_epsilon(precision.of_model(module))
        if not outermost or (self._channel.step_source == "optimizer" and not torch.is_grad_enabled()):
            return
        if self._observed_step != self._done:
            self._observed_step = self._done
            self._fingerprint.add_tensors("inputs", inputs)
            if self._done == 0:
                self._fingerprint.add_tensors("outputs", outputs)
                self._first_model = id(module)
                self._shape = next((list(tensor.shape) for tensor in tensors_in(inputs) if not tensor.is_nested), [])
        self._calls += self._done == 0 and id(module) == self._first_model

    def enter_step(self, optimizer: Optimizer, is_update: bool) -> None:
        super().enter_step(optimizer, is_update)
        if is_update and self._done == 0 and self.observing:
            self._fingerprint.before_first_update(optimizer)

    # The clock.

    def _count_afresh(self, source: str) -> None:
        super()._count_afresh(source)
        self._stopwatch = Stopwatch(self._channel, self._seconds, gpus.synchronize)
        if self._replaying:
            self.observing = False

    def _boundary(self) -> None:
        self._boundary_due = False
        done = self._done = self._iterations.count
        running = self._stopwatch.running
        if running:
            self._last_timed = gpus.Instant(self._devices)
        else:
            self._exit_watch.start()
            if done == 0:
                return
            self._fingerprint.after_first_update()
            self.observing = self.observing and done < self._stopwatch.checked_steps
            self._follow_warm_up()
            self._report(state="waiting")
        enough = self._stopwatch.step_ended(done, warm=done >= self._warm_up.steps)
        if not running:
            self._devices = gpus.in_use()
            self._first_timed = self._last_timed = gpus.Instant(self._devices)
        if enough:
            self._write()
            self.active = False
            self._stopwatch.finish(has_peers=place_in_job() is not None)

    def _on_exit(self, abrupt: bool) -> None:
        if self.active and not abrupt and self._source is not None:
            # The stopwatch did not know that the last step was the last, and so did not wait for the GPUs after it.
            self._write(elapsed_ns=self._last_timed.ns_since(self._first_timed))

    def _write(self, **facts: Any) -> None:
        self._report(state="saving")
        self._stopwatch.write(
            self._rank,
            self._fingerprint.parts,
            threads=torch.get_num_threads(),
            peak_reserved_bytes=max(map(torch.cuda.max_memory_reserved, gpus.in_use()), default=None),
            input_shape=self._shape,
            model_calls=self._calls,
            applied=sorted(settings.applied),
            **facts,
        )
