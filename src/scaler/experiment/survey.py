"""Finds out what a node has installed, and fills in each trial's runtime and software there."""

import dataclasses
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import scaler
from scaler import shipped
from scaler.cluster.nodes import Node
from scaler.errors import UsageError
from scaler.hardware.placement import place
from scaler.node.agent import Answer, Question
from scaler.plan.trial import Trial
from scaler.serial import Scalar, revive
from scaler.worker.spec import Runtime
from scaler.worker.tasks import Installation

# A first import from a network disk, or a listing of ImageNet, can take minutes.
PROBE_TIMEOUT_S = 600
TASKS = "scaler.worker.tasks"
LOG_LINES = 20
# Packages that shape a measurement without being the framework or coming with a strategy.
ADD_ONS = ("torch-xla", "h2o")

Environments = Sequence[
    tuple[str, str | None]
]  # each a framework, and an environment that it needs


def runtime_of(trial: Trial, shared: Environments) -> Runtime:
    """`shared` is `environments_of` its sweep."""
    if trial.environment:
        names: list[str | None] = [trial.environment]
    else:
        # A framework's rows share an environment where they can, so that they may be compared.
        names = [name for framework, name in shared if framework == trial.settings.framework]
        if trial.settings.hardware == "cuda":
            names.append(trial.framework.gpu_environment)
    return dataclasses.replace(trial.runtime, environments=tuple(filter(None, names)))


def environments_of(sweep: Iterable[Trial]) -> Environments:
    needs = ((trial.settings.framework, trial.environment) for trial in sweep if not trial.skip)
    return list(dict.fromkeys(needs))


def runtimes_of(sweep: Sequence[Trial]) -> list[Runtime]:
    shared = environments_of(sweep)
    return list(dict.fromkeys(runtime_of(trial, shared) for trial in sweep if not trial.skip))


class Surveyor:
    """Asks each question of its node once, in a throwaway process."""

    def __init__(self, node: Node, sweep: Sequence[Trial]) -> None:
        self._node = node
        self._answers: dict[str, Answer] = {}
        self._frameworks = {trial.settings.framework for trial in sweep}
        self._shared = environments_of(sweep)
        runnable = [trial for trial in sweep if not trial.skip]
        by_placement = {
            (trial.gpus_per_node, trial.settings.devices, trial.settings.hardware): trial
            for trial in runnable
        }
        self._gpus = {gpu for trial in by_placement.values() for gpu in self._gpus_of(trial)}
        self._fetch([self._probe(runtime_of(trial, self._shared), trial) for trial in runnable])

    def complete(self, trial: Trial) -> Trial:
        """With the runtime and the software that it would have on this node."""
        runtime = runtime_of(trial, self._shared)
        if trial.skip:
            return dataclasses.replace(trial, runtime=runtime)
        runtime, installation = self.installation(runtime, trial)
        if reason := self._missing(trial, installation):
            return dataclasses.replace(trial, runtime=runtime, skip=reason)
        self._check_inputs(trial, runtime)
        return dataclasses.replace(trial, runtime=runtime, software=_software(installation, trial))

    def installation(self, runtime: Runtime, trial: Trial) -> tuple[Runtime, Installation]:
        framework = trial.framework
        fix = f"Install it with `{framework.install}`, or set framework.python."
        complaint = f"cannot load {trial.settings.framework}", fix if framework.install else ""
        found = revive(Installation, self._ask(self._probe(runtime, trial), *complaint))
        if found.probe.problem and not runtime.spawn:
            spawning = dataclasses.replace(runtime, spawn=True)
            again = revive(Installation, self._ask(self._probe(spawning, trial), *complaint))
            if not again.probe.problem:
                return spawning, again  # each sample's placement records the fallback
        return runtime, found

    def _probe(self, runtime: Runtime, trial: Trial) -> Question:
        """It sees only the GPUs that the sweep will use: the others may be someone else's."""
        hardware = trial.settings.hardware
        gpus = sorted(self._gpus or self._gpus_of(trial)) if hardware == "cuda" else []
        arguments = (None if runtime.own_loop else runtime.framework, hardware)
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
        return Question(runtime, f"{TASKS}:probe", arguments, visible)

    def _gpus_of(self, trial: Trial) -> Sequence[str]:
        if trial.settings.hardware == "cpu":
            return ()
        return place(
            self._node.inventory, "cuda", trial.gpus_per_node, trial.settings.devices
        ).devices

    def _missing(self, trial: Trial, installation: Installation) -> str | None:
        if (needed := trial.environment) and needed not in installation.packages:
            return f"{needed} is not installed; run `scaler env create {needed}`"
        if problem := installation.probe.problem:
            environment = trial.framework.gpu_environment
            if environment and len(self._frameworks) > 1:
                return problem  # the other frameworks' rows are still worth having
            raise UsageError(f"on {self._node.name}, {problem}")
        return None

    def _check_inputs(self, trial: Trial, runtime: Runtime) -> None:
        settings, model = trial.settings, trial.settings.model
        if settings.command:
            return
        for key, path in (("factory", model.factory), ("loss", model.loss)):
            if ":" in path and not path.startswith(("scaler.", "torchvision.")):
                fix = "Name a function in a module that can be imported from the current folder."
                question = Question(runtime, f"{TASKS}:find", (path,))
                self._ask(question, f"cannot load model.{key}={path}", fix)
        if settings.data_path:
            question = Question(runtime, f"{TASKS}:count_images", (settings.data_path,))
            images, classes = self._ask(question, "cannot use the images")
            if classes > model.num_classes or images < settings.gpus:
                raise UsageError(
                    f"{settings.data_path} has {images} images in {classes} classes. It needs one "
                    f"for each device, and at most model.num_classes={model.num_classes}."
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


def _software(installation: Installation, trial: Trial) -> dict[str, Scalar]:
    names = [*shipped.packages(), *ADD_ONS]
    if trial.settings.framework == "command":  # no probe has told these
        names = ["torch", "tensorflow", *names]
    return {
        "scaler": scaler.__version__,
        "python": installation.python,
        **installation.probe.versions,
        **{n: installation.packages[n] for n in names if n in installation.packages},
    }
