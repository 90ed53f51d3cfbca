"""Runs inside a PyTorch process: the CUDA code paths, with only the hardware simulated."""

import contextlib
import os
import tempfile
import types
from unittest import mock

import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.testing._internal.distributed.fake_pg import FakeStore

from scaler.worker.spec import Job, Model, Strategy, Trial
from scaler.worker.torch import cuda, data, entry, training
from scaler.worker.torch.device import Device
from scaler.worker.torch.strategies import base, host


def make_job(implementation, rank=0, **settings):
    trial = Trial(
        framework="torch",
        model=Model("net", "specimens:convolutional", (3, 8, 8), 4),
        strategy=Strategy("any", "gpu", "any", implementation),
        batch_size=2,
        bucket_mb=0.0005,
        **settings,
    )
    folder = tempfile.mkdtemp()
    return Job(trial, ("127.0.0.1",), (0,), "lo", 0, rank, 1, folder, folder)


def buckets_sent_before_first_layer():
    implementation = "scaler.worker.torch.strategies.device:DeviceReplicated"
    workload = training.Training(make_job(implementation, hardware="cpu", gpus=1))
    strategy, before = workload.strategy, []
    strategy.exchange = mock.Mock(wraps=strategy.exchange)
    strategy.parameters[0].register_hook(lambda _: before.append(strategy.exchange.call_count))
    workload.call()
    return {"before": before[0], "total": strategy.exchange.call_count}


def simulated_runtime():
    """Streams, events, graphs and pinning that accept what the real ones accept, and do nothing."""
    runtime = types.SimpleNamespace(
        Stream=mock.create_autospec(torch.cuda.Stream),
        Event=mock.create_autospec(torch.cuda.Event),
        CUDAGraph=mock.create_autospec(torch.cuda.CUDAGraph),
        graph=mock.create_autospec(torch.cuda.graph),
        set_device=mock.create_autospec(torch.cuda.set_device),
        set_stream=mock.create_autospec(torch.cuda.set_stream),
        synchronize=mock.create_autospec(torch.cuda.synchronize),
        current_stream=mock.create_autospec(torch.cuda.current_stream),
        stream=lambda _: contextlib.nullcontext(),
        cudart=mock.Mock(),
        get_device_capability=lambda *_: (9, 0),
        is_current_stream_capturing=lambda: False,
    )
    runtime.cudart().cudaHostRegister.return_value = torch._C._cudart.cudaError.success
    vars(torch.cuda).update(vars(runtime))
    return runtime


class Inline:
    """The host's thread, since fake tensors belong to one."""

    def __init__(self, _):
        pass

    def submit(self, work):
        work()

    def join(self):
        pass


class FakeNeighbours:
    def __init__(self, _):
        pass

    def share(self, rows, length, dtype):
        return torch.zeros(rows, length, dtype=dtype)

    def barrier(self):
        pass


def step_on_fake_gpus(implementation, precision, compression):
    """One update as rank 1 of 4. Fake tensors raise wherever devices or types are mixed."""
    runtime = simulated_runtime()
    job = make_job(
        implementation, 1, hardware="cuda", gpus=4, precision=precision, compression=compression
    )
    base.join_group = lambda *_: dist.init_process_group(
        "fake", store=FakeStore(), rank=1, world_size=4
    )
    host.Neighbours, host.HostStream = FakeNeighbours, Inline
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    torch.cuda.is_bf16_supported = lambda *_, **__: True

    def fake_backward(loss):  # the real one needs a driver
        for parameter in reversed(workload.strategy.parameters):
            parameter.grad = torch.ones_like(parameter)
            for hook in (parameter._post_accumulate_grad_hooks or {}).values():
                hook(parameter)

    # These kernels have no fake form. What matters is that their arguments share a device.
    def same_device(*arguments, **options):
        tensors = torch.utils._pytree.tree_leaves((arguments, options))
        assert len({t.device for t in tensors if isinstance(t, torch.Tensor)}) == 1

    torch._fused_sgd_ = torch._amp_update_scale_ = same_device
    torch._amp_foreach_non_finite_check_and_unscale_ = same_device

    def convert(model, function):  # Module.to swaps tensors in place, which fake ones refuse
        for layer in model.modules():
            for name, parameter in layer.named_parameters(recurse=False):
                setattr(layer, name, torch.nn.Parameter(function(parameter.detach())))
        return model

    torch.nn.Module._apply = convert
    with FakeTensorMode(), mock.patch.object(torch.Tensor, "backward", fake_backward):
        workload = training.Training(job)
        outputs = []
        workload.objective.model.register_forward_hook(lambda _, __, out: outputs.append(out.dtype))
        workload.call()
    state = [s["momentum_buffer"] for o in workload.strategy.optimizers for s in o.state.values()]
    return {
        "weights": sorted({str(parameter.device) for parameter in workload.strategy.parameters}),
        "state": sorted({str(tensor.device) for tensor in state}),
        "output": str(outputs[0]),
        "pinned": runtime.cudart().cudaHostRegister.call_count,
        "host_waits": runtime.Event.return_value.synchronize.call_count,
        "device_waits": runtime.synchronize.call_count,
        "buckets": len(getattr(workload.strategy, "buckets", ())),
        "tf32": [torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32],
        "autotuned": torch.backends.cudnn.benchmark,
    }


def replay_a_graph(calls):
    runtime = simulated_runtime()
    train = mock.Mock(return_value=torch.zeros(()))
    graph = cuda.CudaGraph(train, updates_per_call=4)
    for call in range(calls):
        graph([(torch.full((1,), float(call)), torch.zeros(1))])
    captured_input = train.call_args.args[0][0][0]
    return {
        "python_calls": train.call_count,
        "captures": runtime.graph.call_count,
        "replays": runtime.CUDAGraph.return_value.replay.call_count,
        "last_input": captured_input.item(),
    }


def probe_without_gpus():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return entry.probe("cuda")


def images_seen(folder, rank):
    """Each test image is one flat colour, so a pixel names it."""
    job = make_job("", rank, hardware="cpu", gpus=2, data="imagefolder", data_path=folder)
    batches = data.ImageFolder(job, Device(job)).take(6)
    return sorted({round(image[0, 0, 0].item(), 1) for images, _ in batches for image in images})
