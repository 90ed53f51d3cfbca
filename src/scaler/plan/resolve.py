"""From points to trials, once the workers' hardware is known."""

import dataclasses
import functools
import json
import math
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from scaler.errors import UsageError
from scaler.hardware.inventory import Inventory
from scaler.hardware.placement import place, threads_per_device
from scaler.plan import commands, support
from scaler.plan.grid import Plan, Point
from scaler.plan.overrides import flatten
from scaler.plan.schema import Config
from scaler.plan.sources import Sources
from scaler.serial import Scalar
from scaler.worker.spec import Hardware, Model, Optimizer, Strategy, Trial


@dataclass(frozen=True)
class Planned:
    """A trial, with all that is needed to run it and to describe it."""

    point: Point
    config: Config
    trial: Trial
    settings: Mapping[str, Scalar]
    hardware: Mapping[str, Scalar]
    nodes: int  # how many it spans
    skip: str | None
    axes: Sequence[str]

    @property
    def label(self) -> str:
        """Its name in messages: the usual keys, then whichever others the sweep varies."""
        settings = self.settings
        words = [str(settings[key]) for key in ("model", "strategy") if settings[key]]
        words.append(f"gpus={self.trial.gpus}")
        others = (key for key in self.axes if key not in ("model", "strategy", "gpus"))
        return " ".join(
            words + [f"{k}={settings[k]}" for k in others if settings.get(k) is not None]
        )

    @property
    def placeholders(self) -> dict[str, Scalar]:
        return commands.values(self.trial, self.settings) if self.trial.command else {}

    @property
    def gpus_per_node(self) -> int:
        return self.trial.gpus // self.nodes

    @property
    def wants_max_batch(self) -> bool:
        return self.config.batch_size == "max"

    @property
    def environment(self) -> str | None:
        """The worker environment whose package it cannot do without."""
        framework = self.config.framework
        if framework.runs_own_loop:
            return framework.environment
        xla = framework.xla_environment if self.trial.compile == "xla" else None
        return self.config.strategy.environment or xla

    @property
    def unit(self) -> str:
        return "images" if self.trial.model.takes_images else "examples"


