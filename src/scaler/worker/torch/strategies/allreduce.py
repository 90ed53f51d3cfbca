"""`allreduce` and `nccl`: DistributedDataParallel, as a careful user would set it up."""

from contextlib import AbstractContextManager
from typing import Any

from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

from scaler.worker.torch.strategies.base import Strategy

COMPRESSORS = {"fp16": default_hooks.fp16_compress_hook, "bf16": default_hooks.bf16_compress_hook}


class AllReduce(Strategy):
    def set_up(self) -> None:
        self.transport = self.device.transport
        self.forward = self._ddp = DistributedDataParallel(
            self.objective,
            broadcast_buffers=False,  # batch-norm statistics stay on their device
            bucket_cap_mb=self.trial.bucket_mb,
            gradient_as_bucket_view=True,
        )
        # Every hundredth update would read CUDA events, which fails inside a graph capture.
        self._ddp._set_ddp_runtime_logging_sample_rate(2**30)
        if hook := COMPRESSORS.get(self.trial.compression):
            # DDP refuses PyTorch's bf16 hook, by its name, on anything but NCCL. Gloo has bf16.
            self._ddp.register_comm_hook(None, lambda group, bucket: hook(group, bucket))

    def holding_gradients(self) -> AbstractContextManager[Any]:
        return self._ddp.no_sync()
