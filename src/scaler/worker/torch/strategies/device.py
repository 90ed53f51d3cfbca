"""`ps_gpu` and `replicated_gpu`: gradients meet on a device."""

import torch.distributed as dist
from torch import Tensor

from scaler.worker.spec import assign_owners
from scaler.worker.torch.strategies.buckets import MB, Bucket, Bucketed, Server, partition


class OnDevices(Bucketed):
    def set_up(self) -> None:
        super().set_up()
        self.transport = self.device.transport
        self.stream = self.device.stream()

    def wait(self) -> None:
        self.stream.join()


class DeviceReplicated(OnDevices):
    """The devices take turns to add up a bucket and copy it back; all of them update."""

    def exchange(self, bucket: Bucket) -> None:
        def average() -> None:
            dist.reduce(bucket.wire, bucket.root)
            dist.broadcast(bucket.wire, bucket.root)
            bucket.decompress()

        self.stream.submit(average)


class DeviceServer(OnDevices, Server):
    """Each tensor has one owner, which adds up its gradients, updates it and sends it out."""

    def make_buckets(self) -> list[Bucket]:
        sizes = [parameter.numel() for parameter in self.parameters]
        owner = dict(zip(self.parameters, assign_owners(sizes, self.trial.gpus), strict=True))
        return [
            Bucket(owned, rank, self.wire_type)
            for run in partition(self.parameters, self.trial.bucket_mb * MB)
            for rank in range(self.trial.gpus)
            if (owned := [parameter for parameter in run if owner[parameter] == rank])
        ]

    def share_of(self, bucket: Bucket) -> Tensor | None:
        if bucket.root != self.job.rank:
            return None
        master = bucket.pack_weights().clone()
        master.grad = bucket.flat
        return master

    def collect(self, bucket: Bucket) -> None:
        def reduce() -> None:
            dist.reduce(bucket.wire, bucket.root)
            if bucket in self.shares:
                bucket.decompress()

        self.stream.submit(reduce)

    def serve(self, bucket: Bucket) -> None:
        def update_and_send() -> None:
            if bucket in self.shares:
                self.step(bucket)
                bucket.flat.copy_(self.shares[bucket])
            dist.broadcast(bucket.flat, bucket.root)
            bucket.unpack_weights()

        self.stream.submit(update_and_send)
