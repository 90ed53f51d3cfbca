"""Finds what a script's loops read: a data loader of its own making, or several together."""

from __future__ import annotations

import ast
import gc
import inspect
import itertools
import linecache
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from types import FrameType
from typing import Any


def loader_in_loops() -> Any:
    """The innermost such loop's iterable that has a length, or None."""
    frame: FrameType | None = sys._getframe()
    while frame:
        name = frame.f_code.co_filename
        if "-packages/" not in name and "/worker/observer/" not in name:
            for found in _iterated_in(frame):
                if _is_loader(found := _inside_progress_bar(found)):
                    return found
        frame = frame.f_back
    return None


def adapters_round(iterator: Any) -> list[Any]:
    """Each `zip`, `enumerate` and `cycle` through which it is read, from the innermost outwards.

    It looks at every object, even at those that another thread is building, so it is only for a
    script that runs no further.
    """
    holders = gc.get_referrers(iterator)
    holders += gc.get_referrers(*(each for each in holders if type(each) is tuple))  # as a zip has
    for each in holders:
        if type(each) in (zip, enumerate, itertools.cycle):
            return [each, *adapters_round(each)]
    return []


def _iterated_in(frame: FrameType) -> Iterator[Any]:
    """What the names stand for in the loops' headings, as in `enumerate(self.loader)`."""
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):  # the file is not the one that runs
        return
    loops = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.For) and node.lineno <= frame.f_lineno <= (node.end_lineno or 0)
    ]
    names = {**frame.f_globals, **frame.f_locals} if loops else {}
    for loop in reversed(loops):
        for node in ast.walk(loop.iter):
            yield _value_of(node, names)


def _value_of(node: ast.AST, names: Mapping[str, Any]) -> Any:
    """It runs none of the script's code, so a property has no value."""
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_value_of(node.value, names), node.attr, None)
    return names.get(node.id) if isinstance(node, ast.Name) else None


def _inside_progress_bar(value: Any) -> Any:
    is_bar = type(value).__module__.startswith("tqdm")
    return getattr(value, "iterable", None) if is_bar else value


def _is_loader(value: Any) -> bool:
    kind = type(value)
    is_container = isinstance(value, (Sequence, Mapping, Set)) or hasattr(kind, "__array__")
    has_own_epochs = inspect.isfunction(getattr(kind, "__iter__", None)) and not is_container
    return has_own_epochs and hasattr(kind, "__len__") and not hasattr(kind, "forward")
