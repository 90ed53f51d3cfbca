"""`scaler doctor [KEY=VALUE...]`: check the nodes before paying for a sweep on them."""

import argparse
import functools
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from scaler.cluster.checks import Checker
from scaler.cluster.nodes import Node, NodeLost, open_cluster
from scaler.cluster.survey import Entry, Surveyor
from scaler.errors import UsageError
from scaler.hardware.findings import Finding, inspect, inspect_wheels, link_matrix
from scaler.plan import Plan, plan_sweep
from scaler.plan.resolve import Resolver
from scaler.results.record import write_files
from scaler.sweep import new_folder

DEFAULTS = (
    "framework=torch,tensorflow",
    "strategy=glob(*,exclude=[nccl,independent])",
    "model=mlp",
)
WIDTH = 100


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scaler doctor", description=__doc__)
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="as for a sweep: cluster, cluster.address, hardware, framework, strategy, devices; "
        "out, for the logs of checks that fail",
    )
    overrides = parser.parse_args(argv).overrides
    plan = plan_sweep([*DEFAULTS, *overrides])
    chosen = any(override.startswith("framework=") for override in overrides)
    folder = Path(plan.options.out).expanduser() if plan.options.out else new_folder()
    levels = []
    sound: dict[Node, list[Entry]] = {}  # what works on each node, for the check between them

    def show(heading: str, findings: Iterable[Finding]) -> None:
        print(heading, flush=True)
        for finding in findings:
            print(_format(finding, folder), flush=True)
            levels.append(finding.level)
        print()

    with open_cluster(plan, lambda message: print(message, file=sys.stderr)) as cluster:
        for node in cluster.nodes:
            sound[node] = []
            show(_heading(node), _examine(plan, node, folder, sound[node], insist=chosen))
        if len(sound) > 1:
            show("Between the nodes", _examine_network(plan, sound, folder))
    print(f"Errors: {levels.count('error')}. Warnings: {levels.count('warning')}.")
    return int("error" in levels)


def _examine(
    plan: Plan, node: Node, folder: Path, sound: list[Entry], insist: bool
) -> Iterator[Finding]:
    """Adds to `sound` an entry for each framework that passes."""
    inventory = node.inventory
    yield from inspect(inventory)
    if inventory.problem:
        return
    resolver = Resolver(plan, inventory)
    trials = []
    for planned in resolver.trials:
        on_gpus = planned.trial.hardware == "cuda"
        count = (
            len(planned.config.devices or inventory.gpus)
            if on_gpus
            else min(2, len(inventory.cores))
        )
        trials.append(resolver.resolve(planned.point.but(gpus=count)))

    checker = Checker(resolver, functools.partial(write_files, folder))
    for framework in dict.fromkeys(planned.trial.framework for planned in trials):
        own = [planned for planned in trials if planned.trial.framework == framework]
        # Told of no other trial, it checks the installation that a plain sweep would use.
        surveyor = Surveyor(node, sweep=())
        try:
            entries = [surveyor.entry(planned) for planned in own]
            yield from _installations(surveyor, entries)
            healthy = [entry for entry in entries if not entry.skip]
            for check in checker.check_node(entries, node):
                yield check.finding
                if check.finding.level == "error":
                    healthy = [entry for entry in healthy if entry not in check.entries]
            sound += [entry for entry in healthy if not entry.planned.trial.command][:1]
        except UsageError as error:
            optional = not insist and own[0].config.framework.gpu_environment
            yield Finding("warning" if optional else "error", framework, str(error))
        except NodeLost as error:
            yield Finding("error", "node", str(error), "Replace the node.")
            return


def _examine_network(
    plan: Plan, sound: Mapping[Node, Sequence[Entry]], folder: Path
) -> Iterator[Finding]:
    """An all-reduce over each set of nodes that could share a trial."""
    alike: dict[tuple[object, ...], dict[Node, Entry]] = {}
    for node, entries in sound.items():
        for entry in entries:
            trial = entry.planned.trial
            kind = (trial.framework, trial.gpus, entry.planned.hardware["device"])
            alike.setdefault(kind, {})[node] = entry
    for members in alike.values():
        node, entry = next(iter(members.items()))
        if len(members) > 1:
            checker = Checker(
                Resolver(plan, node.inventory), functools.partial(write_files, folder)
            )
            try:
                yield checker.allreduce(entry, list(members))
            except NodeLost as error:
                yield Finding("error", "node", str(error), "Replace the node.")


def _installations(surveyor: Surveyor, entries: Sequence[Entry]) -> Iterator[Finding]:
    for entry in {entry.runtime: entry for entry in entries}.values():
        trial = entry.planned.trial
        subject = " with ".join(filter(None, [trial.framework, entry.planned.environment]))
        if entry.skip:
            yield Finding("ok", subject, f"not checked: {entry.skip}")
            continue
        _, installation = surveyor.installation(entry.runtime, entry.planned)
        versions = ", ".join(f"{name} {version}" for name, version in entry.software.items())
        if trial.hardware == "cpu":
            yield Finding("ok", subject, versions)
            continue
        yield from inspect_wheels(installation.packages)
        gpus = trial.gpus
        if (seen := installation.probe.gpus) == gpus:
            yield Finding("ok", subject, f"runs on all {gpus} GPUs; {versions}")
        else:
            fix = "Compare nvidia-smi -L with CUDA_VISIBLE_DEVICES."
            yield Finding("error", subject, f"sees {seen} of {gpus} GPUs; {versions}", fix)


def _heading(node: Node) -> str:
    inventory = node.inventory
    names = sorted({gpu.name for gpu in inventory.gpus})
    gpus = f"{len(inventory.gpus)} × {' + '.join(names)}" if names else "no GPU"
    heading = f"{node.name}: {gpus}; {len(inventory.cores)} cores of {inventory.cpu}"
    if len(inventory.gpus) > 1:
        heading += "\n" + textwrap.indent(link_matrix(inventory), "  ")
    return heading


def _format(finding: Finding, folder: Path) -> str:
    lines = [(f"  {finding.level:8}", f"{finding.subject}: {finding.message}")]
    if finding.fix:
        lines.append((" " * 10, f"Fix: {finding.fix}"))
    wrapped = [
        textwrap.fill(text, WIDTH, initial_indent=first, subsequent_indent=" " * 10)
        for first, text in lines
    ]
    if finding.log:
        wrapped.append(f"{' ' * 10}Log: {folder / finding.log}")  # on one line, to be copied
    return "\n".join(wrapped)
