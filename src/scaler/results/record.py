"""`samples.jsonl`: appended durably by one writer, and read by anyone at any time."""

import dataclasses
import functools
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import TracebackType
from typing import Self

import filelock
import pydantic

from scaler.errors import UsageError
from scaler.results.sample import Sample
from scaler.results.secrets import redact

FORMAT = 1
RECORD = "samples.jsonl"
CURRENT = b'{"format":%d,' % FORMAT

_SAMPLE = pydantic.TypeAdapter(Sample)

log = logging.getLogger(__name__)


def read_samples(path: Path) -> Iterator[Sample]:
    """The samples in a results folder or a record, oldest first. A torn line costs only itself."""
    path = path / RECORD if path.is_dir() else path
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                if not line.startswith(CURRENT) and (found := json.loads(line)["format"]) > FORMAT:
                    raise UsageError(
                        f"{path}, line {number}, has format {found} and this scaler "
                        f"reads up to {FORMAT}. Upgrade scaler."
                    )
                yield _SAMPLE.validate_json(line)
            except (ValueError, KeyError, TypeError):
                _warn_once(f"{path}, line {number}, is torn or damaged and is left out.")


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def encode(sample: Sample) -> bytes:
    data = {"format": FORMAT, **dataclasses.asdict(sample)}
    data["note"], data["command"] = redact(sample.note), redact(sample.command)
    data["settings"] = {
        key: redact(value) if isinstance(value, str) else value
        for key, value in sample.settings.items()
    }
    line = json.dumps(data, separators=(",", ":"), allow_nan=False, ensure_ascii=False)
    return line.encode(errors="replace") + b"\n"


class Record:
    """The writer of a results folder. The system drops its lock when the process dies."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = filelock.FileLock(folder / ".lock", timeout=0)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            self._file = (folder / RECORD).open("a+b", buffering=0)
        except filelock.Timeout:
            raise UsageError(
                f"another scaler is writing to {folder}. Wait for it, or choose another out=."
            ) from None
        except OSError as error:
            raise UsageError(
                f"cannot write to out={folder}: {error.strerror}. Choose a writable folder."
            ) from None
        directory = os.open(folder, os.O_RDONLY)
        os.fsync(directory)  # a new file's name is not durable until its folder is
        os.close(directory)

    def append(self, sample: Sample) -> None:
        self.append_line(encode(sample))

    def append_line(self, line: bytes) -> None:
        end = self._file.seek(0, os.SEEK_END)
        if end and os.pread(self._file.fileno(), 1, end - 1) != b"\n":
            line = b"\n" + line  # close a torn line, so that it does not take this one with it
        while line:
            line = line[self._file.write(line) :]
        os.fsync(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._file.close()
        self._lock.release()
