"""`scaler compare OLD NEW`: what changed between two sets of results."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from scaler.cli.report import add_shared_options, assumptions, write
from scaler.errors import UsageError, suggest
from scaler.importers.sources import load
from scaler.report import comparison as rendering
from scaler.report import terminal
from scaler.results.result import Result
from scaler.stats.comparison import Comparison, changed_throughout, compare
from scaler.stats.rows import Options


def main(argv: Sequence[str]) -> int:
    args = _parser().parse_args(argv)
    old, new = (_side(path, args) for path in (args.old, args.new))
    comparison = _compare(old, new, args)
    if args.format == "table":
        terminal.emit(rendering.lines(comparison))
    else:
        write({"md": rendering.to_markdown, "json": rendering.to_json}[args.format](comparison))
    if not args.fail_on_regression:
        return 0
    if not comparison.changes:
        raise UsageError("no trial matches, so the gate has nothing to check. See --ignore.")
    if untested := sum(change.outcome == "unknown" for change in comparison.changes):
        print(
            f"Untested for want of samples: {untested}. The gate needs two a side.", file=sys.stderr
        )
    return int(any(change.is_regression for change in comparison.changes))


def _side(path: Path, args: argparse.Namespace) -> list[Result]:
    results = load([path], assumptions(args.set), args.decimal).results
    if not results:
        raise UsageError(f"{path} holds no samples yet.")
    return results


def _compare(old: list[Result], new: list[Result], args: argparse.Namespace) -> Comparison:
    threshold = Options(threshold=args.threshold).threshold
    ignore = args.ignore.split(",") if args.ignore else []
    keys = {key for result in (*old, *new) for key in result.settings}
    for key in set(ignore) - keys:
        raise UsageError(f"cannot ignore {key!r}: no row has it. {suggest(key, keys)}")
    # Trying an override and comparing the two runs is the usual use. A gate has to be told.
    changed = [key for key in changed_throughout(old, new) if key not in ignore]
    if changed and args.fail_on_regression:
        raise UsageError(
            f"no trial matches: the two sides differ in {', '.join(changed)}. "
            f"To compare them anyway, add --ignore {','.join([*ignore, *changed])}."
        )
    return compare(old, new, threshold, [*ignore, *changed])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scaler compare",
        description="Compare two results folders, tables or folders of logs, trial by trial.",
    )
    add = parser.add_argument
    add("old", type=Path, metavar="OLD")
    add("new", type=Path, metavar="NEW")
    add(
        "--fail-on-regression",
        action="store_true",
        help="exit with 1 if a trial is significantly slower or has stopped working",
    )
    add("--ignore", metavar="KEY[,KEY]", help="match trials although they differ in these settings")
    add("--format", choices=("table", "md", "json"), default="table")
    add_shared_options(parser)
    return parser
