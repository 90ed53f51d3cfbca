"""The runs of each trial in date order, where its rate changed, and what else changed there."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from scaler.config.settings.declaring import Tag
from scaler.config.settings.keys import tagged
from scaler.record.result import DEVICE, ENVIRONMENT, Result
from scaler.serial import Scalar
from scaler.stats.change_points import levels_of
from scaler.stats.grouping import grouped
from scaler.stats.inference import Interval
from scaler.stats.rivals import setting_keys

# Runs that differ in one of these are on other hardware, and so never of one trial.
MACHINE = (DEVICE, "hardware.cpu", "hardware.cores", "hardware.gpus_per_node")
_UNDER_TEST = (*ENVIRONMENT, *tagged(Tag.SOURCE))
_CIRCUMSTANCES = frozenset(tagged(Tag.CIRCUMSTANCE, Tag.DURATION))
_SEEN = ("ran_on", "worst_link", "transport", "total_parameters", "seen_input_shape")


@dataclass(frozen=True)
class Change:
    before: Result  # the last run of the old level
    run: Result  # the first of the new one
    ratio: Interval
    runs: int  # at the new level

    @property
    def differences(self) -> dict[str, tuple[Scalar, Scalar]]:
        """What else changed between those two runs."""
        old, new = circumstances(self.before), circumstances(self.run)
        keys = sorted(old.keys() | new.keys())
        return {key: (old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)}


@dataclass(frozen=True)
class TrialHistory:
    settings: Mapping[str, Scalar]  # those that make it one trial
    runs: Sequence[Result]  # oldest first, with those that failed
    changes: Sequence[Change]
    one_offs: Sequence[Result]
    noise: float | None  # between runs, as a fraction; None where there are too few to tell

    @property
    def measured(self) -> list[Result]:
        return [run for run in self.runs if run.summary]

    @property
    def latest(self) -> Result:
        """Its last run that measured anything, if one did."""
        return (self.measured or self.runs)[-1]

    @property
    def has_stopped_working(self) -> bool:
        return self.runs[-1].summary is None


def histories_of(results: Sequence[Result], threshold: float) -> list[TrialHistory]:
    """Unless every run has a date, they are taken in the order in which they were given."""
    runs = list(results)
    if are_dated(runs):
        runs = sorted(runs, key=lambda run: (date_of(run) or "", run.first_run or run.recency[0]))
        runs = _without_copies(runs)
    axes = _axes(runs)
    trials = [
        own
        for alike in grouped(runs, lambda run: _trial(run, axes)).values()
        for own in _by_work(alike)
    ]
    return [_history(own, axes, threshold, len(trials)) for own in trials]


def are_dated(results: Sequence[Result]) -> bool:
    return all(map(date_of, results))


def date_of(run: Result) -> str | None:
    """That of its first sample, so that one which was topped up later keeps its place."""
    return run.first_run.partition("T")[0] or run.measured_on


def circumstances(run: Result) -> dict[str, Scalar]:
    nodes = sorted({reading.node for reading in run.readings if reading.node})
    seen = {name: getattr(run.observed, name) for name in _SEEN}
    return {
        **run.seen,
        **run.settings,
        **seen,
        "commit": run.commit,
        "node": " ".join(nodes) or None,
    }


def _history(
    runs: Sequence[Result], axes: Collection[str], threshold: float, family: int
) -> TrialHistory:
    measured = [run for run in runs if run.summary]
    levels = levels_of([run.summary.mean for run in measured if run.summary], threshold, family)
    changes = []
    for step in levels.steps:
        before = max(at for at in range(step.at) if at not in levels.one_offs)
        changes.append(Change(measured[before], measured[step.at], step.ratio, step.runs))
    one_offs = [measured[at] for at in levels.one_offs]
    return TrialHistory(dict(_settings(runs[-1], axes)), runs, changes, one_offs, levels.noise)


def _by_work(runs: Sequence[Result]) -> Iterator[list[Result]]:
    """Rates in other units, or over other nodes, are not one series. A failure shows neither."""

    def work(run: Result) -> Hashable:
        return run.unit, run.observed.nodes

    works = dict.fromkeys(work(run) for run in runs if run.summary)
    for own in works:
        yield [run for run in runs if not run.summary or work(run) == own]
    if not works and any(run.status != "skipped" for run in runs):
        yield list(runs)


def _without_copies(runs: Sequence[Result]) -> list[Result]:
    """A copy of a folder, or its summary beside it, is not another run."""

    def occasion(run: Result) -> Hashable:
        return run.measured_on, run.recency[0] or run.series, _trial(run, _CIRCUMSTANCES)

    def outcome(run: Result) -> Hashable:
        return occasion(run), f"{run.summary.mean:.9g}" if run.summary else None

    # A summary yields to its record whatever its mean, which a spreadsheet may have rounded.
    recorded = {occasion(run) for run in runs if run.first_run}
    originals = (run for run in runs if run.first_run or occasion(run) not in recorded)
    return [first for first, *_ in grouped(originals, outcome).values()]


def _trial(run: Result, axes: Collection[str]) -> Hashable:
    return tuple(_settings(run, axes))


def _settings(run: Result, axes: Collection[str]) -> Iterator[tuple[str, Scalar]]:
    for key, value in run.settings.items():
        is_incidental = key.startswith(_UNDER_TEST) or key in _CIRCUMSTANCES
        if key in MACHINE or key in axes or not is_incidental:
            yield key, value


def _axes(runs: Sequence[Result]) -> set[str]:
    """What the sweeps varied, though it is no part of a trial elsewhere. Each value is then one.

    Two versions in one folder may be an upgrade half-way, so those must be in several.
    """
    folders: dict[str, set[str]] = {}
    ran = (run for run in runs if run.status != "skipped")  # its software is unknown
    for (series, _), alike in grouped(ran, lambda run: (run.series, _trial(run, ()))).items():
        for key in setting_keys(alike) if len(alike) > 1 else ():
            if len({run.settings.get(key) for run in alike}) > 1:
                folders.setdefault(key, set()).add(series)
    return {key for key, own in folders.items() if key in _CIRCUMSTANCES or len(own) > 1}
