"""Programs with their own training loop: their arguments, and what is known about them."""

import functools
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scaler.declaring import Tag
from scaler.errors import UsageError, suggest
from scaler.importers.logs import FORMATS
from scaler.plan.overrides import Axes
from scaler.plan.schema import Config
from scaler.serial import Scalar
from scaler.settings import Command, Settings, declaration_of, tagged

FROM_NODE = ("python", "port")  # filled in where the command runs
BATCHES = {"batch_size", "global_batch_size"}
# A program that scaler ships is run only where these are its own; `support.py` skips the rest.
FIXED_BY_PROGRAM = {"model", "batch_size", "precision"}


def command_of(config: Config) -> Command:
    framework = config.framework
    prefix = "framework." if framework.argv or framework.pattern or framework.log_format else ""
    words, pattern, log_format = (
        config[f"{prefix}command.{part}"] for part in ("argv", "pattern", "format")
    )
    if words is None or (pattern is None) == (log_format is None):
        raise UsageError(
            "framework=command needs command.argv, and either command.pattern or command.format. "
            "For example: 'command.argv=torchrun --nproc-per-node={gpus} train.py' "
            r"'command.pattern=([\d.]+) images/sec'"
        )
    try:
        argv = _split(words) if isinstance(words, str) else words
        groups = re.compile(pattern).groups if pattern else 1
    except (ValueError, re.error) as error:
        raise UsageError(f"cannot read command.argv or command.pattern: {error}.") from None
    if not argv or not argv[0]:
        raise UsageError("command.argv is empty. Give the program and its arguments.")
    if taken := [name for name in config["params"] if name in (*FROM_NODE, "gpus")]:
        raise UsageError(
            f"params.{taken[0]} would hide scaler's own {{{taken[0]}}}. Give it another name."
        )
    if groups != 1:
        raise UsageError(
            f"command.pattern has {groups} groups. Put one pair of parentheses round the "
            "throughput, and write any other as (?:...)."
        )
    if log_format and log_format not in FORMATS:
        raise UsageError(f"no command.format {log_format!r}. {suggest(log_format, FORMATS)}")
    return Command(tuple(map(str, argv)), pattern, log_format, config["params"])


@functools.cache
def _split(words: str) -> list[str]:
    return shlex.split(words)


def _told_of(command: Command, framework: str) -> set[str]:
    """The names of the settings that reach the program, or that hold without its knowing."""
    # {lr} is short for {params.lr}.
    told = {f"params.{name}" if name in command.params else name for name in command.names}
    if told & BATCHES:
        told |= BATCHES
    if "accumulate" in told:
        told.add("effective_batch_size")
    if "strategy" in told:
        told.update(tagged(Tag.STRATEGY))
    if framework != "command":
        told |= FIXED_BY_PROGRAM
    return told.union(tagged(Tag.PLACEMENT), ["model.unit"])


def known_settings(settings: Settings, recorded: dict[str, Any], is_named: bool) -> dict[str, Any]:
    """A row claims only the settings that its program was told of. The rest are unknown.

    `is_named` says whether the user gave the model a name; if not, it has the script's.
    """
    command = settings.command
    assert command is not None
    told = _told_of(command, settings.framework)
    if settings.framework != "command":
        told.add("data")  # those programs make up their own
    known = {
        name: value if name in told or name.startswith("env.") else None
        for name, value in recorded.items()
        if name in told or not name.startswith("model.")
    }
    if is_named or "model" in told:
        known["model"] = recorded["model"]
    else:
        scripts = [word for word in command.argv if word.endswith((".py", ".sh"))]
        known["model"] = Path((scripts or command.argv)[0]).stem
    known |= {f"params.{name}": value for name, value in command.params.items()}
    known["command.argv"] = shlex.join(command.argv)
    known["command.pattern"] = command.pattern or command.log_format

    valid = {*FROM_NODE, *values(settings, recorded | known)}
    if unknown := sorted(command.names - valid):
        stated = (name for name, value in recorded.items() if value is not None)
        hint = suggest(unknown[0], {*valid, *stated})
        raise UsageError(f"command.argv has {{{unknown[0]}}}, which has no value. {hint}")
    return known


def values(settings: Settings, recorded: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """What the placeholders stand for."""
    params = settings.command.params if settings.command else {}
    filled = {**recorded, "steps": settings.steps, **params}
    filled["global_batch_size"] = settings.gpus * settings.batch_size
    return {name: value for name, value in filled.items() if value is not None}


def refuse_unread_keys(configs: Sequence[Config], own: Axes) -> None:
    """Where every point runs a program, a key that none is told of would only label the rows."""
    told: set[str] = set()
    for config in configs:
        told |= _told_of(command_of(config), config["framework.name"])
    for key, given in own.items():
        if _has_effect(key, told) or (len(given) == 1 and _is_harmless(key)):
            continue
        if (framework := configs[0]["framework.name"]) == "command":
            raise UsageError(f"{key} would have no effect. Put {{{key}}} in command.argv.")
        raise UsageError(f"framework={framework} has no {key}. Leave it out.")


def _has_effect(key: str, told: set[str]) -> bool:
    declared = declaration_of(key)
    if key in told or any(name.startswith(f"{key}.") for name in told):
        return True
    if declared is None:  # a whole section, given as a mapping
        return True
    if key.startswith("params."):
        return False
    acts_as = declared.feeds or declared.name
    is_general = declared.tags.intersection((Tag.NOT_IN_TRIAL, Tag.SCRIPT))
    return bool(is_general) or acts_as in told or acts_as in tagged(Tag.SCRIPT)


def _is_harmless(key: str) -> bool:
    """Whether one value for it can be let pass: no row will claim it, or it is only a name."""
    declared = declaration_of(key)
    is_of_a_file = "." in key and not key.startswith("params.")
    return key == "model" or is_of_a_file or bool(declared and Tag.HARMLESS in declared.tags)
