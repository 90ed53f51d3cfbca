"""Finds out what each node has installed, and gives each trial its identity there."""

import dataclasses
import hashlib
import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import scaler
from scaler.cluster.agent import Answer, Question
from scaler.cluster.assignment import Runtime
from scaler.cluster.nodes import Node
from scaler.errors import UsageError
from scaler.hardware.placement import place
from scaler.plan.resolve import Planned, interpreter
from scaler.serial import Scalar, revive
from scaler.worker.tasks import Installation

# A first import from a network disk, or a listing of ImageNet, can take minutes.
PROBE_TIMEOUT_S = 600
TASKS = "scaler.worker.tasks"
LOG_LINES = 20
# Packages that shape a measurement without being the framework.
ADD_ONS = ("horovod", "torch-xla", "h2o")


@dataclass(frozen=True, eq=False)
class Entry:
    """A planned trial, bound to the installation that will run it."""

    planned: Planned
    runtime: Runtime
    software: Mapping[str, Scalar]
    skip: str | None
    identity: str
    note: str = ""  # for its row, and kept with each of its samples


def runtime_of(planned: Planned, shared: Sequence[tuple[str, str | None]]) -> Runtime:
    """`shared` is `environments_of` its sweep."""
    framework = planned.config.framework
    if planned.environment:
        names: list[str | None] = [planned.environment]
    else:
        # A framework's rows share an environment where they can, so that they may be compared.
        names = [name for owner, name in shared if owner == framework.name]
        if planned.trial.hardware == "cuda":
            names.append(framework.gpu_environment)
    return Runtime(
        framework.name,
        interpreter(framework.python),
        tuple(filter(None, names)),
        own_loop=framework.runs_own_loop,
        spawn=planned.config.start_method == "spawn",
    )


def environments_of(sweep: Iterable[Planned]) -> list[tuple[str, str | None]]:
    """The frameworks of the trials that will run, with each environment that one of them needs."""
    return list(dict.fromkeys((p.trial.framework, p.environment) for p in sweep if not p.skip))


def runtimes_of(sweep: Sequence[Planned]) -> list[Runtime]:
    shared = environments_of(sweep)
    return list(dict.fromkeys(runtime_of(p, shared) for p in sweep if not p.skip))


class Surveyor:
    """Asks each question of its node once, in a throwaway process."""

    def __init__(self, node: Node, sweep: Sequence[Planned]) -> None:
        self._node = node
        self._answers: dict[str, Answer] = {}
        self._frameworks = {planned.trial.framework for planned in sweep}
        self._shared = environments_of(sweep)
        runnable = [planned for planned in sweep if not planned.skip]
        one_of_each = {
            (p.gpus_per_node, str(p.config.devices), p.trial.hardware): p for p in runnable
        }
        self._gpus = {gpu for planned in one_of_each.values() for gpu in self._gpus_of(planned)}
        self._fetch([self._probe(runtime_of(p, self._shared), p) for p in runnable])

    def entry(self, planned: Planned) -> Entry:
        runtime, software, skip = runtime_of(planned, self._shared), {}, planned.skip
        if not skip:
            runtime, installation = self.installation(runtime, planned)
            skip = self._missing(planned, installation)
        if not skip:
            self._check_inputs(planned, runtime)
            software = _software(installation, planned)
        facts = [planned.settings, planned.hardware, planned.nodes, software]
        identity = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]
        return Entry(planned, runtime, software, skip, identity)

    def installation(self, runtime: Runtime, planned: Planned) -> tuple[Runtime, Installation]:
        framework = planned.config.framework
        fix = f"Install it with `{framework.install}`, or set framework.python."
        complaint = f"cannot load {framework.name}", fix if framework.install else ""
        found = revive(Installation, self._ask(self._probe(runtime, planned), *complaint))
        if found.probe.problem and not runtime.spawn:
            spawning = dataclasses.replace(runtime, spawn=True)
            again = revive(Installation, self._ask(self._probe(spawning, planned), *complaint))
            if not again.probe.problem:
                return spawning, again  # each sample's placement records the fallback
        return runtime, found

    def _probe(self, runtime: Runtime, planned: Planned) -> Question:
        """It sees only the GPUs that the sweep will use: the others may be someone else's."""
        hardware = planned.trial.hardware
        gpus = sorted(self._gpus or self._gpus_of(planned)) if hardware == "cuda" else []
        arguments = (None if runtime.own_loop else runtime.framework, hardware)
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
        return Question(runtime, f"{TASKS}:probe", arguments, visible)

    def _gpus_of(self, planned: Planned) -> Sequence[str]:
        if planned.trial.hardware == "cpu":
            return ()
        wanted = list(map(str, planned.config.devices or ()))
        return place(self._node.inventory, "cuda", planned.gpus_per_node, wanted).devices

    def _missing(self, planned: Planned, installation: Installation) -> str | None:
        if (needed := planned.environment) and needed not in installation.packages:
            return f"{needed} is not installed; run `scaler env create {needed}`"
        if problem := installation.probe.problem:
            environment = planned.config.framework.gpu_environment
            if environment and len(self._frameworks) > 1:
                return problem  # the other frameworks' rows are still worth having
            raise UsageError(f"on {self._node.name}, {problem}")
        return None

    def _check_inputs(self, planned: Planned, runtime: Runtime) -> None:
        trial = planned.trial
        if trial.command:
            return
        for key, path in (("factory", trial.model.factory), ("loss", trial.model.loss)):
            if ":" in path and not path.startswith(("scaler.", "torchvision.")):
                fix = "Name a function in a module that can be imported from the current folder."
                question = Question(runtime, f"{TASKS}:find", (path,))
                self._ask(question, f"cannot load model.{key}={path}", fix)
        if trial.data_path:
            question = Question(runtime, f"{TASKS}:count_images", (trial.data_path,))
            images, classes = self._ask(question, "cannot use the images")
            if classes > trial.model.num_classes or images < trial.gpus:
                raise UsageError(
                    f"{trial.data_path} has {images} images in {classes} classes. It needs one "
                    f"for each device, and at most model.num_classes={trial.model.num_classes}."
                )

    def _ask(self, question: Question, complaint: str, fix: str = "") -> Any:
        self._fetch([question])
        answer = self._answers[repr(question)]
        if not answer.failure:
            return answer.value
        reason = answer.failure.message.rstrip(".")
        message = f"{complaint} on {self._node.name} ({reason}). {fix}".strip()
        # A process that crashed or hung raised no error, so only its output can say why.
        if not answer.failure.raised and (ending := answer.log.strip().splitlines()[-LOG_LINES:]):
            message += " Its output ended with:\n" + textwrap.indent("\n".join(ending), "  ")
        raise UsageError(message)

    def _fetch(self, questions: Iterable[Question]) -> None:
        new = {key: q for q in questions if (key := repr(q)) not in self._answers}
        if new:
            answers = self._node.agent.ask(list(new.values()), PROBE_TIMEOUT_S)
            self._answers.update(zip(new, answers, strict=True))


def _software(installation: Installation, planned: Planned) -> dict[str, Scalar]:
    names: Iterable[str] = ("torch", "tensorflow") if planned.trial.framework == "command" else ()
    return {
        "scaler": scaler.__version__,
        "python": installation.python,
        **installation.probe.versions,
        **{n: installation.packages[n] for n in (*names, *ADD_ONS) if n in installation.packages},
    }
