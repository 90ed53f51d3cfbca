"""`scaler doctor [KEY=VALUE...]`: check the nodes before paying for a sweep on them."""

import argparse
import sys
import textwrap
from collections.abc import Iterator, Sequence

from scaler.cluster.checks import check_all
from scaler.cluster.nodes import Node, NodeLost, open_cluster
from scaler.cluster.pools import Pool
from scaler.cluster.survey import Entry, Surveyor
from scaler.errors import UsageError
from scaler.hardware.findings import Finding, inspect, inspect_wheels, link_matrix
from scaler.plan import Plan, plan_sweep
from scaler.plan.resolve import Resolver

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
        help="as for a sweep: cluster, cluster.address, hardware, framework, strategy, devices",
    )
    overrides = parser.parse_args(argv).overrides
    plan = plan_sweep([*DEFAULTS, *overrides])
    chosen = any(override.startswith("framework=") for override in overrides)
    levels = []
    with open_cluster(plan, lambda message: print(message, file=sys.stderr)) as cluster:
        for node in cluster.nodes:
            print(_heading(node), flush=True)
            for finding in _examine(plan, node, insist=chosen):
                print(_format(finding), flush=True)
                levels.append(finding.level)
            print()
    print(f"Errors: {levels.count('error')}. Warnings: {levels.count('warning')}.")
    return int("error" in levels)


def _examine(plan: Plan, node: Node, insist: bool) -> Iterator[Finding]:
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

    for framework in dict.fromkeys(planned.trial.framework for planned in trials):
        own = [planned for planned in trials if planned.trial.framework == framework]
        # Told of no other trial, it checks the installation that a plain sweep would use.
        pool = Pool("", [node], resolver, Surveyor(node, sweep=()))
        try:
            entries = [pool.surveyor.entry(planned) for planned in own]
            yield from _installations(pool, entries, len(inventory.gpus))
            yield from check_all(pool, entries, node)
        except UsageError as error:
            optional = not insist and own[0].config.framework.gpu_environment
            yield Finding("warning" if optional else "error", framework, str(error))
        except NodeLost as error:
            yield Finding("error", "node", str(error), "Replace the node.")
            return


def _installations(pool: Pool, entries: Sequence[Entry], gpus: int) -> Iterator[Finding]:
    for entry in {entry.runtime: entry for entry in entries}.values():
        trial = entry.planned.trial
        subject = " with ".join(filter(None, [trial.framework, entry.planned.environment]))
        if entry.skip:
            yield Finding("ok", subject, f"not checked: {entry.skip}")
            continue
        _, installation = pool.surveyor.installation(entry.runtime, entry.planned)
        versions = ", ".join(f"{name} {version}" for name, version in entry.software.items())
        if trial.hardware == "cpu":
            yield Finding("ok", subject, versions)
            continue
        yield from inspect_wheels(installation.packages)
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


def _format(finding: Finding) -> str:
    lines = [(f"  {finding.level:8}", f"{finding.subject}: {finding.message}")]
    if finding.fix:
        lines.append((" " * 10, f"Fix: {finding.fix}"))
    return "\n".join(
        textwrap.fill(text, WIDTH, initial_indent=first, subsequent_indent=" " * 10)
        for first, text in lines
    )
