"""`horovod`: a process and a replica for each device. Imported only in Horovod's environment."""

from collections.abc import Sequence

import horovod.tensorflow as hvd
import tensorflow as tf

from scaler.worker.rendezvous import join_horovod
from scaler.worker.spec import Job, Unsupported
from scaler.worker.tensorflow.collectives import Peers
from scaler.worker.tensorflow.devices import Devices, Tensor
from scaler.worker.tensorflow.strategies.base import Gradients, Strategy, Updates


class Ranks:
    """`Peers` through Horovod."""

    def __init__(self, job: Job, devices: Devices) -> None:
        join_horovod(job)
        hvd.init()
        self._host = devices.host
        # Built without NCCL, Horovod has no GPU kernel, and gradients must go through the host.
        has_nccl = job.trial.hardware == "cuda" and hvd.nccl_built()
        self.transport = "nccl" if has_nccl else "gloo"
        self._reducer = devices.compute[0] if has_nccl else devices.host

    def all_reduce(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        with tf.device(self._reducer):
            return [hvd.allreduce(tensor, op=hvd.Sum) for tensor in tensors]

    def maximum(self, value: float) -> float:
        with tf.device(self._host):
            return float(tf.reduce_max(hvd.allgather(tf.constant([float(value)]))))

    def broadcast(self, tensor: Tensor) -> Tensor:
        with tf.device(self._host):
            return hvd.broadcast(tf.constant(tensor), root_rank=0)


class Horovod(Strategy):
    process_per_device = True
    spans_nodes = True

    def meet_peers(self) -> Peers:
        if self.job.trial.compression == "bf16":
            raise Unsupported("Horovod compresses to fp16 only")
        return Ranks(self.job, self.devices)

    @property
    def transport(self) -> str:
        # Horovod's own DistributedGradientTape also leaves a lone rank's gradients where they are.
        return self.peers.transport if self.job.trial.gpus > 1 else "none"

    def exchange(self, gradients: Gradients) -> Updates:
        """Tensor by tensor, as DistributedGradientTape does: Horovod makes its own buckets."""
        (own,), (device,) = gradients, self.devices.compute
        wire_type = self.buckets[0].wire_type
        with tf.device(device):
            totals = self._all_reduce([tf.cast(gradient, wire_type) for gradient in own])
            return [{index: tf.cast(total, tf.float32) for index, total in enumerate(totals)}]

    @tf.function(autograph=False)  # eagerly, each tensor would wait out a cycle of its own
    def _all_reduce(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [self.peers.all_reduce([tensor])[0] for tensor in tensors]
