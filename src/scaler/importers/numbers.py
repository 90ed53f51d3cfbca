"""The one grammar for numbers, as programs print them and as people write them in tables."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

from scaler.importers.vocabulary import RATE

DecimalMark = Literal["point", "comma"]

_GROUPING = re.compile(r"(?<=\d)[ '’_](?=\d{3}(?!\d))")
# Patterns without groups, so that they can stand inside others.
WITH_POINT = r"(?:[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d*)?(?:[eE][-+]?\d+)?"
_WITH_COMMA = r"(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+|(?=,\d))(?:,\d*)?(?:[eE][-+]?\d+)?"
_FORMS = {"point": re.compile(WITH_POINT), "comma": re.compile(_WITH_COMMA)}
_UNIT = re.compile(rf"\s*(?:{RATE}|gpus?|devices?|nodes?|runs?|samples?|images?)$")
_PLUS_MINUS = re.compile(r"±|\+/-|\+-")


def printed(text: str) -> float | None:
    """A finite number with a decimal point and nothing else round it, or None."""
    if not _FORMS["point"].fullmatch(text):
        return None
    value = float(text.replace(",", ""))
    return value if math.isfinite(value) else None


def split_spread(text: str) -> tuple[str, str]:
    """`215.6 ± 3.6` as its two numbers. The second is empty if there is none."""
    mean, *spread = _PLUS_MINUS.split(text, maxsplit=1)
    return mean.strip(), "".join(spread).strip()


def decimal_mark(cells: Iterable[str]) -> DecimalMark | None:
    """The mark that the cells prove, as `29,93` does and `1,124` does not."""
    proven = {
        next(iter(meanings))
        for cell in cells
        for part in split_spread(cell)
        if len(meanings := _meanings(part)) == 1
    }
    return proven.pop() if len(proven) == 1 else None


def number(text: str, mark: DecimalMark | None) -> float:
    """Raises ValueError with the rest of a sentence that starts with the cell."""
    meanings = _meanings(text)
    if not meanings:
        raise ValueError("is not a number of zero or more")
    if mark in meanings:
        return meanings[mark]
    if len(set(meanings.values())) > 1:
        raise ValueError(
            f"could be {meanings['point']:g} or {meanings['comma']:g}. Say which mark is the "
            "decimal one: --decimal point or --decimal comma"
        )
    return next(iter(meanings.values()))


def count(text: str, mark: DecimalMark | None) -> int:
    """A whole number, so `1,024` needs no proof of the mark."""
    meanings = _meanings(text)
    whole = {name: value for name, value in meanings.items() if value.is_integer() and value > 0}
    if not whole:
        raise ValueError("is not a whole number of one or more")
    return int(whole[mark] if mark in whole else max(whole.values()))


def _meanings(text: str) -> dict[DecimalMark, float]:
    text = unicodedata.normalize("NFKC", text).lower()
    digits = _GROUPING.sub("", _UNIT.sub("", text)).lstrip("+~≈ ")
    meanings: dict[DecimalMark, float] = {}
    if (value := printed(digits)) is not None:
        meanings["point"] = value
    if _FORMS["comma"].fullmatch(digits):
        meanings["comma"] = float(digits.replace(".", "").replace(",", "."))
    return {mark: value for mark, value in meanings.items() if math.isfinite(value)}
