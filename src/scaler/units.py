"""Quantities as people say them."""


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def counted(number: int, singular: str, plural: str = "") -> str:
    """As in "1 sample" and "2 samples"."""
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def largest_divisor(total: int, most: int) -> int:
    """The largest part, up to `most`, into which `total` can be cut evenly."""
    return max(part for part in range(1, most + 1) if total % part == 0)
