"""Files and folders, recognised by their content and read into results."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scaler.results.pooling import pool
from scaler.results.record import RECORD, read_samples
from scaler.results.result import Result
from scaler.results.sample import Sample


def read_folder(folder: Path, nodes: dict[str, Any] | None = None) -> list[Result]:
    """The results of one results folder. `nodes` receives each node's inventory."""

    def samples() -> Iterator[Sample]:
        for sample in read_samples(folder):
            if nodes is not None:
                nodes.update(sample.details)
            yield sample

    return pool(samples(), folder.resolve().name) if (folder / RECORD).exists() else []
