"""What a section says in words: recommendations, how to read it, what is missing, and advice."""

from collections.abc import Iterator, Sequence

from scaler.report.sections import Section
from scaler.report.tables import flags_of
from scaler.report.wording import (
    decimals,
    devices,
    lead,
    listed,
    percent,
    printable,
    variant,
)
from scaler.results.notes import Flag, joined
from scaler.stats.advice import advise
from scaler.stats.rows import Row
from scaler.units import counted

EMPTY = "No samples yet."
SPLIT_CAPTION = "Where a step's time goes, in ms, with 95% margins"
CPU_WARNING = "These are CPU figures: each device is one core, and they do not predict GPU speed."


def warning(section: Section) -> str | None:
    on_cpu = {row.result.on_cpu for row in section.rows}
    if on_cpu == {True, False}:
        return "Rows with hardware=cpu are CPU figures: each of their devices is one core."
    return CPU_WARNING if True in on_cpu else None


def recommendations(section: Section) -> list[str]:
    """One sentence for each group of rivals, then one for each curve if cost was asked about."""
    contests: dict[int, list[Row]] = {}
    for row in section.rows:
        if row.verdict:
            contests.setdefault(row.verdict.contest, []).append(row)
    sentences = [_recommendation(section, rows) for rows in contests.values()]
    if section.options.price or section.options.min_efficiency:
        sentences += _efficient_counts(section)
    return sentences


def _recommendation(section: Section, rows: Sequence[Row]) -> str:
    differing = [k for k in section.varying if len({variant(r.result, [k]) for r in rows}) > 1]
    ranked = sorted(
        (
            (variant(row.result, differing) or "the unnamed row", row.verdict)
            for row in rows
            if row.verdict
        ),
        key=lambda pair: pair[1].gap,
    )
    name, chosen = next(pair for pair in ranked if pair[1].recommended)
    close = [n for n, v in ranked if v.word == "tie" and not v.unsettled]
    unsettled = [n for n, v in ranked if v.unsettled]
    if chosen.word == "tie":
        reason = f"it is simpler than {ranked[0][0]}, which is only {percent(chosen.gap)} faster"
    elif close:
        reason = f"it is the fastest, though {listed(close)} {_verb(close, 'tie')} with it"
    else:
        reason = f"it is {lead(ranked[1][1].gap)} the next, {ranked[1][0]}"
    if unsettled == [ranked[1][0]]:
        reason += ", though that is within the noise"
    elif unsettled:
        reason += f"; the gap to {listed(unsettled)} is within the noise"
    where = f"On {devices(rows[0].result)}"
    if len({row.result.on_cpu for row in rows}) > 1:
        where = f"On {counted(rows[0].result.gpus, 'device')}"
    if context := variant(rows[0].result, [k for k in section.varying if k not in differing]):
        where += f" with {context}"
    return f"{where}, use {name}: {reason}."


def _verb(subjects: Sequence[str], verb: str) -> str:
    return f"{verb}s" if len(subjects) == 1 else verb


def _efficient_counts(section: Section) -> Iterator[str]:
    for curve in section.curves:
        if len(curve) == 1 or curve[0].result.is_control:
            continue
        row = next(r for r in curve if r.scaling and r.scaling.efficient_gpus == r.result.gpus)
        sentence = (
            f"{section.label(row) or 'It'} keeps {section.options.efficiency_floor:.0%}"
            f" efficiency up to {devices(row.result)}"
        )
        if cost := row.cost_per_million:
            sentence += f", where a million {section.unit} cost {cost:,.{decimals(cost)}f}"
        yield f"{sentence}."


def legend(section: Section) -> list[str]:
    """How to read the table."""
    rows = section.measured
    if not rows:
        return []
    lines = [f"{section.unit}/sec is the whole job's: mean ± standard deviation over the samples."]
    if section.scales:
        lines += _baselines(section)
    if any(row.verdict for row in rows):
        lines.append(
            f"* is recommended. slower: the best is at least {section.options.threshold * 100:g}%"
            " faster, and the difference is significant."
        )
    elif hint := _other_axis(section):
        lines.append(hint)
    if any(row.throughput and row.throughput.low is None for row in rows):
        lines.append("A row with one sample, or an unknown spread, has no interval and no verdict.")
    return lines


def flag_legend(section: Section) -> list[str]:
    """For the formats that show flags in place of notes."""
    used = {flag for row in section.measured for flag in flags_of(row)}
    lines = [f"{flag.label}: {flag.meaning}." for flag in Flag if flag in used]
    if any(row.more_samples for row in section.measured):
        lines.append("+N: about N more samples would settle it; raise samples= with the same out=.")
    slow = (note for row in section.measured for note in row.notes if note.flag is Flag.SLOW_NODE)
    return lines + [f"{printable(str(note))}." for note in dict.fromkeys(slow)]


def _baselines(section: Section) -> list[str]:
    labels: dict[int, list[str]] = {}
    for row in section.measured:
        if row.scaling and row.scaling.baseline_gpus == row.result.gpus:
            labels.setdefault(row.result.gpus, []).append(section.label(row) or "the rest")
    usual, *others = sorted(labels, key=lambda gpus: (-len(labels[gpus]), gpus))
    line = f"Speed-up and efficiency are against the same trial on {counted(usual, section.noun)}"
    if usual > 1:
        line += ", the fewest measured"
    for gpus in others:
        line += f"; for {listed(labels[gpus])}, on {gpus}"
    return [f"{line}."]


def _other_axis(section: Section) -> str | None:
    if not section.outer or any(row.result.is_control for row in section.rows):
        return None
    return f"To rank these rows, add --by {printable(section.outer[0])} to `scaler report`."


def unmeasured(section: Section) -> list[str]:
    """The rows that measured nothing; those with one reason share a line."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in section.rows:
        if row.result.summary is None:
            groups.setdefault((row.result.status, joined(row.notes)), []).append(row)
    lines = []
    for (status, reason), rows in groups.items():
        counts: dict[str, list[str]] = {}
        for row in rows:
            counts.setdefault(section.label(row), []).append(str(row.result.gpus))
        labels: dict[str, list[str]] = {}
        for label, gpus in counts.items():
            noun = section.noun if gpus == ["1"] else f"{section.noun}s"
            labels.setdefault(f"on {listed(gpus)} {noun}", []).append(label)
        which = "; ".join(f"{listed(names)} {where}".strip() for where, names in labels.items())
        log = f" (log: {rows[-1].result.log})" if rows[-1].result.log else ""
        lines.append(printable(": ".join(filter(None, [status, which, reason])) + log))
    return lines


def advice(section: Section) -> list[tuple[str, tuple[str, ...]]]:
    """Each piece of evidence, with the overrides that would test what it suggests."""
    pieces = []
    for piece in advise(section.rows):
        where = f"On {devices(piece.row.result)}"
        if label := section.label(piece.row):
            where += f" with {label}"
        pieces.append((printable(f"{where}, {piece.evidence}."), piece.overrides))
    return pieces
