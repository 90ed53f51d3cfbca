"""From what the ranks reported to a measurement, or to the reason why there is none."""

import math
import re
from collections.abc import Sequence

from scaler.cluster.launch import failure_of
from scaler.facts import over_ranks
from scaler.importers.logs import Log, read_log
from scaler.importers.numbers import printed
from scaler.node.agent import NodeReport
from scaler.node.supervisor import Failure
from scaler.results.notes import Note
from scaler.results.sample import MAX_THROUGHPUT, Measurement
from scaler.serial import revive
from scaler.settings import Command, Settings
from scaler.worker.tasks import RankReport

OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOfMemoryError|ResourceExhaustedError|\bMemoryError|can't allocate memory",
    re.IGNORECASE,
)
ERROR_LINE = re.compile(r"\b\w*(?:Error|Exception): .*")
NOT_MOVED = (
    "no weight changed, so the steps were not training. Check that the loss has a gradient, that "
    "the learning rate is not too small, and that the optimizer holds the model's own parameters"
)
LOSS = re.compile(r"\bloss\b[\s:=]+([-+]?(?:nan\b|inf\b|[\d.]+))", re.IGNORECASE)


def judge(settings: Settings, reports: Sequence[NodeReport]) -> Measurement | Failure:
    if settings.command:
        return _judge_program(settings, settings.command, reports[0])
    if failure := failure_of(reports):
        return failure

    by_node = [[revive(RankReport, result) for result in report.results] for report in reports]
    ranks = [rank for node in by_node for rank in node]
    for index, rank in enumerate(ranks):
        if not math.isfinite(rank.facts.loss):
            rate = "learning rate" if settings.model.optimizer.factory else "model.optimizer.lr"
            message = f"the loss is {rank.facts.loss}; try a lower {rate}"
            return Failure("diverged", message, index * settings.gpus // len(ranks))
    devices = sum(len({d for rank in node for d in rank.facts.devices}) for node in by_node)
    if devices != settings.gpus:
        return Failure("failed", f"{settings.gpus} ranks ran on {devices} distinct devices")
    checksums = {(r.facts.shard, checksum) for r in ranks for checksum in r.facts.checksums}
    if settings.strategy.traits.exchanges and len(checksums) > len(dict(checksums)):
        return Failure("failed", "the replicas' weights differ after the window")
    if not any(rank.facts.has_moved for rank in ranks):
        return Failure("failed", NOT_MOVED)
    return _measurement(settings, ranks)


def remarks_of(reports: Sequence[NodeReport]) -> list[Note]:
    """What the ranks of a measured sample have to say about it."""
    results = (result for report in reports for result in report.results if result)
    texts = (text for result in results for text in result["facts"]["remarks"])
    return [note for text in dict.fromkeys(texts) for note in Note.all_in(text)]


def _measurement(settings: Settings, ranks: Sequence[RankReport]) -> Measurement | Failure:
    slowest = max(ranks, key=lambda rank: rank.window.own_s).window
    wall_s = max(rank.window.wall_s for rank in ranks)
    facts = over_ranks(rank.facts for rank in ranks)
    if not facts["units_per_step"]:
        return Failure("failed", "model.units_per_example counted nothing in the window's batches")
    return Measurement(
        throughput=facts["units_per_step"] * slowest.steps / wall_s,
        steps=slowest.steps,
        wall_s=wall_s,
        step_ms=slowest.step_ms,
        rank_ms=tuple(
            milliseconds
            for rank in ranks
            for milliseconds in rank.facts.device_ms
            or [1000 * rank.window.own_s / slowest.steps] * len(rank.facts.devices)
        ),
        warmup_steps=ranks[0].warmup.warmup_steps,
        loss=ranks[0].facts.loss,
        skipped_updates=max(rank.facts.skipped_updates for rank in ranks),
        **facts,
    )


def _judge_program(
    settings: Settings, command: Command, report: NodeReport
) -> Measurement | Failure:
    output = report.logs.get("rank0.log", "")
    if failure := report.failure:
        if failure.status != "failed":
            return failure
        errors = ERROR_LINE.findall(output) or output.strip().splitlines()[-1:]
        cause = f": {errors[0][:300]}" if errors and errors[0] not in failure.message else ""
        return Failure("oom" if OUT_OF_MEMORY.search(output) else "failed", failure.message + cause)
    if command.log_format:
        return _from_log(settings, command, read_log(output, command.log_format))

    if (losses := LOSS.findall(output)) and losses[-1].lower().endswith(("nan", "inf")):
        return Failure("diverged", f"the last loss that it printed is {losses[-1]}")
    # The last match: earlier ones are progress, or other ranks printing the same total.
    matches = re.findall(command.pattern or "", output, re.MULTILINE)
    if not matches:
        return Failure("failed", "it printed no line that matches command.pattern")
    text = matches[-1].strip()
    if not (value := printed(text)) or value >= MAX_THROUGHPUT:
        return Failure("failed", f"command.pattern matched {text!r}, which is not a throughput")
    return Measurement(value, self_reported=True)


def _from_log(settings: Settings, command: Command, log: Log) -> Measurement | Failure:
    told = command.names & {"batch_size", "global_batch_size"}
    if log.throughput is None:
        return Failure(log.status, log.note)
    if not 0 < log.throughput < MAX_THROUGHPUT:
        return Failure("failed", f"it logged {log.throughput:g}, which is not a throughput")
    if mode := log.settings.get("mode"):
        return Failure("failed", f"it ran in {mode} mode, which is not training")
    if told and log.batch_size not in (None, settings.batch_size):
        return Failure(
            "failed", f"it was given batch {settings.batch_size} and logged {log.batch_size}"
        )
    if log.gpus not in (None, settings.gpus):
        return Failure("failed", f"it was given {settings.gpus} devices and logged {log.gpus}")
    return Measurement(log.throughput, self_reported=True, transport=log.transport)
