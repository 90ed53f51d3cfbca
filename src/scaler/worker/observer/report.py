"""What each training process reports. `kinds/observed` makes one measurement of them all."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

FINGERPRINTED_BATCHES = 8
# If all of a job's start-up is under this share of an epoch, no epoch's start is timed.
NEGLIGIBLE_START = 0.002
# If fewer of its steps than this wait for no epoch's start, a window has their true share already.
MIN_ORDINARY_SHARE = 0.25


def starting_steps(starts: Iterable[int], waiting: int, steps: int) -> set[int]:
    """The steps that a trace leaves out, since their cost is spread over an epoch."""
    found = {start + later for start in starts for later in range(waiting)}
    return found if len(found) <= (1 - MIN_ORDINARY_SHARE) * steps else set()


@dataclass
class Count:
    """What the model trained on in one update."""

    batches: int = 0  # 0 if none could be seen
    examples: int = 0
    elements: int = 0  # of the model's main input
    positions: int = 0  # token ids, with their padding
    tokens: int = 0
    passes: int = 0  # backward
    fetched: int = 0  # the examples that a data loader gave
    fetches: int = 0
    waiting_ms: float = 0.0  # for those of training
    other_calls: int = 0  # of models, which led to no gradient: they may be evaluation


@dataclass
class Update:
    count: Count
    ms: float = 0.0  # since the update before
    saving_ms: float = 0.0
    is_steady: bool = True  # not warm-up, and not delayed by scaler
    has_compiled: bool = False
    is_skipped: bool = False  # by a loss scaler
    starts_epoch: bool = False


@dataclass
class Epochs:
    """What is known of the training loaders."""

    batches: int | None = None  # in one epoch of the shortest
    burst: int = 1  # how many batches arrive together
    probed_ms: float | None = None  # what a start cost, if one was timed after the window
    loaders: int = 1


@dataclass
class Description:
    """The model and the process's place in the job."""

    ran_on: str = ""  # the versions of Python and the framework
    rank: int = 0
    processes: int = 1  # in its process group
    gpus: tuple[str, ...] = ()  # their UUIDs, where the framework has those
    replicas: int = 1  # within this process
    sharers: int = 1  # the processes that train on one batch together, as under tensor parallelism
    is_sharded: bool = False
    is_later_stage: bool = False  # its inputs need gradients, as those in a pipeline do
    transport: str | None = None
    has_communicated: bool | None = None
    fingerprint: tuple[float, ...] = ()  # of weights that every replica holds whole
    parameters: int | None = None
    total_parameters: int | None = None
    takes_images: bool = False
    input_shape: str | None = None  # of one example, unless it varies
    batch_prints: tuple[float, ...] = ()  # equal for equal batches; none for synthetic ones
    is_batch_axis_unclear: bool = False
    loader_batch_size: int | None = None
    loader_workers: int = 0
    precision: str | None = None
    graphs: int | None = None
    peak_memory_bytes: int | None = None
    clock: str = "host"
    has_diverged: bool = False
    notes: tuple[str, ...] = ()


@dataclass
class Arithmetic:
    """The FLOPs of one forward and backward pass, and what they were for."""

    flops: float | None
    precision: str | None  # of most of them
    count: Count = field(default_factory=Count)


@dataclass
class Report:
    description: Description
    updates: tuple[Update, ...]
    arithmetic: Arithmetic | None = None
    has_exited: bool = False  # the script ended by itself
    epochs: Epochs = field(default_factory=Epochs)
    stocked_share: float = 0.0  # of the window's batches, from a queue that would not run dry
    is_extended: bool = False  # beyond `steps`, to use up batches that came all at once
