"""A PyTorch rank's `Workload`."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from time import perf_counter

import torch
import torch._inductor.config
import torch.distributed as dist
from torch import Tensor

from scaler.worker.spec import Job, locate
from scaler.worker.torch import inspection
from scaler.worker.torch.cuda import CudaDevice
from scaler.worker.torch.data import ImageFolder, Synthetic
from scaler.worker.torch.device import Batch, Device
from scaler.worker.torch.objective import build_objective, likely_fix
from scaler.worker.torch.strategies.base import Strategy
from scaler.worker.workload import RankFacts

# Over NVSwitch one all-reduce is shorter than the ranks' spread in leaving a barrier. So many are
# queued, to last about this long.
ALLREDUCE_BURST_S = 0.25
ALLREDUCE_BURST = (5, 200)  # the fewest and the most
MAX_COMPILE_THREADS = 32  # Inductor's own limit


def open_device(job: Job) -> Device:
    if job.trial.compile == "xla":
        device: Device = locate("scaler.worker.torch.xla:XlaDevice")(job)
        return device
    return CudaDevice(job) if job.trial.hardware == "cuda" else Device(job)


class Training:
    def __init__(self, job: Job) -> None:
        self.job, self.trial = job, job.trial
        torch.set_num_threads(job.threads)
        if "TORCHINDUCTOR_COMPILE_THREADS" not in os.environ:
            # The default was fixed at import, from the cores of the whole node.
            torch._inductor.config.compile_threads = min(job.threads, MAX_COMPILE_THREADS)

        self.device = device = open_device(job)
        self.objective = build_objective(self.trial, device.place)
        torch.manual_seed(self.trial.seed + job.rank)  # dropout and augmentation differ by rank
        self._lstm_kernel = inspection.choose_lstm_kernel(self.objective.model, self.trial, device)
        self._data = (ImageFolder if self.trial.data == "imagefolder" else Synthetic)(job, device)
        implementation = device.implementation or self.trial.strategy.implementation
        self.strategy: Strategy = locate(implementation)(self.objective, job, device)
        self._train = device.accelerate(self._updates)
        self._compilations = 0

        self.clock = device.clock
        self.input_cycle = self._data.cycle
        self.mark = device.mark
        self.synchronize = device.synchronize
        self.elapsed_ms = device.elapsed_ms
        self.maximum = self.strategy.maximum

    def call(self) -> None:
        try:
            self._loss = self._train(self._data.take(self.trial.steps_in_call))
        except RuntimeError as error:
            if fix := likely_fix(error, self.trial):
                raise RuntimeError(f"{str(error).rstrip('.')}. {fix}") from error
            raise

    def _updates(self, batches: Sequence[Batch]) -> Tensor:
        for first in range(0, len(batches), self.trial.accumulate):
            loss = self.strategy.train(batches[first : first + self.trial.accumulate])
        return loss

    def settled(self) -> bool:
        compiled, skipped = self._upsets()
        # No scale cures a loss that is not finite. The window will report it.
        if compiled or (skipped and self._loss.isfinite()):
            return False
        self._data.drain()
        return True

    def open_window(self) -> None:
        self._upsets()
        self.device.reset_peak_memory()

    def _upsets(self) -> tuple[int, int]:
        """Compilations and skipped updates since this was last asked."""
        before, self._compilations = self._compilations, self.device.compilations()
        skipped = 0
        if scale := self.strategy.scale:
            skipped = int(scale.skipped)
            scale.skipped.zero_()
        return self._compilations - before, skipped

    @contextlib.contextmanager
    def tracing(self, folder: Path) -> Iterator[None]:
        with torch.profiler.profile(record_shapes=True) as profiler:
            yield
        profiler.export_chrome_trace(str(folder / f"rank{self.job.rank}.trace.json.gz"))

    def facts(self) -> RankFacts:
        compiled, skipped = self._upsets()
        if compiled:
            raise RuntimeError(
                "the model was compiled again inside the timed window. Raise warmup_steps, or "
                "set compile=eager."
            )
        job, strategy = self.job, self.strategy
        sizes = [parameter.numel() for parameter in strategy.parameters]
        counts = job.count_flops and job.rank == 0
        return RankFacts(
            loss=float(self._loss),
            checksums=(inspection.checksum(strategy.parameters),),
            devices=(self.device.identity(),),
            transport=strategy.transport,
            parameters=sum(sizes),
            gradient_bytes=sum(sizes) * strategy.wire_type.itemsize,
            largest_tensor_bytes=max(sizes) * strategy.wire_type.itemsize,
            skipped_updates=skipped,
            lstm_kernel=self._lstm_kernel,
            peak_memory_bytes=self.device.peak_memory_bytes(),
            allreduce_ms=self.time_allreduce(sum(sizes)) if job.time_allreduce else None,
            forward_flops=inspection.forward_flops(self.objective.model, self.trial)
            if counts
            else None,
        )

    def time_allreduce(self, elements: int) -> float:
        """The time of one all-reduce among many, in ms. The values of the first are checked."""
        size, rank = self.trial.gpus, self.job.rank
        buffer = torch.empty(elements, dtype=self.strategy.wire_type, device=self.device.place)

        def seconds_each(count: int) -> float:
            buffer.fill_(1 + rank % 2)  # small integers add up exactly, in any type
            self.synchronize()
            self.maximum(0)
            start = perf_counter()
            for _ in range(count):
                dist.all_reduce(buffer)
            self.synchronize()
            return self.strategy.maximum(perf_counter() - start) / count

        seconds_each(1)  # this one also connects the ranks
        if (buffer != size + size // 2).any():
            raise RuntimeError(f"the all-reduce returned wrong values on rank {rank}")
        fewest, most = ALLREDUCE_BURST
        count = math.ceil(ALLREDUCE_BURST_S / seconds_each(1))
        return 1000 * seconds_each(min(max(count, fewest), most))
