"""Makes a step on fake CPU tensors allocate what it would on a GPU. It cannot be undone."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

from scaler.worker.spec import Job, assign_owners
from scaler.worker.torch.device import HALF_TYPES, Device, Stream, Wait
from scaler.worker.torch.strategies.base import MB, Strategy
from scaler.worker.torch.strategies.buckets import Bucket, Bucketed, Server
from scaler.worker.torch.strategies.device import DeviceServer

# CUDA's autocast runs these in fp32, and the CPU's leaves them in the type of their input.
IN_FP32 = ("layer_norm", "group_norm", "softmax", "log_softmax")


def imitate_cuda() -> None:
    functional.scaled_dot_product_attention = _fused(functional.scaled_dot_product_attention)
    functional.dropout = _dropout
    for name in IN_FP32:
        setattr(functional, name, _in_fp32(getattr(functional, name)))


def imitate_real_run(strategy: Strategy) -> None:
    """The part of that which has to wait until the model and its optimizer are made."""
    # Given fake tensors, transformers cannot see that no sequences are packed together. It would
    # then build a mask and copy the keys, which a real step does not.
    masks: Any = sys.modules.get("transformers.masking_utils")
    if masks:
        masks.find_packed_sequence_indices = lambda *_: None
    for group in (group for optimizer in strategy.optimizers for group in optimizer.param_groups):
        if group.get("foreach", False) is None and not group.get("fused"):
            group["foreach"] = True  # this is the default on GPUs, and it needs more memory


def _fused(attention: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A GPU's fused kernels keep no mask for dropout. With dropout, the CPU's would not be used."""

    def call(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Any = None,
        dropout_p: float = 0,
        *args: Any,
        **kwargs: Any,
    ) -> Tensor:
        return attention(query, key, value, attn_mask, 0.0, *args, **kwargs)

    return call


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """A GPU keeps a mask of one byte for each element, and the CPU one of the input's type."""
    return torch.native_dropout(input, p, True)[0] if training and p else input


def _in_fp32(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            args = tuple(arg.float() if isinstance(arg, Tensor) else arg for arg in args)
        return function(*args, **kwargs)

    return call


class _Inline(Stream):
    def submit(self, work: Callable[[], object], after_compute: bool = True) -> Wait:
        work()
        return lambda: None

    def join(self) -> None:
        pass


class Imagined(Device):
    """Fake tensors belong to one thread, so its streams run their work at once."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stand_in = STAND_INS.get(job.trial.strategy.implementation.rpartition(".")[2])
        self.implementation = f"{__name__}:{stand_in.__name__}" if stand_in else None

    def stream(self) -> Stream:
        return _Inline()


class Buckets(Bucketed):
    """DDP and Horovod read real values as they start. On the device, they keep such buckets."""

    def obstacles(self) -> Iterator[str]:
        return Strategy.obstacles(self)

    def make_buckets(self) -> list[Bucket]:
        """DDP's rule: last layers first, and a bucket is closed by the tensor that fills it."""
        runs: list[list[nn.Parameter]] = []
        room = 0.0
        for parameter in reversed(self.parameters):
            if room <= 0 or parameter.dtype != runs[-1][0].dtype:
                room = self.trial.bucket_mb * MB if runs else MB
                runs.append([])
            runs[-1].append(parameter)
            room -= parameter.nbytes
        return [
            Bucket(run, None, HALF_TYPES.get(self.trial.compression, run[0].dtype)) for run in runs
        ]

    def exchange(self, bucket: Bucket) -> None:
        dist.all_reduce(bucket.wire)

    def wait(self) -> None:
        pass


class ToHost(Bucketed):
    """Host memory that ranks share cannot be faked, and is no part of a device's peak."""

    copied_bytes = 0

    def exchange(self, bucket: Bucket) -> None:
        self.copied_bytes += bucket.wire.nbytes

    def wait(self) -> None:
        pass


class ToHostServer(ToHost, Server):
    def share_of(self, bucket: Bucket) -> None:
        return None

    def apply(self) -> None:
        pass


class BusiestOwner(DeviceServer):
    """The peak that counts is that of the rank which owns the most."""

    def set_up(self) -> None:
        sizes = [parameter.numel() for parameter in self.parameters]
        held = [0] * self.trial.gpus
        for size, owner in zip(sizes, assign_owners(sizes, self.trial.gpus), strict=True):
            held[owner] += size
        self.job = dataclasses.replace(self.job, local_rank=held.index(max(held)))
        super().set_up()


STAND_INS: dict[str, type[Strategy]] = {
    "allreduce:AllReduce": Buckets,
    "horovod:Horovod": Buckets,
    "host:HostReplicated": ToHost,
    "host:HostServer": ToHostServer,
    "device:DeviceServer": BusiestOwner,
}
