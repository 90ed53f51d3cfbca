"""The samples that the tuner asks for, taken by the runner and kept in the record."""

import dataclasses
from collections.abc import Mapping, Sequence

from scaler.experiment.fit import with_verdict
from scaler.experiment.progress import Reporter
from scaler.experiment.runner import Runner
from scaler.experiment.sampler import Sampler
from scaler.experiment.schedule import is_certain
from scaler.plan.trial import Trial
from scaler.results.sample import Sample
from scaler.tuning.search import Cell
from scaler.tuning.tuner import Screening, started

SHORTER = 4  # a screening's window is so many times shorter than a full sample's
FEWEST_STEPS = 5


class TrialBench:
    def __init__(
        self, trials: Mapping[Cell, Trial], runner: Runner, sampler: Sampler, reporter: Reporter
    ) -> None:
        self.trials = dict(trials)
        self._runner, self._sampler, self._reporter = runner, sampler, reporter
        earlier = {cell: sample for cell in trials if (sample := self.short_sample(cell))}
        if not any(sample.measurement for sample in earlier.values()):
            # Where nothing at all ran, the cause may have been mended since.
            earlier = {cell: sample for cell, sample in earlier.items() if is_certain(sample)}
        self._screened = {cell: _screening(sample) for cell, sample in earlier.items()}
        if self._screened:
            reporter.say(f"{started(self._screened)} of them are kept from before.")

    def short_sample(self, cell: Cell) -> Sample | None:
        return next(reversed(self._sampler.earlier(self.trials[cell], "screen")), None)

    def full_samples(self, cell: Cell) -> list[Sample]:
        return self._sampler.earlier(self.trials[cell])

    def screened(self) -> Mapping[Cell, Screening]:
        return self._screened

    def screen(self, cell: Cell) -> Screening:
        trial = self.trials[cell] = with_verdict(self.trials[cell], self._runner)
        (tally,) = self._runner.run([_shortened(trial)], "screen")
        sample = tally.samples[-1]
        if not sample.measurement:  # the folder's tables show it too
            self._sampler.note(trial, sample.status, sample.note, sample.log)
        best = max((each.rate or 0 for each in self._screened.values()), default=0)
        screening = self._screened[cell] = _screening(sample)
        count = f"[{started(self._screened)}/{min(trial.options.max_trials, len(self.trials))}] "
        self._reporter.screened(count, trial, sample, is_best=(screening.rate or 0) > best > 0)
        return screening

    def rounds(self, cell: Cell) -> Mapping[int, float | None]:
        """Failures from before its screening ran say nothing of it now."""
        short = self.short_sample(cell)
        rates: dict[int, float | None] = {}
        for sample in self.full_samples(cell):
            if sample.measurement:
                rates[sample.round] = sample.measurement.throughput
            elif short and sample.started >= short.started:
                rates.setdefault(sample.round, None)
        return rates

    def measure(self, cells: Sequence[Cell], rounds: int, until: float) -> None:
        trials = (self.trials[cell] for cell in cells)
        self._runner.run([_with_samples(trial, rounds) for trial in trials], until=until)


def _screening(sample: Sample) -> Screening:
    rate = sample.measurement.throughput if sample.measurement else None
    is_too_large = sample.status == "skipped" or (sample.status == "oom" and is_certain(sample))
    return Screening(sample.status, rate, is_too_large, sample.duration_s)


def _shortened(trial: Trial) -> Trial:
    """It keeps its identity, since no table counts a screening. A script sets its own length."""
    settings = trial.settings
    if settings.command:
        return trial
    steps = min(settings.steps, max(settings.steps // SHORTER, FEWEST_STEPS))
    shorter = dataclasses.replace(
        settings, steps=steps, min_window_s=settings.min_window_s / SHORTER
    )
    return dataclasses.replace(trial, settings=shorter)


def _with_samples(trial: Trial, samples: int) -> Trial:
    return dataclasses.replace(trial, options=dataclasses.replace(trial.options, samples=samples))
