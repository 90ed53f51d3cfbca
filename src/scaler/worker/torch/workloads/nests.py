"""Batches of any shape: tensors inside lists, tuples and mappings."""

import copy
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from torch import Tensor

Nest = Any


def map_tensors(change: Callable[[Tensor], Tensor], nest: Nest) -> Nest:
    """New containers of the same kinds. Whatever is not a tensor stays as it is."""
    if isinstance(nest, Tensor):
        return change(nest)
    if isinstance(nest, Mapping):
        changed = copy.copy(nest) if isinstance(nest, MutableMapping) else {}
        changed.update({key: map_tensors(change, value) for key, value in nest.items()})
        return changed
    if isinstance(nest, list | tuple):
        items = [map_tensors(change, item) for item in nest]
        is_named = hasattr(nest, "_fields")
        return type(nest)(*items) if is_named else type(nest)(items)
    return nest


def leaves_of(nest: Nest) -> Iterator[Any]:
    if isinstance(nest, Mapping | list | tuple):
        for item in nest.values() if isinstance(nest, Mapping) else nest:
            yield from leaves_of(item)
    else:
        yield nest


def tensors_of(nest: Nest) -> list[Tensor]:
    return [leaf for leaf in leaves_of(nest) if isinstance(leaf, Tensor)]


def is_pair(nest: Nest) -> bool:
    return isinstance(nest, list | tuple) and len(nest) == 2


def lengths_in(nest: Nest) -> dict[tuple[Any, ...], int]:
    """The lengths that could count a batch's examples, by where they are, the likeliest first.

    Those are the lengths of its columns, then those of their parts, as in `((ids, mask), labels)`,
    and last its own, in case it is a plain list of examples.
    """
    columns = _parts((), nest)
    inner = [part for place, column in columns for part in _parts(place, column)]
    return {
        place: len(part)
        for place, part in (*columns, *inner, ((), nest))
        if isinstance(part, list | tuple) or (isinstance(part, Tensor) and part.dim())
    }


def length_at(nest: Nest, place: tuple[Any, ...]) -> int:
    for key in place:
        nest = nest[key]
    return len(nest)


def _parts(place: tuple[Any, ...], nest: Nest) -> list[tuple[tuple[Any, ...], Nest]]:
    if isinstance(nest, Mapping):
        return [((*place, key), value) for key, value in nest.items()]
    if isinstance(nest, list | tuple):
        return [((*place, index), item) for index, item in enumerate(nest)]
    return []
