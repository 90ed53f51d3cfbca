"""Files and folders, recognised by their content and read into results."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import charset_normalizer

from scaler.declaring import Tag
from scaler.errors import UsageError, suggest
from scaler.importers import logs
from scaler.importers.grids import find_grids
from scaler.importers.numbers import DecimalMark
from scaler.importers.tables import read_grid
from scaler.importers.vocabulary import SETTINGS, is_setting, key_of, settings_from, with_strategy
from scaler.results.notes import Note
from scaler.results.pooling import Loaded, merge_runs, read_record
from scaler.results.record import RECORD
from scaler.results.result import Observed, Result, Summary, known
from scaler.serial import Scalar
from scaler.settings import tagged

MAX_BYTES = 32 * 2**20  # of a table or a log; a record is streamed, and has no limit
MAX_FILES = 20_000  # under one folder
# What editors and shells write. Given every encoding, the library takes ± for Japanese.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
ANY_MESS = 100.0  # tables and logs are mostly symbols, which the library would refuse as not prose

_COUNTS = ("gpus", "batch_size", "global_batch_size", "samples", "nodes")
_RECORD_LINE = re.compile(rb'^\{"format": ?\d+, ?"trial":', re.MULTILINE)

log = logging.getLogger(__name__)


class _Unrecognised(UsageError):
    """Fatal for a file that the user named, and a remark for one found in a folder."""


def load(
    paths: Sequence[Path], assume: Mapping[str, str], decimal: DecimalMark | None = None
) -> Loaded:
    """Any mix of results folders, tables and logs. `assume` supplies what they do not say."""
    reader = _Reader({_assumed_key(key, value): value for key, value in assume.items()}, decimal)
    for path in paths:
        try:
            reader.read(path.expanduser())
        except OSError as error:
            raise UsageError(f"cannot read {error.filename or path}: {error.strerror}.") from None
    results = reader.results()
    for key, value in reader.settings.items():
        if results and all(result.settings.get(key) != value for result in results):
            log.warning("%s=%s changed nothing: it only fills in what is unknown.", key, value)
    return Loaded(results, reader.nodes)


def _assumed_key(name: str, value: str) -> str:
    key = "data" if key_of(name) == "data_type" else key_of(name) or name
    if not is_setting(key) and key not in (*_COUNTS, "transport"):
        raise UsageError(f"cannot set {name!r}. {suggest(name, (*SETTINGS, *_COUNTS, 'device'))}")
    if not value or (key in _COUNTS and not re.fullmatch(r"[1-9][0-9]{0,8}", value)):
        wanted = "a whole number of one or more" if key in _COUNTS else "a value"
        raise UsageError(f"cannot set {name}={value}: give {wanted}.")
    return key


class _Reader:
    def __init__(self, assumed: Mapping[str, str], decimal: DecimalMark | None) -> None:
        self._assumed, self._decimal = assumed, decimal
        texts = {key: text for key, text in assumed.items() if is_setting(key)}
        # Only what was typed: `strategy=ps_cpu` must not bring its `ps_server` to other rows.
        implied = set(tagged(Tag.STRATEGY)) - texts.keys()
        self.settings = {k: v for k, v in settings_from(texts).items() if k not in implied}
        self.nodes: dict[str, Any] = {}
        self._seen: set[Path] = set()
        self._sources: dict[Path, list[Result]] = {}  # a log's source is its folder
        self._log_folders: dict[Path, Path] = {}

    def read(self, path: Path) -> None:
        if not path.is_dir():
            self._read_file(path)
            return
        files, ignored = list(_files_under(path)), []
        for file in files:
            try:
                self._read_file(file)
            except _Unrecognised:
                ignored.append(file.name)
        if len(ignored) == len(files):
            raise UsageError(f"{path} holds no {RECORD}, table or log that scaler knows.")
        if ignored:
            names = ", ".join(ignored[:3])
            if len(ignored) > 3:
                names += f" and {len(ignored) - 3} more"
            log.warning("%s: not a table or a log that scaler can read: %s.", path, names)

    def results(self) -> list[Result]:
        """Every source's results, under series names that no two sources share."""
        for folder in self._log_folders.values():
            self._sources[folder] = merge_runs(self._sources[folder])
        uses = Counter(
            name for found in self._sources.values() for name in {r.series for r in found}
        )
        return [
            replace(result, series=_qualified(path, result.series))
            if uses[result.series] > 1
            else result
            for path, found in self._sources.items()
            for result in found
        ]

    def _read_file(self, path: Path) -> None:
        if path.resolve() in self._seen:
            return
        with path.open("rb") as file:
            data = file.read(2**16)
            is_record = path.is_file() and (path.name == RECORD or _RECORD_LINE.search(data))
            if not is_record and path.stat().st_size <= MAX_BYTES:
                data += file.read(MAX_BYTES)
        if is_record:
            self._read_record(path)
        elif max(len(data), path.stat().st_size) > MAX_BYTES:
            raise _Unrecognised(
                f"{path} is over {MAX_BYTES // 2**20} MB, the limit for a table or a log. Split it."
            )
        else:
            self._read_text(path, _decoded(data, path))
        self._seen.add(path.resolve())

    def _read_record(self, path: Path) -> None:
        loaded = read_record(path)
        self.nodes.update(loaded.nodes)
        self._sources[path] = [
            replace(result, settings=self._supplied(result.settings)) if self.settings else result
            for result in loaded.results
        ]

    def _read_text(self, path: Path, text: str) -> None:
        if grids := [grid for grid in find_grids(text, str(path)) if grid.lines]:
            self._sources[path] = []
            for number, grid in enumerate(grids, 1):
                series = f"{path.name}, table {number}" if len(grids) > 1 else path.name
                found = read_grid(grid, str(path), series, self._assumed, self._decimal)
                self._sources[path] += found
        elif log_format := logs.recognise(text):
            folder = self._log_folders.setdefault(path.parent.resolve(), path.parent)
            result = self._logged(logs.read_log(text, log_format), path)
            self._sources.setdefault(folder, []).append(result)
        else:
            raise _Unrecognised(
                f"{path} is not a results folder, a tf_cnn_benchmarks or Horovod log, or a table "
                "with rows under a header such as `gpu,mean` (devices, and the job's images/sec)."
            )

    def _logged(self, run: logs.Log, path: Path) -> Result:
        stated = known({**run.settings, "gpus": run.gpus, "batch_size": run.batch_size})
        settings = self._supplied(stated)
        if "gpus" not in settings:
            cause = run.note or "the log does not say how many devices ran. Add --set gpus=N"
            raise UsageError(f"{path}: {cause}.")
        return Result(
            series=path.parent.resolve().name,
            settings=settings,
            status=run.status,
            summary=Summary.of([run.throughput]) if run.throughput else None,
            notes=(Note(run.note),) if run.note else (),
            observed=Observed(transport=run.transport or self._assumed.get("transport")),
            log=str(path),
        )

    def _supplied(self, settings: Mapping[str, Scalar]) -> dict[str, Scalar]:
        return with_strategy({**self.settings, **with_strategy(settings)})


