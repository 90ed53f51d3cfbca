"""Whether a trial fits a device, going by its estimated peak."""

from dataclasses import dataclass

from scaler.plan.trial import Trial
from scaler.worker.estimate import Estimate

# The allocator reserves more than it allocates, and the context and NCCL come on top. In published
# LoRA runs (fms-acceleration), nvidia-smi showed 1.16 to 1.29 times the allocated peak.
COMFORTABLE = 0.75


@dataclass(frozen=True)
class Target:
    name: str
    memory_bytes: int
    has_tf32: bool = True

    @property
    def room(self) -> int:
        """The largest peak that is `yes`."""
        return int(COMFORTABLE * self.memory_bytes)


@dataclass(frozen=True)
class Fit:
    trial: Trial
    estimate: Estimate
    target: Target

    @property
    def verdict(self) -> str:
        peak = self.estimate.peak_bytes
        if peak is None:
            return "skipped" if self.estimate.is_unsupported else "unknown"
        if peak <= self.target.room:
            return "yes"
        return "tight" if peak <= self.target.memory_bytes else "no"
