"""Finds out what each node has installed, and gives each trial its identity there."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import scaler
from scaler.cluster.assignment import Runtime
from scaler.cluster.nodes import Node
from scaler.errors import UsageError
from scaler.plan.resolve import Planned, interpreter
from scaler.serial import Scalar, revive
from scaler.worker.tasks import Installation

# A first import from a network disk, or a listing of ImageNet, can take minutes.
PROBE_TIMEOUT_S = 600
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


class Surveyor:
    """Asks each question of its node once, in a throwaway process."""

    def __init__(self, node: Node, sweep: Sequence[Planned]) -> None:
        self._node = node
        self._answers: dict[str, Any] = {}
        self._frameworks = {planned.trial.framework for planned in sweep}
        # A framework's rows share an environment where they can, so that they may be compared.
        self._shared = list(
            dict.fromkeys((p.trial.framework, p.environment) for p in sweep if not p.skip)
        )

    def entry(self, planned: Planned) -> Entry:
        runtime, software, skip = self._runtime(planned), {}, planned.skip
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
        arguments = (None if runtime.own_loop else framework.name, planned.trial.hardware)
        fix = f"Install it with `{framework.install}`, or set framework.python."
        complaint = f"cannot load {framework.name}", fix if framework.install else ""
        found = revive(Installation, self._ask(runtime, "probe", arguments, *complaint))
        if found.probe.problem and not runtime.spawn:
            spawning = dataclasses.replace(runtime, spawn=True)
            again = revive(Installation, self._ask(spawning, "probe", arguments, *complaint))
            if not again.probe.problem:
                return spawning, again  # each sample's placement records the fallback
        return runtime, found

    def _runtime(self, planned: Planned) -> Runtime:
        framework = planned.config.framework
        shared = [name for owner, name in self._shared if owner == framework.name]
        on_gpu = framework.gpu_environment if planned.trial.hardware == "cuda" else None
        names = [planned.environment] if planned.environment else [*shared, on_gpu]
        return Runtime(
            framework.name,
            interpreter(framework.python),
            tuple(filter(None, names)),
            own_loop=framework.runs_own_loop,
            spawn=planned.config.start_method == "spawn",
        )

    def _missing(self, planned: Planned, installation: Installation) -> str | None:
        if (needed := planned.environment) and needed not in installation.packages:
            return f"{needed} is not installed; run `scaler env create {needed}`"
        if problem := installation.probe.problem:
            environment = planned.config.framework.gpu_environment
            if environment and len(self._frameworks) > 1:
                return f"it cannot use the GPUs here; run `scaler env create {environment}`"
            raise UsageError(f"on {self._node.name}, {problem}")
        return None

    def _check_inputs(self, planned: Planned, runtime: Runtime) -> None:
        trial = planned.trial
        if trial.command:
            return
        for key, path in (("factory", trial.model.factory), ("loss", trial.model.loss)):
            if ":" in path and not path.startswith(("scaler.", "torchvision.")):
                fix = "Name a function in a module that can be imported from the current folder."
                self._ask(runtime, "find", (path,), f"cannot load model.{key}={path}", fix)
        if trial.data_path:
            images, classes = self._ask(
                runtime, "count_images", (trial.data_path,), "cannot use the images"
            )
            if classes > trial.model.num_classes or images < trial.gpus:
                raise UsageError(
                    f"{trial.data_path} has {images} images in {classes} classes. It needs one "
                    f"for each device, and at most model.num_classes={trial.model.num_classes}."
                )

    def _ask(
        self, runtime: Runtime, task: str, arguments: Sequence[Any], complaint: str, fix: str = ""
    ) -> Any:
        question = repr((runtime, task, arguments))
        if question not in self._answers:
            function = f"scaler.worker.tasks:{task}"
            answer = self._node.agent.call(runtime, function, arguments, PROBE_TIMEOUT_S)
            if answer.failure:
                reason = answer.failure.message.rstrip(".")
                raise UsageError(f"{complaint} on {self._node.name} ({reason}). {fix}".strip())
            self._answers[question] = answer.value
        return self._answers[question]


def _software(installation: Installation, planned: Planned) -> dict[str, Scalar]:
    names: Iterable[str] = ("torch", "tensorflow") if planned.trial.framework == "command" else ()
    return {
        "scaler": scaler.__version__,
        "python": installation.python,
        **installation.probe.versions,
        **{n: installation.packages[n] for n in (*names, *ADD_ONS) if n in installation.packages},
    }
