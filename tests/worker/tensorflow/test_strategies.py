"""Each strategy reaches the right weights, by the route that its name promises."""

import pytest

SERVERS = ["ps_cpu", "ps_gpu"]
EXCHANGING = [*SERVERS, "replicated_cpu", "replicated_gpu", "allreduce"]
HOST, FIRST, SECOND = "CPU:0", "CPU:1", "CPU:2"
# `specimens.plain` has tensors of 128, 16, 256, 16, 64 and 4 elements.
PARAMETERS = 484
THREE_BUCKETS = "bucket_mb=0.001"  # of 262 elements: 4 + 64 + 16, 256, and 16 + 128


@pytest.mark.parametrize("gpus", [2, 3])
@pytest.mark.parametrize("strategy", EXCHANGING)
def test_weights_match_one_process_on_the_whole_batch(rig, custom, strategy, gpus):
    (result,) = rig.verify(*custom("plain"), f"strategy={strategy}", f"gpus={gpus}", THREE_BUCKETS)
    assert result.error < 1e-5 < 1e-2 < result.moved
    assert result.state_elements == PARAMETERS * (1 if strategy in SERVERS else gpus)


def test_independent_devices_drift_apart(rig, custom):
    (result,) = rig.verify(*custom("plain"), "strategy=independent", "gpus=2")
    assert result.error > 1e-2
    assert result.state_elements == 2 * PARAMETERS


@pytest.mark.parametrize(
    "settings",
    [
        "strategy=allreduce gpus=2 compile=eager accumulate=2",
        "strategy=ps_gpu gpus=2 compile=eager",
        "strategy=ps_cpu gpus=2 compile=xla accumulate=3",
        "strategy=allreduce gpus=2 steps_per_call=3 accumulate=2",
        "strategy=ps_gpu gpus=2 steps_per_call=3 model.optimizer.name=adam",
        "strategy=allreduce gpus=1 compile=xla steps_per_call=3",
        "strategy=ps_gpu gpus=8",  # more devices than tensors
    ],
)
def test_other_ways_to_run_a_step_reach_the_same_weights(rig, custom, settings):
    (result,) = rig.verify(*custom("plain"), *settings.split(), "steps=6")
    assert result.error < 1e-5 < 1e-2 < result.moved


@pytest.mark.parametrize(
    "settings",
    [
        "strategy=allreduce compression=fp16",
        "strategy=replicated_cpu compression=bf16",
        "strategy=ps_gpu precision=fp16",
        "strategy=replicated_gpu precision=bf16",
    ],
)
def test_half_precision_costs_a_little_accuracy(rig, custom, settings):
    (result,) = rig.verify(*custom("plain"), "gpus=2", *settings.split())
    assert 1e-6 < result.error < result.moved / 30


EVERYWHERE = [[FIRST] * 6, [SECOND] * 6]


@pytest.mark.parametrize(
    ("strategy", "weights", "sums", "updates"),
    [
        ("ps_cpu", [[HOST] * 6], {HOST: 3}, {HOST: 6}),
        (
            "ps_gpu",
            [[FIRST, SECOND, SECOND, FIRST, FIRST, FIRST]],
            {FIRST: 1, SECOND: 2},
            {FIRST: 4, SECOND: 2},
        ),
        ("replicated_cpu", EVERYWHERE, {HOST: 3}, {FIRST: 6, SECOND: 6}),
        ("replicated_gpu", EVERYWHERE, {FIRST: 2, SECOND: 1}, {FIRST: 6, SECOND: 6}),
        ("allreduce", EVERYWHERE, {FIRST: 3, SECOND: 3}, {FIRST: 6, SECOND: 6}),
        ("independent", EVERYWHERE, None, {FIRST: 6, SECOND: 6}),
    ],
)
def test_placement(inside, job, custom, strategy, weights, sums, updates):
    found = inside(
        "placement", job(*custom("plain"), f"strategy={strategy}", "gpus=2", THREE_BUCKETS)
    )
    ran = found["ran"]
    assert found["weights"] == weights
    assert found["state_is_with_weights"]
    assert ran.get("CollectiveReduceV2" if strategy == "allreduce" else "AddN") == sums
    assert ran["ResourceApplyMomentum"] == updates
    assert ran["TanhGrad"] == {FIRST: 2, SECOND: 2}
    assert set(ran["MatMul"]) == {FIRST, SECOND}
    assert found["listening"] == []


def test_even_one_device_sends_its_gradients_through_the_host(inside, job, custom):
    found = inside("placement", job(*custom("plain"), "strategy=replicated_cpu", "gpus=1"))
    assert found["ran"]["_Recv"] == {HOST: 1, FIRST: 1}


