import functools
import os
import signal

import pytest
from isolation import ISOLATED
from rig import Rig, run_scaler

from scaler import envs
from scaler.hardware.inventory import read_inventory


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_configure():
    # Under nohup or `&` these are ignored. Children would inherit that, but not a handler.
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@functools.cache
def gpu_count():
    return len(read_inventory().gpus)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("slow: `make test-all` runs it")
    if item.get_closest_marker("offline") and not ISOLATED:
        pytest.skip("needs a network namespace, to keep it from contacting other hosts")
    for marker in item.iter_markers("gpu"):
        needed = marker.args[0] if marker.args else 1
        if gpu_count() < needed:
            pytest.skip(f"needs {needed} NVIDIA GPU(s), and this machine has {gpu_count()}")
    for marker in item.iter_markers("environment"):
        name = marker.args[0]
        if not any(envs.interpreter(name, f) for f in ("torch", "tensorflow", "h2o")):
            pytest.skip(f"needs `scaler env create {name}`")


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    """One node agent for the whole session, so that each framework is imported once."""
    rig = Rig(tmp_path_factory)
    yield rig
    rig.close()


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in an empty folder."""
    return functools.partial(run_scaler, cwd=tmp_path)


@pytest.fixture(autouse=True)
def no_outside_cluster(monkeypatch):
    if "RAY_ADDRESS" in os.environ:
        monkeypatch.delenv("RAY_ADDRESS")
