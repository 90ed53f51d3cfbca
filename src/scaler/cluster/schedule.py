"""Which samples are still missing, and the order in which to take them."""

import itertools
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from threading import RLock

from scaler.cluster.survey import Entry
from scaler.results.sample import Purpose, Sample
from scaler.stats.stopping import MIN_SAMPLES, is_settled

# These come out the same every time, so even a resumed sweep does not try them again.
CERTAIN = ("oom", "diverged", "skipped")


@dataclass(eq=False)
class Tally:
    """One trial's progress."""

    entry: Entry
    throughputs: list[float] = field(default_factory=list)
    rounds: set[int] = field(default_factory=set)  # measured, failed in this run, or running
    running: int = 0
    failures: list[Sample] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)
    losses: int = 0  # of the current sample, with its node
    wants_profile: bool = False
    abandoned: bool = False

    @classmethod
    def resume(cls, entry: Entry, earlier: Sequence[Sample], profiles: Sequence[Sample]) -> "Tally":
        tally = cls(entry)
        for sample in earlier:
            if sample.measurement:
                # Mirrors and repeated runs can hold the same round twice.
                tally.rounds.add(tally.next_round if sample.round in tally.rounds else sample.round)
            if sample.measurement or (sample.status in CERTAIN and sample.placement):
                tally.add(sample)
        planned = entry.planned
        traced = any(sample.measurement for sample in profiles)
        tally.wants_profile = planned.config.profile and not planned.trial.command and not traced
        return tally

    def add(self, sample: Sample) -> None:
        self.durations.append(sample.duration_s)
        if sample.measurement:
            self.throughputs.append(sample.measurement.throughput)
        else:
            self.failures.append(sample)

    @property
    def hopeless(self) -> bool:
        """It has never worked, and another try would only spend more time finding that out."""
        if self.abandoned or self.throughputs or not self.failures:
            return self.abandoned
        # One crash may be bad luck. A hang is too dear to try twice: it costs the whole deadline.
        reasons = [re.sub(r"0x\w+|\d+", "", failure.note) for failure in self.failures]
        return self.failures[-1].status != "failed" or len(set(reasons)) < len(reasons)

    @property
    def next_round(self) -> int:
        return next(round_ for round_ in itertools.count() if round_ not in self.rounds)

    @property
    def missing(self) -> int:
        """How many more samples it is known to need."""
        config = self.entry.planned.config
        if self.hopeless:
            return 0
        if config.samples != "auto":
            return max(0, config.samples - len(self.rounds))
        if (short := min(MIN_SAMPLES, config.max_samples) - len(self.rounds)) > 0:
            return short
        if self.running or len(self.rounds) >= config.max_samples:
            return 0
        return int(not is_settled(self.throughputs, config.target_ci))


@dataclass(frozen=True)
class Turn:
    """Samples that run one after another on the same nodes."""

    purpose: Purpose
    round: int
    tallies: Sequence[Tally]

    @property
    def nodes(self) -> int:
        return self.tallies[0].entry.planned.nodes


class Schedule:
    """Every trial once, then every trial again, so that drift hits all of them alike."""

    def __init__(self, tallies: Sequence[Tally]) -> None:
        self.tallies = tallies
        self.lock = RLock()  # turns report back from their own threads

    def claim(self, idle: int, alive: int) -> Turn | None:
        """The next turn, if `idle` nodes are enough for it."""
        with self.lock:
            turn = self._next(alive)
            if turn is None or turn.nodes > idle:
                return None
            for tally in turn.tallies:
                tally.running += 1
                if turn.purpose == "profile":
                    tally.wants_profile = False
                else:
                    tally.rounds.add(turn.round)
            return turn

    def settle(self, turn: Turn, tally: Tally, sample: Sample | None) -> None:
        """End a claimed sample. Without one, it is still missing."""
        with self.lock:
            tally.running -= 1
            if turn.purpose == "profile":
                tally.wants_profile = sample is None
            elif sample:
                tally.add(sample)
            else:
                tally.rounds.discard(turn.round)

    def nodes_wanted(self) -> int:
        """By the widest trial that still lacks samples; 0 if none does."""
        with self.lock:
            return max((t.entry.planned.nodes for t in self.tallies if t.missing), default=0)

    def remaining(self) -> list[tuple[Tally, int]]:
        with self.lock:
            return [
                (t, t.missing + t.running + (t.wants_profile and not t.hopeless))
                for t in self.tallies
            ]

    def _next(self, alive: int) -> Turn | None:
        possible = [tally for tally in self.tallies if tally.entry.planned.nodes <= alive]
        if due := [tally for tally in possible if tally.missing]:
            round_ = min(tally.next_round for tally in due)
            due = [tally for tally in due if tally.next_round == round_]
            random.Random(f"{due[0].entry.planned.trial.seed}/{round_}").shuffle(due)
            # Rows of one model are compared, so they take each round on the same node.
            return Turn("measure", round_, [t for t in due if _family(t) == _family(due[0])])
        unprofiled = (tally for tally in possible if tally.wants_profile and tally.throughputs)
        return next((Turn("profile", 0, [tally]) for tally in unprofiled), None)


def _family(tally: Tally) -> tuple[object, int]:
    return tally.entry.planned.settings["model"], tally.entry.planned.nodes
