"""Strategies that behave as they would on faulty hardware."""

import os
import time

from scaler.worker.torch.strategies.allreduce import AllReduce
from scaler.worker.torch.strategies.base import Independent


class HangsWithPeerAccess(Independent):
    def connect(self):
        if "NCCL_P2P_DISABLE" not in os.environ:
            time.sleep(3600)
        super().connect()


class CorruptsGradients(AllReduce):
    def update(self):
        self.parameters[0].grad += 1
        super().update()
