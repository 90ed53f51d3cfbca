"""Loops that a plainer way of counting gets wrong."""

import pickle

import pytest
import torch
from support.marks import longest
from support.observing import assert_paced, script

pytestmark = pytest.mark.slow


def odd(name, *keys):
    return script(f"{{python}} odd_loops.py {name}", *keys)


@pytest.mark.parametrize(
    ("name", "units", "batch_size", "accumulate"),
    [
        ("time_first", 700, 20, 1),
        ("critic_steps", 8, 8, 1),
        ("first_guess", 8, 8, 1),
        longest("prompt_tuning", 32, 8, 4),
        longest("causal_mask", 64, 8, 1),
        longest("optimizer_subclass", 8, 8, 1),
        longest("joined_views", 8, 8, 1),
        longest("text_twice", 40, 8, 1),
        longest("square_batches", 5, 2, 1),
        longest("clients", 8, 8, 1),
        longest("online_probe", 8, 8, 1),
        longest("lists_of_images", 8, 8, 1),
    ],
)
def test_the_count(rig, name, units, batch_size, accumulate):
    measured = assert_paced(rig.sample(*odd(name)), units, 0.05)
    assert (measured.seen_batch_size, measured.seen_accumulate) == (batch_size, accumulate)
    assert measured.evaluating_s == 0


@pytest.mark.gpu
def test_tokens_are_counted_without_waiting_for_the_device(gpu_rig):
    assert assert_paced(gpu_rig.sample(*odd("masks_on_a_gpu")), 16, 0.05).clock == "device"


def test_the_wait_for_a_loader_is_not_left_out_with_an_evaluation(rig):
    measured = assert_paced(rig.sample(*odd("short_epochs", "steps=10")), 8, 0.1)
    assert measured.steps == 12 and measured.epoch_start_s > 0.35  # its workers sleep for 0.4 s


@pytest.mark.parametrize(
    ("how", "steps", "start_s", "epoch_steps"),
    [
        ("zipped", 8, 1.2, 20),
        ("apart", 8, 0.4 + 0.8 / 4, 20),
        longest("zipped", 24, 1.2, 20),
        longest("cycled", 8, 1.2, 80),
        longest("only_cycled", 8, None, None),
    ],
)
def test_the_starts_of_two_loaders(rig, how, steps, start_s, epoch_steps):
    measured = rig.sample(*odd(f"two_loaders {how}", f"steps={steps}")).measurement
    assert measured.epoch_steps == epoch_steps
    assert measured.epoch_start_s == pytest.approx(start_s, abs=0.15)


def test_a_save_in_a_thread_is_waited_for(rig, tmp_path):
    assert rig.sample(*odd(f"saves_in_a_thread {tmp_path}/last")).status == "ok"
    assert pickle.loads((tmp_path / "last").read_bytes())[1] == 0


@pytest.mark.longest
def test_a_hooked_function_can_still_be_sent_to_another_process(rig, tmp_path):
    assert rig.sample(*odd(f"saves_in_a_process {tmp_path}/last")).status == "ok"
    assert torch.load(tmp_path / "last") == [1]
