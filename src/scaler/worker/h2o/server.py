"""A private H2O server that talks to nobody but this process."""

import contextlib
import os
import re
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

START_TIMEOUT_S = 180
LISTENING = re.compile(r"Open H2O Flow in your web browser: (http://127\.0\.0\.1:\d+)")


@contextlib.contextmanager
def connected() -> Iterator[None]:
    """Start a server on this process's cores, and connect the `h2o` module to it.

    `h2o.init` would attach to any server that is already running, or start one that looks for
    peers by multicast and has Java's assertions on.
    """
    os.environ["DO_NOT_TRACK"] = "1"
    os.environ["no_proxy"] = "127.0.0.1"
    import h2o

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log = folder / "server.log"
        with log.open("w") as output:
            java = subprocess.Popen(_command(folder), cwd=folder, stdout=output, stderr=output)
        try:
            h2o.connect(url=_wait_for_url(java, log), verbose=False)
            h2o.no_progress()
            with h2o.connection():
                yield
        finally:
            java.kill()
            java.wait()


def _command(folder: Path) -> list[str]:
    peers = folder / "peers"
    peers.touch()  # any list of peers, even an empty one, turns multicast off
    return [
        "java",
        "-Dsys.ai.h2o.telemetry.disabled=true",
        f"-Djava.io.tmpdir={folder}",
        "-XX:-UsePerfData",  # or a killed JVM leaves a file in /tmp
        *("-jar", str(files("h2o") / "backend/bin/h2o.jar")),
        *("-name", uuid.uuid4().hex),
        *("-ip", "127.0.0.1", "-web_ip", "127.0.0.1", "-flatfile", str(peers)),
        *("-nthreads", str(len(os.sched_getaffinity(0)))),
        *("-ice_root", str(folder)),
        "-allow_unsupported_java",
    ]


def _wait_for_url(java: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + START_TIMEOUT_S
    while java.poll() is None and time.monotonic() < deadline:
        text = log.read_text(errors="replace")
        if (match := LISTENING.search(text)) and "Cloud of size 1 formed" in text:
            return match[1]
        time.sleep(0.1)
    raise RuntimeError(f"H2O did not start:\n{log.read_text(errors='replace')[-2000:]}")
