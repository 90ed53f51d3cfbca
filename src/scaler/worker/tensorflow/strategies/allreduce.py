"""`allreduce`: a replica on every device, and one all-reduce for each bucket."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from scaler.worker.tensorflow.devices import Tensor
from scaler.worker.tensorflow.strategies.base import Gradients, Strategy, Updates


class AllReduce(Strategy):
    spans_nodes = True

    @property
    def transport(self) -> str:
        return self.peers.transport if self.job.trial.gpus > 1 else "none"

    def exchange(self, gradients: Gradients) -> Updates:
        flats = [self.pack(bucket, gradients) for bucket in self.buckets]
        return self.unpack(self._all_reduce(flats))

    @functools.cached_property
    def _all_reduce(self) -> Callable[[Sequence[Sequence[Tensor]]], list[list[Tensor]]]:
        def all_reduce(buckets: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
            return [self.peers.all_reduce(flats) for flats in buckets]

        # Run eagerly, the first device would wait for a second that Python has yet to start.
        is_eager = self.job.trial.compile == "eager"
        return tf.function(all_reduce, autograph=False) if is_eager else all_reduce
