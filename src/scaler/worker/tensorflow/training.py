"""A TensorFlow process's `Trainer`: a tower on each device, joined by the trial's strategy."""

import functools
import itertools
import math
import re
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from time import perf_counter
from typing import Any

import tensorflow as tf

from scaler.worker.spec import Job, Unsupported, locate
from scaler.worker.tensorflow import controls, inspection
from scaler.worker.tensorflow.buckets import WIRE_TYPES
from scaler.worker.tensorflow.devices import Tensor, open_devices
from scaler.worker.tensorflow.objective import Objective
from scaler.worker.tensorflow.replica import Replica
from scaler.worker.tensorflow.strategies.base import Strategy, unexchanged
from scaler.worker.tensorflow.tower import Tower, compile_backward
from scaler.worker.trainer import RankFacts


class Training:
    clock = "host"
    input_cycle = 1  # tf.data decodes image by image, and not in bursts of batches

    def __init__(self, job: Job) -> None:
        self.job, self.trial = job, job.trial
        trial = job.trial
        if trial.compile == "cuda_graph":
            raise Unsupported("TensorFlow has no compile=cuda_graph; try compile=xla")
        if trial.compile == "eager" and trial.steps_per_call > 1:
            raise Unsupported("steps_per_call needs compile=graph or compile=xla")

        kind: type[Strategy] = locate(trial.strategy.implementation)
        self.devices = devices = open_devices(job, process_per_device=kind.process_per_device)
        with tf.device(devices.host):
            self.objective = Objective(trial)
        self.strategy = kind(job, devices, [tuple(v.shape) for v in self.objective.trainable])
        self.maximum = self.strategy.peers.maximum

        values = [self.strategy.peers.broadcast(v.numpy()) for v in self.objective.trainable]
        self.replicas = [Replica(values, homes, trial) for homes in self.strategy.homes()]
        self._first_checksum = self.replicas[0].checksum()
        backward = compile_backward(self.objective, trial)
        self.towers = [
            Tower(job, rank, device, devices.host, self.objective, backward, replica)
            for rank, device, replica in zip(
                itertools.count(job.rank), devices.compute, itertools.cycle(self.replicas)
            )
        ]
        self._lstm_kernel = inspection.lstm_kernel(self.objective, trial, devices.compute[0])
        if trial.compile == "xla" and "cudnn" in (self._lstm_kernel or ""):
            raise Unsupported("XLA cannot compile cuDNN's LSTM; set model.cudnn=false")

        self._calls = 0
        self._skipped_before = 0

    def update(self) -> None:
        """One update of every replica."""
        gradients = [tower.gradients() for tower in self.towers]
        travels = self.strategy.transport != "none"
        updates = self.strategy.exchange(gradients) if travels else unexchanged(gradients)
        for replica, update in zip(self.replicas, updates, strict=True):
            replica.update(update)

    def _updates(self) -> None:
        def turn(done: Tensor) -> list[Tensor]:
            self.update()
            return [done + 1]

        count = self.trial.steps_per_call
        if count == 1:
            self.update()
        else:
            tf.while_loop(lambda done: done < count, turn, [0], parallel_iterations=1)

    @functools.cached_property
    def compiled(self) -> Callable[[], None]:
        """What a call runs. The first call makes it, so that tracing counts as compile time."""
        trial = self.trial
        if trial.compile == "eager":
            return self.update
        # XLA compiles for one device, and cannot read a dataset. Otherwise it gets the towers only.
        alone = trial.gpus == 1 and self.strategy.transport == "none"
        whole = trial.compile == "xla" and alone and trial.data == "synthetic"
        function = tf.function(self._updates, autograph=False, jit_compile=whole)
        # The concrete function spares each call the search for a matching trace.
        concrete: Callable[[], None] = function.get_concrete_function()
        return concrete

    def call(self) -> None:
        self._calls += 1
        try:
            with tf.device(self.devices.compute[0]):
                self.compiled()
        except tf.errors.OpError as error:
            raise type(error)(None, None, _cause(error)) from error

    def synchronize(self) -> None:
        tf.test.experimental.sync_devices()

    def settled(self) -> bool:
        # No scale cures a loss that is not finite. The window will report it.
        overflows = self._newly_skipped() and math.isfinite(self.loss())
        if overflows or self._calls < 2:  # shapes are fixed, so only the first call compiles
            return False
        for tower in self.towers:
            tower.feed.drain()
        return True

    def open_window(self) -> None:
        self._newly_skipped()
        if self.trial.hardware == "cuda":
            # The autotuners tried algorithms whose workspace no later step needs.
            for device in self.devices.compute:
                tf.config.experimental.reset_memory_stats(device)

    def mark(self) -> float:
        return perf_counter()

    def elapsed_ms(self, start: float, end: float) -> float:
        return (end - start) * 1000

    def tracing(self, folder: Path) -> AbstractContextManager[Any]:
        profile: AbstractContextManager[Any] = tf.profiler.experimental.Profile(
            str(folder / f"rank{self.job.rank}")
        )
        return profile

    def loss(self) -> float:
        return statistics.fmean(float(tower.loss.numpy()) for tower in self.towers)

    def facts(self) -> RankFacts:
        job, trial, towers = self.job, self.trial, self.towers
        sizes = [math.prod(shape) for shape in self.strategy.shapes]
        wire_type = WIRE_TYPES[trial.compression]
        # The controls below disturb these two.
        peak_memory_bytes, loss = self._peak_memory_bytes(), self.loss()
        checksums = {replica: replica.checksum() for replica in self.replicas}

        flops = allreduce_ms = None
        device_ms: tuple[float, ...] = ()
        if job.count_flops and job.rank == 0:
            flops = inspection.forward_flops(self.objective, trial, self.devices.compute[0])
        if job.time_allreduce and trial.gpus > 1:
            allreduce_ms = controls.time_allreduce(
                self.strategy.peers, self.devices.compute, trial.gpus, sum(sizes), wire_type
            )
        if len(towers) > 1 and not trial.strategy.traits.exchanges:  # explain reads only these
            times = controls.time_towers(towers, eager=trial.compile == "eager")
            device_ms = tuple(ms / trial.accumulate for ms in times)
        return RankFacts(
            loss=loss,
            checksums=tuple(checksums[tower.replica] for tower in towers),
            has_moved=checksums[self.replicas[0]] != self._first_checksum,
            devices=self.devices.identities,
            transport=self.strategy.transport,
            units_per_step=trial.model.units_in(len(towers) * trial.batch_size),
            parameters=sum(sizes),
            gradient_bytes=sum(sizes) * wire_type.size,
            largest_tensor_bytes=max(sizes) * wire_type.size,
            skipped_updates=self._newly_skipped(),
            lstm_kernel=self._lstm_kernel,
            peak_memory_bytes=peak_memory_bytes,
            device_ms=device_ms,
            forward_flops=flops,
            allreduce_ms=allreduce_ms,
        )

    def _newly_skipped(self) -> int:
        """Updates that the loss scale has skipped since this was last asked."""
        before = self._skipped_before
        self._skipped_before = max(replica.skipped_updates() for replica in self.replicas)
        return self._skipped_before - before

    def _peak_memory_bytes(self) -> int | None:
        if self.trial.hardware == "cpu":
            return None
        usage = map(tf.config.experimental.get_memory_info, self.devices.compute)
        return max(int(info["peak"]) for info in usage)


def _cause(error: tf.errors.OpError) -> str:
    """The message without the stack traces that TensorFlow puts in front of it."""
    preamble = r"^(Graph execution error|Detected at node|<stack traces|  File |    ).*\n"
    return re.sub(preamble, "", error.message, flags=re.MULTILINE).strip()
