"""The CUDA branches: on fake tensors anywhere, and for real where there are GPUs."""

import pytest
from rig import specimen

from scaler.plan import plan_sweep

STRATEGIES = ["ps_cpu", "ps_gpu", "replicated_cpu", "replicated_gpu", "nccl"]
OUTPUT = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}


@pytest.mark.parametrize(
    ("precision", "compression"),
    [("fp32", "none"), ("tf32", "bf16"), ("fp16", "none"), ("bf16", "fp16")],
)
@pytest.mark.parametrize("strategy", [*STRATEGIES[:4], "independent"])
def test_a_step_on_fake_gpus(rig, strategy, precision, compression):
    implementation = (
        plan_sweep([f"strategy={strategy}"]).configs[0].strategy.implementation["torch"]
    )
    seen = rig.call(
        "torch", "torch_probes:step_on_fake_gpus", implementation, precision, compression
    )
    through_host = strategy.endswith("_cpu")
    assert seen["weights"] == ["cuda:1"]
    assert seen["state"] == ["cpu" if strategy == "ps_cpu" else "cuda:1"]
    assert seen["output"] == f"torch.{OUTPUT[precision]}"
    assert seen["tf32"] == [precision == "tf32"] * 2
    assert seen["autotuned"]
    assert seen["pinned"] == 2 * through_host
    assert seen["host_waits"] == seen["buckets"] * through_host
    assert seen["device_waits"] == 0


def test_a_graph_is_captured_once_and_replayed_on_new_inputs(rig):
    assert rig.call("torch", "torch_probes:replay_a_graph", 10) == {
        "python_calls": 3 + 1,
        "captures": 1,
        "replays": 7,
        "last_input": 9,
    }


def test_a_torch_that_cannot_reach_a_gpu_says_why(rig):
    found = rig.call("torch", "torch_probes:probe_without_gpus")
    assert "cannot use the GPUs" in found["problem"]
    assert found["gpus"] == 0


@pytest.mark.parametrize("count", [pytest.param(n, marks=pytest.mark.gpu(n)) for n in (1, 2)])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_weights_on_gpus(rig, strategy, count):
    on_gpus = ["hardware=cuda", f"strategy={strategy}", f"gpus={count}", "bucket_mb=0.0005"]
    for precision, tolerance in [("fp32", 1e-5), ("fp16", 1e-2)]:
        results = rig.verify(*specimen("plain"), *on_gpus, f"precision={precision}")
        assert max(result.error for result in results) <= tolerance


@pytest.mark.parametrize("count", [pytest.param(n, marks=pytest.mark.gpu(n)) for n in (1, 2)])
@pytest.mark.parametrize("strategy", ["ps_gpu", "replicated_gpu", "nccl"])
def test_a_cuda_graph_trains_like_eager(rig, strategy, count):
    options = ["compile=cuda_graph", "steps_per_call=2", "steps=20", "precision=fp32"]
    results = rig.verify(
        *specimen("plain"), "hardware=cuda", f"strategy={strategy}", f"gpus={count}", *options
    )
    assert max(result.error for result in results) <= 1e-4


@pytest.mark.gpu
def test_resnet50_on_a_gpu(rig):
    samples = rig.samples(
        "hardware=cuda", "model=resnet50", "precision=fp32,fp16", "layout=nhwc,nchw", "steps=20"
    )
    assert [sample.status for sample in samples] == ["ok"] * 4
    for sample in samples:
        measured = sample.measurement
        assert (measured.clock, measured.transport) == ("device", "nccl")
        assert sum(measured.step_ms) == pytest.approx(1000 * measured.wall_s, rel=0.05)


@pytest.mark.gpu
def test_the_lstm_switch_and_running_out_of_gpu_memory(rig):
    samples = rig.samples("hardware=cuda", "model=lstm", "model.cudnn=true,false", "steps=5")
    kernels = {s.settings["model.cudnn"]: s.measurement.lstm_kernel for s in samples}
    assert kernels == {True: "cudnn", False: "generic"}
    assert rig.sample("hardware=cuda", "model=vgg16", "batch_size=8192").status == "oom"
