"""From points to trials, once the workers' hardware is known."""

import functools
import json
import math
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from scaler.declaring import Tag, build
from scaler.errors import UsageError
from scaler.hardware.inventory import Inventory
from scaler.hardware.placement import place, threads_per_device
from scaler.plan import commands, support
from scaler.plan.grid import Plan, Point
from scaler.plan.overrides import flatten
from scaler.plan.schema import Config
from scaler.plan.sources import Sources
from scaler.plan.trial import Trial, distinct
from scaler.serial import Scalar
from scaler.settings import KEYS, Hardware, Settings
from scaler.worker.spec import Runtime

# A script's own keys are recorded only for a script, by `commands.known_settings`.
_RECORDED = [each for each in KEYS.values() if each.is_recorded and Tag.SCRIPT not in each.tags]


class Resolver:
    """Resolves a plan for `nodes` nodes like `inventory`."""

    def __init__(self, plan: Plan, inventory: Inventory, nodes: int = 1) -> None:
        self._plan, self._inventory, self._nodes = plan, inventory, nodes
        self._sources = Sources()

    @functools.cached_property
    def trials(self) -> list[Trial]:
        pairs = zip(self._plan.points, self._plan.configs, strict=True)
        return distinct(self.resolve(point, config) for point, config in pairs)

    def resolve(self, point: Point, config: Config | None = None) -> Trial:
        config = config or point.config()
        hardware = self._hardware(config)
        if hardware == "cpu":
            config = point.config("cpu")
        framework = config.framework
        values = {**config.values, **self._choices(config, hardware)}
        command = commands.command_of(config) if framework.runs_own_loop else None
        settings = build(Settings, values, command=command)
        nodes, shortage = self._span(settings)
        skip = shortage or support.obstacle(settings, self._inventory, nodes)
        return Trial(
            point=point,
            settings=settings,
            options=config.options,
            framework=framework,
            recorded=self._recorded(point, config, values, settings),
            hardware=self._describe(hardware, () if skip else self._chosen(settings, nodes)),
            nodes=nodes,
            skip=skip,
            axes=self._plan.axes,
            runtime=Runtime(
                settings.framework,
                settings.python,
                own_loop=framework.runs_own_loop,
                spawn=config.options.start_method == "spawn",
            ),
        )

    def _hardware(self, config: Config) -> Hardware:
        inventory, asked = self._inventory, config["hardware.name"]
        if asked != "cpu" and inventory.problem:
            raise UsageError(f"{inventory.problem} To measure the CPUs, set hardware=cpu.")
        if config["strategy.needs_gpus"] and not inventory.gpus:
            raise UsageError(
                f"strategy={config['strategy.name']} needs GPUs, and there are none. "
                "Use strategy=allreduce, which also runs on CPUs."
            )
        if asked == "cpu":
            return "cpu"
        if inventory.gpus:
            return "cuda"
        if asked == "cuda" or config["cluster.name"] == "ray" or config["devices"]:
            key = "devices" if config["devices"] else "hardware=cuda"
            raise UsageError(
                f"{key} needs an NVIDIA GPU, and {inventory.hostname} shows none. Check nvidia-smi "
                "and CUDA_VISIBLE_DEVICES, or set hardware=cpu."
            )
        return "cpu"

    def _choices(self, config: Config, hardware: Hardware) -> dict[str, Any]:
        """By key, the settings that are not simply what was given."""
        framework, factory = config["framework.name"], config["model.factory"]
        if isinstance(factory, dict):
            factory = factory.get(framework)
        has_tf32 = hardware == "cuda" and support.has_tf32(self._inventory)
        is_real = config["data.name"] == "imagefolder"
        return {
            "framework.python": interpreter(config["framework.python"]),
            "model.factory": factory or "",
            "model.input_shape": config["model.input_shape"] or (),
            "model.num_classes": config["model.num_classes"] or 0,
            "strategy.implementation": config["strategy.implementation"].get(framework, ""),
            "hardware.name": hardware,
            "devices": config["devices"] if hardware == "cuda" else None,
            "batch_size": _batch_size(config, hardware),
            "precision": config["precision"] or ("tf32" if has_tf32 else "fp32"),
            "compile": config["compile"] or config.framework.compile or "eager",
            "data.path": absolute(config["data.path"]) if is_real and config["data.path"] else None,
            "data.workers": config["data.workers"] if is_real else None,
            "steps": config["steps"] or config["min_steps"],
            "min_window_s": 0.0 if config["steps"] else config["min_window_s"],
        }

    def _span(self, settings: Settings) -> tuple[int, str | None]:
        """The fewest nodes that hold the trial in equal parts, or the reason why none do."""
        on_cpu = settings.hardware == "cpu"
        if on_cpu and self._plan.options.oversubscribe:
            return 1, None
        size = len(self._inventory.cores if on_cpu else self._inventory.gpus)
        for nodes in range(1, self._nodes + 1):
            if settings.gpus % nodes == 0 and settings.gpus // nodes <= size:
                return nodes, None
        there = f"{self._nodes} nodes of {size}" if self._nodes > 1 else str(size)
        if on_cpu:
            return 1, f"more devices than cores ({there}); oversubscribe=true shares them"
        return 1, f"the GPUs here ({there}) cannot hold that many in equal parts"

    def _recorded(
        self, point: Point, config: Config, values: Mapping[str, Any], settings: Settings
    ) -> dict[str, Scalar]:
        recorded = flatten({each.name: values[each.key] for each in _RECORDED})
        model = settings.model
        recorded["model.source"] = self._sources.of_functions(model.factory, model.loss)
        if not model.takes_images:
            recorded["layout"] = None
        if config["batch_size"] == "max":
            recorded["batch_size"] = "max"
        if settings.command:
            is_named = "model" in point.own or "model.name" in point.own
            recorded = commands.known_settings(settings, recorded, is_named)
            recorded["command.source"] = self._sources.of_scripts(settings.command.argv)
        if recorded["min_window_s"]:  # the count is then only a floor
            recorded["min_steps"] = recorded.pop("steps")
        return {name: _scalar(value) for name, value in recorded.items()}

    def _chosen(self, settings: Settings, nodes: int) -> Sequence[str]:
        """Its GPUs, where the choice could be refused or could change the row's device name."""
        is_mixed = len({gpu.name for gpu in self._inventory.gpus}) > 1
        if settings.hardware == "cpu" or not (settings.devices or is_mixed):
            return ()
        return place(self._inventory, "cuda", settings.gpus // nodes, settings.devices).devices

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


def _batch_size(config: Config, hardware: Hardware) -> int:
    """For `max`, the size at which the search starts."""
    if config["global_batch_size"]:
        return int(config["global_batch_size"] // config["gpus"])
    if isinstance(config["batch_size"], int):
        return config["batch_size"]
    if config["batch_size"] == "max" and hardware == "cpu" and config["model.cpu_batch_size"]:
        return int(config["model.cpu_batch_size"])
    return int(config["model.batch_size"])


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
