"""Mistakes that involve more than one key."""

from collections.abc import Collection, Sequence

from scaler.errors import UsageError
from scaler.plan import commands
from scaler.plan.schema import Config


def check_grid(configs: Sequence[Config], own_keys: Collection[str]) -> None:
    """`own_keys` are those that the user set. One that nothing reads would mislabel a row."""
    for config in configs:
        _check_point(config)

    def refuse_unread(prefix: str, read: bool, fix: str) -> None:
        if not read and (key := next((k for k in own_keys if k.startswith(prefix)), None)):
            raise UsageError(f"{key} would have no effect. Add {fix}.")

    refuse_unread("data.", any(c.data.name == "imagefolder" for c in configs), "data=imagefolder")
    refuse_unread("cluster.", configs[0].cluster.name == "ray", "cluster=ray")
    for prefix in ("command", "params"):
        scripted = any(config.framework.name == "command" for config in configs)
        refuse_unread(prefix, scripted, "framework=command")
    if all(config.framework.runs_own_loop for config in configs):
        commands.refuse_unread_keys(configs, own_keys)


def _check_point(config: Config) -> None:
    if config.global_batch_size and config.global_batch_size % config.gpus:
        raise UsageError(
            f"global_batch_size={config.global_batch_size} does not divide among "
            f"gpus={config.gpus}. Choose a multiple of every device count."
        )
    if config.devices and len(config.devices) < config.gpus:
        raise UsageError(
            f"gpus={config.gpus} needs more than the {len(config.devices)} in devices. "
            "List more, or lower gpus."
        )
    if config.framework.runs_own_loop:
        commands.command_of(config)
        return

    model = config.model
    for key in ("factory", "input_shape", "num_classes"):
        if getattr(model, key) is None:
            raise UsageError(
                f"model={model.name} needs model.{key}. For example: model.factory=my_module:build "
                "'model.input_shape=[3,224,224]' model.num_classes=1000"
            )
    if (model.task in ("classify", "language")) == (model.loss in ("mse", "mae")) and (
        ":" not in model.loss
    ):
        raise UsageError(
            f"model.loss={model.loss} does not fit model.task={model.task}. Use cross_entropy "
            "with classify or language, and mse or mae with regress, reconstruct or density."
        )
    if config.data.name == "imagefolder" and not config.data.path:
        raise UsageError("data=imagefolder needs data.path=FOLDER, holding CLASS/NAME.jpg.")
