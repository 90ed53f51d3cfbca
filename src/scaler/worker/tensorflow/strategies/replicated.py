"""A replica on every device, with gradients added in one place and copied back, or not at all."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence

from scaler.worker.tensorflow.strategies.base import Gradients, Strategy, Updates, unexchanged


class Replicated(Strategy):
    @abstractmethod
    def meeting_places(self) -> Sequence[str]:
        """The devices that take turns at adding up a bucket."""

    def exchange(self, gradients: Gradients) -> Updates:
        turns = zip(self.buckets, itertools.cycle(self.meeting_places()))
        totals = [self.gather(bucket, gradients, place) for bucket, place in turns]
        return self.unpack([[total] * len(gradients) for total in totals])


class HostReplicated(Replicated):
    """`replicated_cpu`."""

    transport = "copy"

    def meeting_places(self) -> Sequence[str]:
        return [self.devices.host]


class DeviceReplicated(Replicated):
    """`replicated_gpu`."""

    def meeting_places(self) -> Sequence[str]:
        return self.devices.compute


class Independent(Strategy):
    """`independent`: each device trains alone."""

    spans_nodes = True
    transport = "none"

    def exchange(self, gradients: Gradients) -> Updates:
        return unexchanged(gradients)
