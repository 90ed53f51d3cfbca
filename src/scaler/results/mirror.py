"""A copy of the results folder at an fsspec URL, from which a sweep can resume anywhere."""

import logging
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

from scaler.errors import UsageError
from scaler.results.record import RECORD, Record

log = logging.getLogger(__name__)


class Mirror:
    """Uploads run beside the sweep. One that fails is tried again with the next."""

    def __init__(self, url: str, record: Record) -> None:
        import fsspec  # most sweeps have no mirror

        self._folder = record.folder
        self._name = re.sub(r"://[^/@]+@", "://", url)
        self._thread = ThreadPoolExecutor(1)
        self._lock = Lock()
        self._pending: set[str] = set()
        try:
            self._remote, self._root = fsspec.url_to_fs(url)
            self._restore(record)
            self._upload(RECORD)
        except Exception as error:  # each file system has errors of its own
            raise UsageError(
                f"cannot use mirror={self._name}: {error}. Check the URL and your credentials."
            ) from None

    def push(self, names: Iterable[str]) -> None:
        """Copy these files, and the record."""
        with self._lock:
            self._pending.update(names, [RECORD])
        self._thread.submit(self._flush)

    def close(self) -> None:
        self.push(file.name for file in self._folder.glob("[!.]*") if file.is_file())
        self._thread.shutdown()

    def _restore(self, record: Record) -> None:
        """Fetch what only the mirror has, and queue what only this folder has."""
        names = {
            path.removeprefix(self._root).lstrip("/") for path in self._remote.find(self._root)
        }
        if RECORD in names:
            have = set((self._folder / RECORD).read_bytes().splitlines())
            for line in self._remote.cat_file(f"{self._root}/{RECORD}").split(b"\n")[:-1]:
                if line not in have:
                    record.append_line(line + b"\n")
        logs = {name for name in names if name.startswith("logs/") and ".." not in Path(name).parts}
        local = {
            str(f.relative_to(self._folder))
            for f in self._folder.glob("logs/**/*.*")
            if f.is_file()
        }
        for name in logs - local:
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            self._remote.get_file(f"{self._root}/{name}", str(self._folder / name))
        self._pending |= local - logs

    def _flush(self) -> None:
        with self._lock:
            names, self._pending = self._pending, set()
        try:
            for name in sorted(names, key=lambda name: name != RECORD):
                self._upload(name)
        except Exception as error:
            log.warning("The mirror at %s is behind: %s", self._name, error)
            with self._lock:
                self._pending |= names

    def _upload(self, name: str) -> None:
        target = f"{self._root}/{name}"
        self._remote.makedirs(target.rpartition("/")[0], exist_ok=True)
        # Through another name, so that a head lost in mid-upload leaves the last copy whole.
        self._remote.pipe_file(f"{target}.part", (self._folder / name).read_bytes())
        self._remote.mv(f"{target}.part", target)
