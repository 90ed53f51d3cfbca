"""`ps_gpu` and `replicated_gpu`: gradients meet on a device."""

from collections.abc import Sequence
from typing import Any

import torch.distributed as dist
from torch import Tensor

from scaler.worker.spec import assign_owners
from scaler.worker.torch.group import NO_TIMEOUT
from scaler.worker.torch.strategies.base import MB
from scaler.worker.torch.strategies.buckets import Bucket, Bucketed, Server, partition


class OnDevices(Bucketed):
    def set_up(self) -> None:
        super().set_up()
        self.transport = self.device.transport
        self.stream = self.device.stream()
        # On CPUs the stream is a thread. In one group, its collectives and the model's own would
        # come in a different order on each rank.
        is_threaded = self.trial.hardware == "cpu" and self.trial.own_functions
        self.group: Any = dist.new_group(timeout=NO_TIMEOUT) if is_threaded else None

    def wait(self) -> None:
        self.stream.join()


class DeviceReplicated(OnDevices):
    """The devices take turns to add up a bucket and copy it back; all of them update."""

    def exchange(self, bucket: Bucket) -> None:
        def average() -> None:
            dist.reduce(bucket.wire, bucket.root, group=self.group)
            dist.broadcast(bucket.wire, bucket.root, self.group)
            bucket.decompress()

        self.stream.enqueue(average)


class DeviceServer(OnDevices, Server):
    """Each tensor has one owner, which adds up its gradients, updates it and sends it out.

    A bucket's tensors lie in the order of their owners, so each owner has one piece of it.
    """

    def make_buckets(self) -> list[Bucket]:
        sizes = [parameter.numel() for parameter in self.parameters]
        owner = dict(zip(self.parameters, assign_owners(sizes, self.trial.gpus), strict=True))
        self._gradients: dict[Bucket, dict[int, Tensor]] = {}
        self._weights: dict[Bucket, dict[int, Tensor]] = {}
        for run in partition(self.parameters, self.trial.bucket_mb * MB):
            bucket = Bucket(sorted(run, key=owner.__getitem__), None, self.wire_type)
            held = [0] * self.trial.gpus
            for parameter in run:
                held[owner[parameter]] += parameter.numel()
            self._gradients[bucket] = _by_owner(bucket.wire, held)
            self._weights[bucket] = _by_owner(bucket.flat, held)
        return list(self._weights)

    def share_of(self, bucket: Bucket) -> Tensor | None:
        mine = self._weights[bucket].get(self.job.rank)
        if mine is None:
            return None
        bucket.pack_weights()
        master = mine.clone()
        master.grad = mine  # `flat` holds the gradients on their way in, and the weights going out
        return master

    def collect(self, bucket: Bucket) -> None:
        def reduce() -> None:
            with self.device.grouping_collectives():
                for owner, piece in self._gradients[bucket].items():
                    dist.reduce(piece, owner, group=self.group)
            if bucket in self.shares:
                bucket.decompress()

        self.stream.enqueue(reduce)

    def serve(self, bucket: Bucket) -> None:
        def update_and_send() -> None:
            if bucket in self.shares:
                self.step(bucket)
                self._weights[bucket][self.job.rank].copy_(self.shares[bucket])
            with self.device.grouping_collectives():
                for owner, piece in self._weights[bucket].items():
                    dist.broadcast(piece, owner, self.group)
            bucket.unpack_weights()

        self.stream.enqueue(update_and_send)


def _by_owner(buffer: Tensor, sizes: Sequence[int]) -> dict[int, Tensor]:
    return {owner: piece for owner, piece in enumerate(buffer.split(list(sizes))) if piece.numel()}
