"""The real TensorFlow looks for GPUs through a simulated driver, and says why it finds none."""

import subprocess
from pathlib import Path

import pytest

from scaler.worker.diagnosis import start_up_fix

SUCCESS, OUT_OF_MEMORY, NO_DEVICE, SYSTEM_NOT_READY = 0, 2, 100, 802
CREATE = "scaler env create tensorflow-gpu"


@pytest.fixture
def driver(tmp_path):
    """Builds the libraries of a driver whose `cuInit` returns `status`."""

    def build(status):
        libraries = [tmp_path / name for name in ("libcuda.so.1", "libnvidia-ml.so.1")]
        for library in libraries:
            options = ["-shared", "-fPIC", f"-DINIT_STATUS={status}", f"-Wl,-soname,{library.name}"]
            source = Path(__file__).with_name("driver.c")
            subprocess.run(["cc", *options, "-o", library, source], check=True)
        return [str(library) for library in libraries]

    return build


@pytest.fixture
def inside(rig):
    """Runs a function of `finding.py` in a new TensorFlow process."""
    return lambda name, *arguments: rig.call(
        "tensorflow", f"worker.tensorflow.finding:{name}", *arguments
    )


@pytest.fixture
def with_libraries(rig):
    """Like `inside`, in the environment that has TensorFlow's CUDA wheels."""
    return lambda name, *arguments: rig.call(
        "tensorflow", f"worker.tensorflow.finding:{name}", *arguments, environment="tensorflow-gpu"
    )


def test_without_its_libraries_the_fix_is_their_environment(inside, driver):
    problem, missing = inside("probed_without_libraries", driver(SUCCESS))
    assert "libcusolver" in missing
    assert "libcusolver" in problem and CREATE in problem


def test_error_802_is_not_blamed_on_the_libraries(inside, driver):
    problem = inside("probed_for_gpus", driver(SYSTEM_NOT_READY))
    assert "Fabric Manager" in problem and CREATE not in problem


def test_a_driver_with_no_room_to_start_is_not_blamed_on_the_libraries(inside, driver):
    problem = inside("probed_for_gpus", driver(OUT_OF_MEMORY))
    assert problem.endswith(start_up_fix("out of memory"))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("InternalError", "cudaSetDevice() on GPU:0 failed. Status: out of memory"),
        ("ResourceExhaustedError", "OOM when allocating tensor with shape[1]"),
    ],
)
def test_nor_is_a_card_that_another_program_has_filled(inside, kind, message):
    problem = inside("probed_with_an_operation_that_fails", kind, message)
    assert message in problem and problem.endswith(start_up_fix("out of memory"))


@pytest.mark.environment("tensorflow-gpu")
def test_in_its_environment_a_rank_finds_the_gpu_and_rows_name_the_installed_libraries(
    with_libraries, job, driver
):
    data = job("model=mlp", "gpus=1", hardware="cuda")
    opened, recorded, installed = with_libraries("found_with_the_libraries", data, driver(SUCCESS))
    assert [device.rpartition("device:")[2] for device in opened] == ["GPU:0"]
    runtime, cudnn, nccl = installed
    major, minor, patch = map(int, cudnn.split(".")[:3])
    assert runtime.startswith(recorded["cuda"] + ".")
    assert recorded["cudnn"] == f"{major}{minor:02}{patch:02}"
    assert recorded["nccl"] == nccl


@pytest.mark.environment("tensorflow-gpu")
@pytest.mark.parametrize(("status", "cause"), [(NO_DEVICE, "error 100"), (SUCCESS, "driver")])
def test_an_environment_that_is_whole_is_not_advised_again(with_libraries, driver, status, cause):
    problem = with_libraries("probed_for_gpus", driver(status))
    assert cause in problem and CREATE not in problem


@pytest.mark.environment("tensorflow-gpu")
def test_the_real_nccl_gives_its_last_error(with_libraries):
    assert "comm argument is NULL" in with_libraries("nccl_error_after_a_bad_call")


@pytest.mark.environment("tensorflow-gpu")
def test_cudnn_can_reach_the_compiler_for_its_kernels(with_libraries):
    assert with_libraries("compiled_with_nvrtc") == SUCCESS
