"""One trial of `eaves tune`: the first steps are fingerprinted, and later ones timed."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record

from ..channel import Channel
from ..exits import ExitWatch
from ..tuning.stopwatch import Stopwatch
from . import runtime
from .fingerprint import Fingerprint, seed_job
from .steps import StepFinder


class Timer(StepFinder):
    def __init__(self, channel: Channel, seconds: float) -> None:
        super().__init__(channel)
        self._stopwatch = Stopwatch(channel, seconds, runtime.wait_for_gpu)
        self._fingerprint = Fingerprint()
        self._exit_watch = ExitWatch(self._on_exit)
        seed_job()

    @property
    def _observing(self) -> bool:
        return self._iterations.count < self._stopwatch.checked_steps

    def differentiated(self, loss: Any, sources: Any, gradients: Any) -> None:
        super().differentiated(loss, sources, gradients)
        if self._observing:
            self._fingerprint.add_gradients(loss, gradients)

    def model_returned(self, model: Any, inputs: Any, outputs: Any) -> None:
        if self._observing and (self._source == "forward" or record.could_possibly_record()):
            self._fingerprint.add_model_call(model, inputs, outputs)
        super().model_returned(model, inputs, outputs)

    def function_returned(self, graph: Any) -> None:
        if self._observing and tf.executing_eagerly():
            self._fingerprint.collect()
        super().function_returned(graph)

    def _weights_about_to_change(self) -> None:
        if self._iterations.count == 0:
            self._fingerprint.before_first_update(list(self._weights.values()))

    def _boundary(self, done: int) -> None:
        if not self._stopwatch.running:
            self._exit_watch.start()
            self._report(state="waiting")
            if done == 0:
                return
            self._fingerprint.end_step()
        if self._stopwatch.step_ended(done):
            self._write()
            self.active = False
            self._stopwatch.finish(has_peers=runtime.place_in_job() is not None)

    def _on_exit(self, abrupt: bool) -> None:
        if self.active and not abrupt:
            self._write()

    def _write(self) -> None:
        self._report(state="saving")
        fingerprint = self._fingerprint
        facts = {"input_shape": fingerprint.input_shape, "model_calls": fingerprint.model_calls, **runtime.setup()}
        self._stopwatch.write(self._rank, fingerprint.parts, **facts)
