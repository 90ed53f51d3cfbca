"""What every strategy is, and the one that exchanges nothing."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._dynamo import lookup_backend
from torch._dynamo.backends.distributed import DDPOptimizer

from scaler.worker.spec import Job
from scaler.worker.torch.device import HALF_TYPES, Batch, Device
from scaler.worker.torch.group import join_group
from scaler.worker.torch.objective import Objective
from scaler.worker.torch.optimizers import LossScale, make_optimizer

MB = 1 << 20


class Strategy:
    """Unless a subclass says otherwise, each device keeps the variables and updates them."""

    transport = "none"

    def __init__(self, objective: Objective, job: Job, device: Device) -> None:
        self.objective, self.job, self.trial, self.device = objective, job, job.trial, device
        self.parameters = objective.trainable()
        self.wire_type = HALF_TYPES.get(self.trial.compression, torch.float32)
        self.loss_weight = 1 / self.trial.accumulate
        self.scale = LossScale(self.update_place()) if self.trial.precision == "fp16" else None
        self.forward: Callable[[Tensor, Tensor], Tensor] = objective
        self._first_step = True
        self.connect()
        self.set_up()
        self.optimizers = self.make_optimizers()
        if self.trial.compile == "graph":
            self.forward = self.compile()

    def connect(self) -> None:
        join_group(self.job, self.device)

    def maximum(self, value: float) -> float:
        """The largest `value` of any rank."""
        agreed = torch.tensor(value, dtype=torch.float64)
        dist.all_reduce(agreed, dist.ReduceOp.MAX)
        return agreed.item()

    def set_up(self) -> None:
        """Place the variables and hook the exchange into the backward pass."""

    def update_place(self) -> torch.device:
        return self.device.place

    def make_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.optimizer_for(self.parameters)]

    def optimizer_for(self, tensors: Sequence[Tensor]) -> torch.optim.Optimizer:
        capturable = self.trial.compile == "cuda_graph"
        spec = self.trial.model.optimizer
        return make_optimizer(spec, tensors, self.device.fuses_optimizers, capturable)

    def compile(self) -> Callable[[Tensor, Tensor], Tensor]:
        # One graph would yield all its gradients at the end, so it is cut where DDP would cut it.
        # Strategies that exchange nothing are cut too, or `explain` would blame the cuts on the
        # exchange.
        cutter = DDPOptimizer(int(max(self.trial.bucket_mb, 1) * MB), lookup_backend("inductor"))
        return torch.compile(self.forward, backend=cutter.compile_fn, dynamic=False)

    def train(self, batches: Sequence[Batch]) -> Tensor:
        """One update from `batches`, of which only the last exchanges. Returns its loss."""
        for parameter in self.parameters:
            parameter.grad = None
        for batch in batches[:-1]:
            with self.holding_gradients():
                self._backward(batch)
        loss = self._backward(batches[-1])
        self.update()
        return loss

    def holding_gradients(self) -> AbstractContextManager[Any]:
        """Inside, the backward pass accumulates and exchanges nothing."""
        return nullcontext()

    def update(self) -> None:
        (optimizer,) = self.optimizers
        if self.scale:
            # Every replica holds the same gradients, so they agree on an overflow unasked.
            gradients = [p.grad for p in self.parameters if p.grad is not None]
            self.scale.unscale(gradients, agree=lambda overflow: None)
            self.scale.step(optimizer)
        else:
            optimizer.step()

    def _backward(self, batch: Batch) -> Tensor:
        with self.device.autocast():
            loss = self.forward(*batch)
        weighted = loss if self.loss_weight == 1 else loss * self.loss_weight
        (weighted * self.scale.value if self.scale else weighted).backward()
        if self._first_step:
            self._first_step = False
            self.objective.require_gradients()
        return loss.detach()


class Independent(Strategy):
    """The control: every device trains alone."""
