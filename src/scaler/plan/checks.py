"""Mistakes that involve more than one key."""

from collections.abc import Sequence

from scaler.errors import UsageError
from scaler.plan import commands
from scaler.plan.overrides import Axes
from scaler.plan.schema import Config

LOSSES_OF_LABELS = ("cross_entropy",)
TASKS_WITH_LABELS = ("classify", "language")


def check_grid(configs: Sequence[Config], own: Axes) -> None:
    """`own` is what the user set. A key of it that nothing reads would mislabel a row."""
    for config in configs:
        _check_point(config)

    def require(group: str, name: str, *prefixes: str) -> None:
        if all(config[f"{group}.name"] != name for config in configs):
            for key in own:
                if key.startswith(prefixes):
                    raise UsageError(f"{key} would have no effect. Add {group}={name}.")

    require("data", "imagefolder", "data.")
    require("cluster", "ray", "cluster.")
    require("framework", "command", "command", "params")
    own_loops = [config.framework.runs_own_loop for config in configs]
    if not any(own_loops):
        require("framework", "command", "framework.command")
    if all(own_loops):
        commands.refuse_unread_keys(configs, own)


def _check_point(config: Config) -> None:
    gpus, total, devices = config["gpus"], config["global_batch_size"], config["devices"]
    if total and total % gpus:
        raise UsageError(
            f"global_batch_size={total} does not divide among gpus={gpus}. "
            "Choose a multiple of every device count."
        )
    if devices and len(devices) < gpus:
        raise UsageError(
            f"gpus={gpus} needs more than the {len(devices)} in devices. List more, or lower gpus."
        )
    if config.framework.runs_own_loop:
        commands.command_of(config)
    else:
        _check_model(config)


def _check_model(config: Config) -> None:
    for key in ("model.factory", "model.input_shape", "model.num_classes"):
        if config[key] is None:
            raise UsageError(
                f"model={config['model.name']} needs {key}. For example: "
                "model.factory=my_module:build 'model.input_shape=[3,224,224]' "
                "model.num_classes=1000"
            )
    task, loss = config["model.task"], config["model.loss"]
    is_built_in = ":" not in loss
    if is_built_in and (task in TASKS_WITH_LABELS) != (loss in LOSSES_OF_LABELS):
        raise UsageError(
            f"model.loss={loss} does not fit model.task={task}. Use cross_entropy "
            "with classify or language, and mse or mae with regress, reconstruct or density."
        )
    if config["data.name"] == "imagefolder" and not config["data.path"]:
        raise UsageError("data=imagefolder needs data.path=FOLDER, holding CLASS/NAME.jpg.")