class Resolver:
    """Resolves a plan for `nodes` nodes like `inventory`."""

    def __init__(self, plan: Plan, inventory: Inventory, nodes: int = 1) -> None:
        self._plan, self._inventory, self._nodes = plan, inventory, nodes
        self._sources = Sources()

    @functools.cached_property
    def trials(self) -> list[Planned]:
        pairs = zip(self._plan.points, self._plan.configs, strict=True)
        return distinct(self.resolve(point, config) for point, config in pairs)

    def controls(self, planned: Planned) -> list[Planned]:
        """What `explain=true` adds: each takes one more cost out of the trial's step."""
        if planned.skip or planned.trial.command:
            return []
        synthetic = planned.point.but(data="synthetic")
        defaults = planned.point.library.defaults
        # A compiled graph is cut at the buckets, so there their size is part of the computation.
        exchange = ["compression"] if planned.trial.is_cut else ["compression", "bucket_mb"]
        alone = synthetic.but(
            strategy="independent",
            batch_size=planned.trial.batch_size,
            **{key: defaults[key] for key in exchange},
        )
        return [self.resolve(point) for point in (synthetic, alone, alone.but(gpus=1))]

    def resolve(self, point: Point, config: Config | None = None) -> Planned:
        config = config or point.config()
        hardware = self._hardware(config)
        if hardware == "cpu":
            config = point.config("cpu")
        trial = self._trial(config, hardware)
        nodes, shortage = self._span(trial)
        skip = shortage or support.obstacle(trial, config, self._inventory, nodes)
        settings = self._settings(point, config, trial)
        described = self._describe(hardware, () if skip else self._chosen(config, trial, nodes))
        return Planned(point, config, trial, settings, described, nodes, skip, self._plan.axes)

    def _hardware(self, config: Config) -> Hardware:
        inventory = self._inventory
        if config.hardware.name == "cpu":
            if config.strategy.needs_gpus and not inventory.gpus:
                raise _needs_gpus(config)
            return "cpu"
        if inventory.problem:
            raise UsageError(f"{inventory.problem} To measure the CPUs, set hardware=cpu.")
        if inventory.gpus:
            return "cuda"
        if config.strategy.needs_gpus:
            raise _needs_gpus(config)
        if config.hardware.name == "cuda" or config.cluster.name == "ray" or config.devices:
            key = "devices" if config.devices else "hardware=cuda"
            raise UsageError(
                f"{key} needs an NVIDIA GPU, and {inventory.hostname} shows none. Check nvidia-smi "
                "and CUDA_VISIBLE_DEVICES, or set hardware=cpu."
            )
        return "cpu"

    def _span(self, trial: Trial) -> tuple[int, str | None]:
        """The fewest nodes that hold the trial in equal parts, or the reason why none do."""
        on_cpu = trial.hardware == "cpu"
        if on_cpu and self._plan.options.oversubscribe:
            return 1, None
        size = len(self._inventory.cores if on_cpu else self._inventory.gpus)
        for nodes in range(1, self._nodes + 1):
            if trial.gpus % nodes == 0 and trial.gpus // nodes <= size:
                return nodes, None
        there = f"{self._nodes} nodes of {size}" if self._nodes > 1 else str(size)
        if on_cpu:
            return 1, f"more devices than cores ({there}); oversubscribe=true shares them"
        return 1, f"the GPUs here ({there}) cannot hold that many in equal parts"

    def _trial(self, config: Config, hardware: Hardware) -> Trial:
        framework, model, strategy = config.framework, config.model, config.strategy
        factory = (
            model.factory.get(framework.name) if isinstance(model.factory, dict) else model.factory
        )
        batch_size = config.batch_size if isinstance(config.batch_size, int) else model.batch_size
        if config.global_batch_size:
            batch_size = config.global_batch_size // config.gpus
        elif config.batch_size == "max" and hardware == "cpu":
            batch_size = model.cpu_batch_size or batch_size  # where the search starts
        real = config.data.name == "imagefolder"
        tf32 = hardware == "cuda" and support.has_tf32(self._inventory)
        return Trial(
            framework=framework.name,
            model=Model(
                factory=factory or "",
                input_shape=tuple(model.input_shape or ()),
                num_classes=model.num_classes or 0,
                optimizer=Optimizer(**dict(model.optimizer)),
                **_pick(model, "name", "kwargs", "task", "loss", "l1", "l2", "cudnn"),
            ),
            strategy=Strategy(
                implementation=strategy.implementation.get(framework.name, ""),
                **_pick(strategy, "name", "ps_server", "variable_update"),
            ),
            hardware=hardware,
            batch_size=batch_size,
            precision=config.precision or ("tf32" if tf32 else "fp32"),
            compile=config.compile or framework.compile or "eager",
            data=config.data.name,
            data_path=absolute(config.data.path) if real and config.data.path else None,
            data_workers=config.data.workers if real else None,
            steps=config.steps or config.min_steps,
            min_window_s=0.0 if config.steps else config.min_window_s,
            command=commands.command_of(config) if framework.runs_own_loop else None,
            **_pick(config, "gpus", "global_batch_size", "layout", "steps_per_call", "accumulate"),
            **_pick(config, "bucket_mb", "compression", "warmup_steps", "seed"),
        )

    def _settings(self, point: Point, config: Config, trial: Trial) -> dict[str, Scalar]:
        """The trial as its record shows it: flat, and under its config keys."""
        model = flatten(dataclasses.asdict(trial.model), "model.")
        settings = {
            "framework": trial.framework,
            "framework.python": interpreter(config.framework.python),
            "model": model.pop("model.name"),
            "strategy": trial.strategy.name,
            **_pick(trial.strategy, "ps_server", "variable_update"),
            **_pick(trial, "hardware", "gpus", "batch_size", "global_batch_size", "precision"),
            **_pick(trial, "compile", "steps_per_call", "accumulate", "bucket_mb", "compression"),
            "layout": trial.layout if trial.model.takes_images else None,
            "data": trial.data,
            "data.path": trial.data_path,
            "data.workers": trial.data_workers,
            **_pick(trial, "warmup_steps", "steps", "min_window_s", "seed"),
            "devices": config.devices if trial.hardware == "cuda" else None,
            **model,
            "model.source": self._sources.of_functions(trial.model.factory, trial.model.loss),
        }
        if config.batch_size == "max":
            settings["batch_size"] = "max"
        if trial.command:
            settings = commands.known_settings(
                trial, settings, bool({"model", "model.name"} & point.own.keys())
            )
            settings["command.source"] = self._sources.of_scripts(trial.command.argv)
        if settings["min_window_s"]:  # the count is then only a floor
            settings["min_steps"] = settings.pop("steps")
        return {key: _scalar(value) for key, value in settings.items()}

    def _chosen(self, config: Config, trial: Trial, nodes: int) -> Sequence[str]:
        """Its GPUs, where the choice could be refused or could change the row's device name."""
        mixed = len({gpu.name for gpu in self._inventory.gpus}) > 1
        if trial.hardware == "cpu" or not (config.devices or mixed):
            return ()
        wanted = list(map(str, config.devices or ()))
        return place(self._inventory, "cuda", trial.gpus // nodes, wanted).devices

    def _describe(self, hardware: Hardware, chosen: Sequence[str]) -> dict[str, Scalar]:
        inventory = self._inventory
        gpus = inventory.gpus if hardware == "cuda" else ()
        names = {gpu.name for gpu in gpus if gpu.uuid in chosen or not chosen}
        return {
            "device": " + ".join(sorted(names)) or inventory.cpu,
            "cpu": inventory.cpu,
            "cores": len(inventory.cores),
            "threads": threads_per_device(inventory, hardware),
            "gpus_per_node": len(gpus) or None,
            "driver": inventory.driver if gpus else None,
        }


def distinct(trials: Iterable[Planned]) -> list[Planned]:
    """A profile, or a key that a framework does not have, can make two points one trial."""
    unique: dict[str, Planned] = {}
    for planned in trials:
        unique.setdefault(json.dumps(planned.settings, sort_keys=True), planned)
    return list(unique.values())


def absolute(path: str) -> str:
    """Without following links: a virtual environment's python is one."""
    return os.path.normpath(Path(path).expanduser().absolute())


def interpreter(python: str | None) -> str | None:
    if python is None:
        return None
    return absolute(python) if "/" in python else shutil.which(python) or python


def _scalar(value: Any) -> Scalar:
    if isinstance(value, list | tuple) or (isinstance(value, float) and not math.isfinite(value)):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return cast(Scalar, value)


def _pick(source: object, *names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _needs_gpus(config: Config) -> UsageError:
    return UsageError(
        f"strategy={config.strategy.name} needs GPUs, and there are none. "
        "Use strategy=allreduce, which also runs on CPUs."
    )
