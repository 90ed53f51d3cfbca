"""Programs with their own training loop: their arguments, and what is known about them."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from scaler.errors import UsageError, suggest
from scaler.plan.schema import Config
from scaler.results.logs import FORMATS
from scaler.serial import Scalar
from scaler.worker.spec import Command, Trial

FROM_NODE = ("python", "port")  # filled in where the command runs

# Settings that change what is trained. A row claims one only if the program was told of it.
TRAINING_KEYS = (
    *("strategy", "batch_size", "global_batch_size", "precision", "compile", "layout"),
    *("steps_per_call", "accumulate", "bucket_mb", "compression", "data"),
    *("warmup_steps", "steps", "min_window_s"),
)


def command_of(config: Config) -> Command:
    given = config.framework.command or config.command
    if given.argv is None or (given.pattern is None) == (given.format is None):
        raise UsageError(
            "framework=command needs command.argv, and either command.pattern or command.format. "
            "For example: 'command.argv=torchrun --nproc-per-node={gpus} train.py' "
            r"'command.pattern=([\d.]+) images/sec'"
        )
    try:
        argv = shlex.split(given.argv) if isinstance(given.argv, str) else given.argv
        groups = re.compile(given.pattern).groups if given.pattern else 1
    except (ValueError, re.error) as error:
        raise UsageError(f"cannot read command.argv or command.pattern: {error}.") from None
    if groups != 1:
        raise UsageError(
            f"command.pattern has {groups} groups. Put one pair of parentheses round the "
            "throughput, and write any other as (?:...)."
        )
    if given.format and given.format not in FORMATS:
        raise UsageError(f"no command.format {given.format!r}. {suggest(given.format, FORMATS)}")
    return Command(tuple(map(str, argv)), given.pattern, given.format, config.params)


def placeholders(command: Command) -> set[str]:
    """The keys that the arguments use. {lr} is short for {params.lr}."""
    return {f"params.{name}" if name in command.params else name for name in command.names}


def known_settings(trial: Trial, settings: dict[str, Any], named_model: bool) -> dict[str, Any]:
    """Of `settings`, those that the program is told of. The rest are unknown."""
    command = trial.command
    assert command is not None
    params = {f"params.{name}": value for name, value in command.params.items()}
    read = placeholders(command)
    if "global_batch_size" in read or "batch_size" in read:
        read |= {"batch_size", "global_batch_size"}
    if "strategy" in read:
        read |= {"ps_server", "variable_update"}
    if trial.framework != "command":
        read |= {"model", "batch_size", "precision", "data"}
    read |= {"framework", "framework.python", "hardware", "gpus", "devices"}

    known = {
        key: value if key in read else None
        for key, value in settings.items()
        if key in read or not key.startswith("model.")
    }
    scripts = [word for word in command.argv if word.endswith((".py", ".sh"))]
    if named_model or "model" in read:
        known["model"] = settings["model"]
    else:
        known["model"] = Path((scripts or command.argv)[0]).stem
    known |= params | {
        "command.argv": shlex.join(command.argv),
        "command.pattern": command.pattern or command.log_format,
    }
    valid = {*FROM_NODE, *values(trial, settings | known)}
    if unknown := sorted(command.names - valid):
        hint = suggest(unknown[0], {*valid, *(k for k, v in settings.items() if v is not None)})
        raise UsageError(f"command.argv has {{{unknown[0]}}}, which has no value. {hint}")
    return known


def values(trial: Trial, settings: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """What the placeholders stand for."""
    params = trial.command.params if trial.command else {}
    filled = {**settings, "steps": trial.steps, **params}
    filled["global_batch_size"] = trial.gpus * trial.batch_size
    return {name: value for name, value in filled.items() if value is not None}


def refuse_unread_keys(configs: Sequence[Config], own_keys: Collection[str]) -> None:
    read = set().union(*(placeholders(command_of(config)) for config in configs))
    if read & {"batch_size", "global_batch_size"}:
        read |= {"batch_size", "global_batch_size"}
    for key in own_keys:
        if key not in read and (key in TRAINING_KEYS or key.startswith("params.")):
            if configs[0].framework.name == "command":
                raise UsageError(f"{key} would have no effect. Put {{{key}}} in command.argv.")
            if key not in ("batch_size", "precision"):  # support.py skips what it cannot do
                raise UsageError(
                    f"framework={configs[0].framework.name} has no {key}. Leave it out."
                )