def _files_under(folder: Path) -> Iterator[Path]:
    """A results folder counts as its record: all else in it is derived, or a rank's log."""
    count = 0
    for parent, folders, files in os.walk(folder):
        folders[:] = [] if RECORD in files else sorted(f for f in folders if not f.startswith("."))
        files = [RECORD] if RECORD in files else sorted(f for f in files if not f.startswith("."))
        count += len(files)
        if count > MAX_FILES:
            raise UsageError(f"{folder} holds over {MAX_FILES:,} files. Name the ones to read.")
        yield from (path for name in files if (path := Path(parent, name)).is_file())


def _qualified(path: Path, series: str) -> str:
    place = path.parent if path.name == RECORD else path
    return str(place) if place.name == series else f"{place}: {series}"


def _decoded(data: bytes, path: Path) -> str:
    """Text with plain line ends and spaces, from any encoding that editors and shells write."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise _Unrecognised(f"{path} is a workbook or an archive. Save it as CSV, or unpack it.")
    match = charset_normalizer.from_bytes(data, threshold=ANY_MESS, cp_isolation=ENCODINGS).best()
    if match is None:
        raise _Unrecognised(
            f"{path} is not text in an encoding that scaler reads. Save it as UTF-8."
        )
    text = str(match)
    text = re.sub("[\xa0\u2007\u2009\u202f]", " ", re.sub("[\ufeff\u200b\x00\x1a]", "", text))
    return unicodedata.normalize("NFC", re.sub(r"\r*\n|\r", "\n", text))
