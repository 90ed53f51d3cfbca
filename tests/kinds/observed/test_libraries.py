"""Scripts that train through the real Trainer, TRL, Lightning, Accelerate, DeepSpeed and Keras."""

import pytest
from support.marks import longest
from support.observing import assert_paced, script

pytestmark = pytest.mark.slow


def through(library, gpus, launcher="{python}", more=""):
    return script(
        f"{launcher} libraries.py {library} {{scratch}} {more}", f"gpus={gpus}", "steps=5"
    )


@pytest.mark.parametrize(
    ("library", "gpus"),
    [("trainer", 1), longest("trainer", 2), longest("trl", 1), longest("trl", 2)],
)
def test_the_trainers_tokens_are_counted_without_their_padding(rig, library, gpus):
    sample = rig.sample(*through(library, gpus, "torchrun" if gpus > 1 else "{python}"))
    measured = assert_paced(sample, gpus * 2 * 8 * 6, 0.2)
    assert (sample.unit, measured.seen_batch_size, measured.seen_accumulate) == ("tokens", 8, 2)
    assert (measured.saving_s > 0) == (library == "trainer") and measured.flops_per_example
    assert (measured.parameters < measured.total_parameters) == (library == "trl")


@pytest.mark.longest
def test_a_trainers_own_count_of_padded_tokens_is_refused(rig):
    reason = rig.stopped(*through("trainer", 1, more="logs")[:2], "command.format=transformers")
    assert "62% of the tokens that the Trainer counts are padding" in reason


@pytest.mark.parametrize("gpus", [longest(1), 2])
def test_lightning_starts_its_own_ranks(rig, gpus):
    measured = assert_paced(rig.sample(*through("lightning", gpus, more="{gpus}")), 16 * gpus, 0.2)
    assert measured.seen_accumulate == 2 and measured.evaluating_s > 0.1
    assert measured.flops_per_example == 6 * (16 * 64 + 64) - 2 * 16 * 64


@pytest.mark.longest
def test_lightnings_limit_is_the_length_of_an_epoch(rig):
    measured = rig.sample(*through("short_epochs", 1, more="1")).measurement
    assert measured.epoch_steps == 20 and measured.epoch_start_s == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(("launcher", "gpus"), [("accelerate launch", 1), longest("torchrun", 2)])
def test_accelerate(rig, launcher, gpus):
    measured = assert_paced(rig.sample(*through("accelerate", gpus, launcher)), 16 * gpus, 0.2)
    assert (measured.seen_accumulate, measured.seen_precision) == (2, "bf16")


@pytest.mark.longest
def test_accelerate_launch_starts_one_process_on_cpus(rig):
    reason = rig.stopped(*through("accelerate", 2, "accelerate launch"))
    assert "given 2 devices and trained on 1" in reason and "Use torchrun" in reason


@pytest.mark.longest
@pytest.mark.gpu(2)
def test_accelerate_launch_on_gpus(gpu_rig):
    assert_paced(gpu_rig.sample(*through("accelerate", 2, "accelerate launch")), 32, 0.2)


@pytest.mark.parametrize(("stage", "gpus"), [(3, 1), longest(1, 1), longest(2, 2), longest(3, 2)])
def test_deepspeed(rig, stage, gpus):
    sample = rig.sample(*through("deepspeed", gpus, "deepspeed --no_local_rank", stage))
    measured = assert_paced(sample, 16 * gpus, 0.2)
    assert (measured.seen_accumulate, measured.parameters) == (2, 17 * 32 + 33 * 4)


@pytest.mark.parametrize(
    "more",
    ["tensorflow", longest("tensorflow generator"), longest("torch"), longest("torch generator")],
)
def test_keras(rig, more):
    measured = assert_paced(rig.sample(*through("keras", 1, more=more)), 16, 0.2)
    assert (measured.seen_accumulate, measured.parameters) == (2, 17 * 4)
    assert measured.evaluating_s > 0.1
