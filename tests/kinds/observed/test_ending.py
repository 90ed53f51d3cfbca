"""However a script is ended, its checkpoint is whole, and no process or handler is left to run."""

import os
import pickle
import random
import signal
import time

import pytest
import torch
from support.marks import longest
from support.observing import assert_paced, script
from support.rig import eventually, is_running, start

pytestmark = pytest.mark.slow


def assert_whole(folder, ranks):
    steps = {torch.load(folder / f"weights{r}.pt", weights_only=False)[0] for r in range(ranks)}
    steps |= {pickle.loads((folder / f"step{r}.pkl").read_bytes()) for r in range(ranks)}
    assert len(steps) == 1 and not (folder / "handled").exists()


def test_after_its_window(rig, tmp_path):
    sample = rig.sample(*script(f"{{python}} plain.py saves saving=0.2 out={tmp_path}", "steps=4"))
    assert (
        assert_paced(sample, 8, 0.06).saving_s > 0.8 and "left" not in sample.note.split("rate")[1]
    )
    assert_whole(tmp_path, ranks=1)


@pytest.mark.parametrize("seed", [0, 1, *map(longest, range(2, 50))])
def test_at_a_random_moment(tmp_path, seed):
    number = (signal.SIGKILL, signal.SIGINT, signal.SIGTERM)[seed % 3]
    ranks = 2 if seed % 4 == 0 else 1
    launcher = "torchrun" if ranks > 1 else "{python}"
    keys = script(f"{launcher} plain.py saves saving=0.05 seconds=0.01", "steps=100000")
    where = ("cluster=none", "hardware=cpu", "oversubscribe=true", f"gpus={ranks}", "out=r")
    driver = start(*keys, *where, cwd=tmp_path)
    eventually((tmp_path / "weights0.pt").exists, 120)
    time.sleep(random.Random(seed).random())
    family = driver.children(recursive=True)
    os.killpg(driver.pid, number)
    driver.communicate(timeout=120)
    eventually(lambda: not any(map(is_running, family)))
    assert_whole(tmp_path, ranks)


def test_when_scalers_own_processes_are_killed(tmp_path):
    """A Ray node that is killed takes the agent and the fork server with it."""
    keys = script("{python} plain.py saves saving=0.05 seconds=0.01", "steps=100000")
    driver = start(*keys, "cluster=none", "hardware=cpu", "gpus=1", "out=r", cwd=tmp_path)
    eventually((tmp_path / "weights0.pt").exists, 120)
    family = driver.children(recursive=True)
    for process in (*driver.children(), driver):
        process.kill()
    driver.communicate(timeout=120)
    try:
        eventually(lambda: not any(map(is_running, family)))
    finally:
        for process in filter(is_running, family):
            process.kill()
    assert_whole(tmp_path, ranks=1)
