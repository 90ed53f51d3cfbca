"""The loop that a careful user would write without scaler, with scaler's optimizers.

`overhead.py` starts it with torchrun, and `gpu_check.py` calls `throughput`.
"""

import inspect
import json
import os
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import torchvision
from torch.nn.parallel import DistributedDataParallel

HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
UPDATES_BEFORE_CAPTURE = 11  # as PyTorch's notes on CUDA graphs ask for DDP


def throughput(
    model: str,
    batch_size: int,
    warmup_steps: int,
    steps: int,
    precision: str = "tf32",
    layout: str = "nhwc",
    compile: str = "eager",
    strategy: str = "allreduce",
) -> float:
    """Examples a second, over all ranks. `strategy="independent"` leaves DDP out."""
    captured = compile == "cuda_graph"
    device = join(precision, captured)
    net, inputs, targets, loss, optimizer = _build(model, batch_size, layout, device, captured)
    if strategy == "allreduce":
        net = replicate(net)
    if compile == "graph":
        net = torch.compile(net)
    half = HALF_TYPES.get(precision)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")

    def step() -> None:
        optimizer.zero_grad()
        if not half:
            loss(net(inputs), targets).backward()
            optimizer.step()
            return
        with torch.autocast(device.type, half, cache_enabled=not captured):
            value = loss(net(inputs), targets)
        scaler.scale(value).backward()
        scaler.step(optimizer)
        scaler.update()

    run = _capture(step) if captured else step

    def train(count: int) -> float:
        for _ in range(count):
            run()
        if device.type == "cuda":
            torch.cuda.synchronize()
        dist.barrier()
        return time.perf_counter()

    start = train(warmup_steps)
    return dist.get_world_size() * batch_size * steps / (train(steps) - start)


def join(precision: str, captured: bool) -> torch.device:
    rank = int(os.environ.get("LOCAL_RANK", 0))
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", rank))
        torch.backends.cudnn.benchmark = True
        tf32 = precision == "tf32"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
        if captured:
            os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
            torch.cuda.set_stream(torch.cuda.Stream())
    else:
        device = torch.device("cpu")
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
        torch.set_num_threads(1)
    alone = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    if device.type == "cuda":
        dist.init_process_group("nccl", device_id=device, **alone)
    else:
        dist.init_process_group("gloo", **alone)
    return device


def _build(name: str, batch_size: int, layout: str, device: torch.device, captured: bool) -> tuple:
    if name == "mlp":
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        net = torch.nn.Sequential(linear(1, 50), relu(), linear(50, 50), relu(), linear(50, 1))
        net.to(device)
        inputs = torch.rand(batch_size, 1, device=device) * 10 - 5
        targets = torch.distributions.Normal(0.0, 1.0).log_prob(inputs).exp()
        adam = torch.optim.Adam(net.parameters(), 0.01, fused=True, capturable=captured)
        return net, inputs, targets, torch.nn.MSELoss(), adam
    order = torch.channels_last if layout == "nhwc" else torch.contiguous_format
    net = torchvision.models.get_model(name).to(device, memory_format=order)
    inputs = torch.randn(batch_size, 3, 224, 224, device=device).to(memory_format=order)
    targets = torch.randint(1000, (batch_size,), device=device)
    sgd = torch.optim.SGD(net.parameters(), 0.001, 0.9, fused=True)
    return net, inputs, targets, torch.nn.CrossEntropyLoss(), sgd


def replicate(net: torch.nn.Module) -> torch.nn.Module:
    options = {"broadcast_buffers": False}
    if "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters:
        options = {"forward_sync_buffers": False, "batched_grad_copy": True}
    return DistributedDataParallel(net, gradient_as_bucket_view=True, **options)


def _capture(step: Callable[[], None]) -> Callable[[], None]:
    for _ in range(UPDATES_BEFORE_CAPTURE):
        step()
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        step()
    return graph.replay


if __name__ == "__main__":
    rate = throughput(**json.loads(sys.argv[1]))
    if dist.get_rank() == 0:
        print(rate, flush=True)
    dist.barrier()
    os._exit(0)  # Gloo's threads sometimes abort the interpreter as it shuts down