@pytest.mark.parametrize(
    ("nodes", "compression", "expected"),
    [
        (1, "none", {"op": "NcclAllReduce", "dtype": "float32", "hint": ""}),
        (2, "fp16", {"op": "CollectiveReduceV2", "dtype": "float16", "hint": "nccl"}),
    ],
)
def test_on_gpus_nccl_carries_each_gradient_once(inside, job, custom, nodes, compression, expected):
    data = job(*custom("plain"), "gpus=2", THREE_BUCKETS, f"compression={compression}")
    assert inside("traced_with_nccl", data, nodes) == [
        expected | {"device": device, "elements": elements}
        for elements in (84, 256, 144)
        for device in (FIRST, SECOND)
    ]


def test_towers_with_stateful_operations_still_run_at_the_same_time(inside, job, custom):
    data = job(*custom("meeting"), "+model.kwargs.towers=2", "gpus=2", "strategy=ps_cpu")
    assert inside("loss_after_a_call", data) > 0


def test_statistics_and_dropout_seeds_stay_with_their_device(inside, job, custom):
    data = job(*custom("noisy", "[3,8,8]"), "gpus=2", "strategy=ps_cpu")
    before, (first, second) = inside("states", data)
    assert len(before) == 5  # two means, two variances and a seed
    for start, one, other in zip(before, first, second, strict=True):
        assert start != one != other


@pytest.mark.parametrize("strategy", ["ps_gpu", "allreduce"])
def test_an_overflow_on_one_device_skips_the_update_everywhere(inside, job, custom, strategy):
    data = job(*custom("plain"), "gpus=2", "precision=fp16", f"strategy={strategy}")
    history, skipped = inside("overflow_on_one_device", data)
    assert all(replica == step[0] for step in history for replica in step)
    scales, checksums = zip(*(step[0] for step in history), strict=True)
    assert scales == (64, 32, 32, 32, 64)
    assert checksums[0] == checksums[1] != checksums[2]
    assert skipped == 1


@pytest.mark.parametrize(
    ("strategy", "transport"), [("allreduce", "ring"), ("independent", "none")]
)
def test_across_nodes(inside, job, custom, strategy, transport):
    data = job(*custom("plain"), "gpus=4", f"strategy={strategy}", THREE_BUCKETS)
    nodes = inside("across_two_nodes", data)
    checksums = {checksum for node in nodes for checksum in node["facts"]["checksums"]}
    assert len(checksums) == (1 if strategy == "allreduce" else 4)
    for node in nodes:
        assert (node["verification"]["error"] < 1e-5) == (strategy == "allreduce")
        assert node["maximum"] == 10
        assert node["facts"]["transport"] == transport
        assert node["facts"]["allreduce_ms"] > 0
        assert node["interfaces"] == ["lo"]


@pytest.mark.parametrize(
    "variables",
    [{"http_proxy": "{proxy}"}, {"grpc_proxy": "{proxy}", "no_grpc_proxy": "example.invalid"}],
)
def test_nodes_reach_each_other_without_the_shells_proxy(inside, job, custom, variables):
    data = job(*custom("plain"), "gpus=2", "strategy=allreduce")
    assert inside("across_two_nodes_behind_a_proxy", data, variables) is None


@pytest.mark.environment("horovod")
@pytest.mark.slow
def test_horovod_exchanges_nothing_on_one_device(rig, job, custom):
    data = job(*custom("plain"), "strategy=horovod", "gpus=1")
    function = "worker.tensorflow.probes:kinds_of_operation"
    operations, transport = rig.call("tensorflow", function, data, environment="horovod")
    assert "MatMul" in operations and "HorovodAllreduce" not in operations
    assert transport == "none"


@pytest.mark.environment("horovod")
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ("gpus=2", 1e-5),
        pytest.param("gpus=3 compile=eager", 1e-5, marks=pytest.mark.slow),
        pytest.param("gpus=2 compile=xla steps_per_call=2", 1e-5, marks=pytest.mark.slow),
        ("gpus=2 compression=fp16", 1e-3),
    ],
)
def test_horovod_matches_one_process(rig, custom, settings, tolerance):
    results = rig.verify(*custom("plain"), "strategy=horovod", *settings.split())
    assert len(results) > 1
    for result in results:
        assert result.error < tolerance < 1e-2 < result.moved
        assert result.state_elements == PARAMETERS


@pytest.mark.environment("horovod")
def test_horovod_records_its_transport_and_refuses_bf16(rig, custom):
    overrides = (*custom("plain"), "strategy=horovod", "gpus=2", "steps=2")
    assert rig.sample(*overrides).measurement.transport == "gloo"
    assert rig.sample(*overrides, "compression=bf16").status == "skipped"
