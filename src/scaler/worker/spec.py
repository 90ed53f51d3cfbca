"""What a worker is asked to do."""

import importlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from scaler.serial import Scalar

Hardware = Literal["cuda", "cpu"]
Precision = Literal["fp32", "tf32", "fp16", "bf16"]
Compile = Literal["eager", "graph", "xla", "cuda_graph"]
Layout = Literal["nhwc", "nchw"]
Compression = Literal["none", "fp16", "bf16"]
OptimizerName = Literal["sgd", "adam", "adamw", "adadelta"]

# What a synthetic batch holds. With B the batch, S `input_shape` and C `num_classes`:
#   classify     normal inputs [B, *S], labels [B] below C
#   language     tokens [B, *S] below C, labels likewise; the model returns [B, *S, C]
#   regress      normal inputs [B, *S], normal targets [B, C]
#   reconstruct  normal inputs [B, *S], which are also the targets
#   density      inputs [B, *S] uniform on [-5, 5], their standard normal density as targets
Task = Literal["classify", "language", "regress", "reconstruct", "density"]

PLACEHOLDER = re.compile(r"\{(\{[\w.]+\})\}|\{([A-Za-z_][\w.]*)\}")  # {name}; {{name}} is literal


class Unsupported(Exception):
    """This framework or device cannot run the trial as asked. It becomes a `skipped` row."""


@dataclass(frozen=True)
class Optimizer:
    """Every field has PyTorch's meaning, in both frameworks."""

    name: OptimizerName = "sgd"
    lr: float = 0.001
    momentum: float = 0.9  # sgd
    weight_decay: float = 0.0
    rho: float = 0.9  # adadelta
    eps: float = 1e-8  # adam, adamw, adadelta


@dataclass(frozen=True)
class Model:
    name: str
    factory: str  # "module:function", for the trial's framework
    input_shape: tuple[int, ...]  # of one example; images are [C, H, W] whatever the layout
    num_classes: int
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    task: Task = "classify"
    loss: str = "cross_entropy"  # on logits; or mse, mae, or "module:function"(outputs, targets)
    optimizer: Optimizer = Optimizer()
    l1: float = 0.0  # the loss gains l1 * sum(|w|) + l2 * sum(w²), over every trainable tensor
    l2: float = 0.0
    cudnn: bool = True  # False makes LSTMs use the generic kernel on GPUs

    @property
    def takes_images(self) -> bool:
        return len(self.input_shape) == 3

    def check_logits(self, width: int | None) -> None:
        """On a GPU, a label beyond the logits is a bare device-side assert, or a NaN loss."""
        if self.loss == "cross_entropy" and width is not None and width < self.num_classes:
            raise ValueError(
                f"the model's last dimension has {width} outputs, and the labels have "
                f"{self.num_classes} classes. Set model.num_classes={width}."
            )


@dataclass(frozen=True)
class Strategy:
    name: str
    ps_server: str
    variable_update: str
    implementation: str  # "module:Class", for the trial's framework

    @property
    def keeps_replicas_equal(self) -> bool:
        return self.variable_update != "independent"


@dataclass(frozen=True)
class Command:
    """A program that runs its own training loop and prints its throughput."""

    argv: tuple[str, ...]  # with {placeholders}
    pattern: str | None = None  # a regular expression whose group is the whole job's throughput
    log_format: str | None = None  # or a format that scaler imports
    params: Mapping[str, Scalar] = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        return {name for word in self.argv for _, name in PLACEHOLDER.findall(word) if name}

    def fill(self, values: Mapping[str, Scalar]) -> tuple[str, ...]:
        """A value never splits a word, and no shell ever reads one."""
        return tuple(PLACEHOLDER.sub(lambda m: m[1] or str(values[m[2]]), w) for w in self.argv)


@dataclass(frozen=True)
class Trial:
    """One point of the grid, resolved for one kind of hardware."""

    framework: str
    model: Model
    strategy: Strategy
    hardware: Hardware
    gpus: int
    batch_size: int  # per device
    global_batch_size: int | None = None  # set under strong scaling only
    precision: Precision = "fp32"
    compile: Compile = "eager"
    layout: Layout = "nhwc"
    steps_per_call: int = 1  # updates per call into the framework
    accumulate: int = 1  # steps whose gradients are averaged into one exchange and update
    bucket_mb: float = 25.0
    compression: Compression = "none"  # the type in which gradients travel
    data: Literal["synthetic", "imagefolder"] = "synthetic"
    data_path: str | None = None
    data_workers: int | None = None  # decoders per device; None for the rank's thread count
    warmup_steps: int = 10
    steps: int = 100
    min_window_s: float = 0.0  # `steps` grows to fill this
    seed: int = 0
    command: Command | None = None

    @property
    def steps_in_call(self) -> int:
        """A step is one batch on every device, so accumulation makes a call longer."""
        return self.steps_per_call * self.accumulate

    @property
    def is_cut(self) -> bool:
        return cuts_at_buckets(self.framework, self.compile)


@dataclass(frozen=True)
class Job:
    """One process's part in a sample.

    PyTorch and Horovod have a process per device; TensorFlow has one per node, which drives all
    of `devices_per_node`. On GPUs the process sees the node's whole set, in rank order.
    """

    trial: Trial
    hosts: tuple[str, ...]  # the address of each node
    ports: tuple[int, ...]  # a free port on each node
    interface: str  # the network interface that has this node's address
    node: int  # index into `hosts`
    local_rank: int  # the first of this node's devices that this process drives
    threads: int  # per device
    artifacts: str  # files written to this folder go back to the results folder
    cache: str  # a folder shared by all samples on this node, for compilers
    count_flops: bool = False
    time_allreduce: bool = False
    strategies: tuple[Strategy, ...] = ()  # to verify one after another, in place of the trial's

    @property
    def devices_per_node(self) -> int:
        return self.trial.gpus // len(self.hosts)

    @property
    def rank(self) -> int:
        return self.node * self.devices_per_node + self.local_rank


def cuts_at_buckets(framework: Scalar, compile: Scalar) -> bool:
    """Whether the step is compiled in pieces, one for each bucket."""
    return (framework, compile) == ("torch", "graph")


def locate(path: str) -> Any:
    """Import "module:name"."""
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(module), name)


def assign_owners(sizes: Sequence[int], devices: int) -> list[int]:
    """`ps_gpu`'s rule: each whole tensor, in order, to the device with the fewest elements."""
    held = [0] * devices
    owners = []
    for size in sizes:
        owners.append(owner := held.index(min(held)))
        held[owner] += size
    return owners
