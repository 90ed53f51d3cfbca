"""The names, types and ranges of every config key. Defaults live in conf/."""

import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from scaler.errors import UsageError, suggest
from scaler.serial import Scalar
from scaler.worker import spec

ImportPath = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False
    )


class OptimizerConfig(Section):
    name: spec.OptimizerName = spec.Optimizer.name
    lr: PositiveFloat = spec.Optimizer.lr
    momentum: Fraction = spec.Optimizer.momentum
    weight_decay: NonNegativeFloat = spec.Optimizer.weight_decay
    rho: Fraction = spec.Optimizer.rho
    eps: PositiveFloat = spec.Optimizer.eps


class ModelConfig(Section):
    name: str
    factory: ImportPath | dict[str, ImportPath] | None = None
    kwargs: dict[str, Any] = Field(default_factory=dict)
    input_shape: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    num_classes: PositiveInt | None = None
    task: spec.Task = spec.Model.task
    loss: Literal["cross_entropy", "mse", "mae"] | ImportPath = "cross_entropy"
    optimizer: OptimizerConfig = OptimizerConfig()
    l1: NonNegativeFloat = 0.0
    l2: NonNegativeFloat = 0.0
    cudnn: bool = True
    batch_size: PositiveInt = 32
    cpu_batch_size: PositiveInt | None = None


class StrategyConfig(Section):
    name: str
    ps_server: Literal["cpu", "gpu"]
    variable_update: str
    implementation: dict[str, ImportPath]
    needs_gpus: bool = False
    waits_on_host: bool = False
    process_per_device: bool = False
    environment: str | None = None


class CommandConfig(Section):
    argv: Annotated[list[str | int | float], Field(min_length=1)] | str | None = None
    pattern: str | None = None
    format: str | None = None


class FrameworkConfig(Section):
    name: str
    python: str | None = None
    compile: spec.Compile | None = None  # None for a program with its own training loop
    command: CommandConfig | None = None
    process_per_device: bool = False
    environment: str | None = None
    gpu_environment: str | None = None
    xla_environment: str | None = None
    install: str = ""

    @property
    def runs_own_loop(self) -> bool:
        return self.compile is None


class HardwareConfig(Section):
    name: Literal["auto", "cuda", "cpu"]
    profile: dict[str, Any] = Field(default_factory=dict)


class DataConfig(Section):
    name: Literal["synthetic", "imagefolder"]
    path: str | None = None
    workers: PositiveInt | None = None


class ClusterConfig(Section):
    name: Literal["local", "ray", "none"]
    address: str | None = None
    wait_s: NonNegativeFloat = 0.0
    min_gpus: PositiveInt | None = None
    retries: NonNegativeInt = 2
    include: list[str] = Field(default_factory=list)
    interface: str | None = None


class SweepConfig(Section):
    """The keys that hold for a whole sweep."""

    cluster: ClusterConfig
    out: str | None
    mirror: str | None
    dry_run: bool
    price: PositiveFloat | None
    fail_fast: bool
    explain: bool
    profile: bool
    preflight: bool
    start_method: Literal["fork", "spawn"]
    oversubscribe: bool
    timeout_s: PositiveFloat
    target_ci: Annotated[float, Field(gt=0, lt=1)]
    max_samples: Annotated[int, Field(ge=2)]
    max_batch_size: PositiveInt


class Config(SweepConfig):
    """One point of the grid."""

    framework: FrameworkConfig
    model: ModelConfig
    strategy: StrategyConfig
    hardware: HardwareConfig
    data: DataConfig
    command: CommandConfig
    params: dict[str, Scalar]
    gpus: Annotated[int, Field(gt=0, le=4096)]
    batch_size: PositiveInt | Literal["max"] | None
    global_batch_size: PositiveInt | None
    precision: spec.Precision | None
    compile: spec.Compile | None
    steps_per_call: PositiveInt
    layout: spec.Layout
    bucket_mb: PositiveFloat
    accumulate: PositiveInt
    compression: spec.Compression
    devices: Annotated[list[NonNegativeInt | str], Field(min_length=1)] | None
    seed: Annotated[int, Field(ge=0, lt=2**31)]
    samples: PositiveInt | Literal["auto"]
    warmup_steps: NonNegativeInt
    steps: PositiveInt | None
    min_steps: PositiveInt
    min_window_s: NonNegativeFloat


def validate(tree: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(tree)
    except pydantic.ValidationError as failure:
        raise UsageError(_explain(failure.errors())) from None


def check_key(key: str) -> None:
    section: type[Section] | None = Config
    parts = key.split(".")
    for depth, part in enumerate(parts):
        if section is None:
            return  # inside a free-form mapping, such as model.kwargs
        if part not in section.model_fields:
            prefix = "".join(f"{parent}." for parent in parts[:depth])
            names = [prefix + name for name in section.model_fields]
            raise UsageError(f"there is no key {key!r}. {suggest(prefix + part, names)}")
        section = _section(section.model_fields[part].annotation)


def _section(annotation: Any) -> type[Section] | None:
    options = (annotation, *typing.get_args(annotation))
    return next((o for o in options if isinstance(o, type) and issubclass(o, Section)), None)


def _explain(errors: list[Any]) -> str:
    """Pydantic lists a failure for each arm of a union. Make one sentence of the first key's."""
    key, annotation = _key(errors[0]["loc"])
    value = errors[0]["input"]
    if errors[0]["type"] == "extra_forbidden":
        check_key(".".join(map(str, errors[0]["loc"])))
    if errors[0]["type"] == "missing":
        return f"{key} is missing from its config file."
    if isinstance(value, str) and all(error["type"] == "literal_error" for error in errors[:1]):
        return f"{key}={value} is not valid. {suggest(value, _literals(annotation))}"
    wanted = dict.fromkeys(
        "be module:function"
        if error["type"] == "string_pattern_mismatch"
        else error["msg"].partition(" should ")[2] or error["msg"]
        for error in errors
        if _key(error["loc"])[0] == key and error["type"] != "dict_type"
    )
    return f"{key}={value} is not valid: it should {', or '.join(wanted) or 'be a mapping'}."


def _key(location: tuple[Any, ...]) -> tuple[str, Any]:
    section: type[Section] | None = Config
    parts, annotation = [], None
    for part in location:
        if section is None or part not in section.model_fields:
            break
        parts.append(part)
        annotation = section.model_fields[part].annotation
        section = _section(annotation)
    return ".".join(parts), annotation


def _literals(annotation: Any) -> list[str]:
    if typing.get_origin(annotation) is Literal:
        return list(typing.get_args(annotation))
    return [name for arm in typing.get_args(annotation) for name in _literals(arm)]
