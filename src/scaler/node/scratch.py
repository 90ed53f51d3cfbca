"""Temporary folders that go away even if their owner is killed."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

# `read` returns when the owner's end of the pipe closes. Its processes get a second to end too.
JANITOR = 'read -r _; sleep 1; rm -rf -- "$0"'


@contextlib.contextmanager
def scratch_folder(prefix: str, parent: str | None = None) -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
    with subprocess.Popen(
        ["/bin/sh", "-c", JANITOR, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    ) as janitor:
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            janitor.kill()
