"""The loop that a careful user would write without scaler. `overhead.py` runs it."""

import os
import sys
import time

import torch
import torch.distributed as dist
import torchvision
from torch.nn.parallel import DistributedDataParallel

name, batch, warmup, steps = sys.argv[1], *map(int, sys.argv[2:])
rank = int(os.environ["LOCAL_RANK"])
if on_gpu := torch.cuda.is_available():
    torch.cuda.set_device(device := torch.device("cuda", rank))
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
else:
    device = torch.device("cpu")
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
    torch.set_num_threads(1)
dist.init_process_group("nccl" if on_gpu else "gloo")

if name == "mlp":
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    model = torch.nn.Sequential(linear(1, 50), relu(), linear(50, 50), relu(), linear(50, 1))
    model.to(device)
    inputs = torch.rand(batch, 1, device=device) * 10 - 5
    targets = torch.distributions.Normal(0.0, 1.0).log_prob(inputs).exp()
    loss = torch.nn.MSELoss()
    optimizer = torch.optim.Adam(model.parameters(), 0.01, fused=True)
else:
    model = torchvision.models.get_model(name).to(device, memory_format=torch.channels_last)
    inputs = torch.randn(batch, 3, 224, 224, device=device).to(memory_format=torch.channels_last)
    targets = torch.randint(1000, (batch,), device=device)
    loss = torch.nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), 0.001, 0.9, fused=True)
model = DistributedDataParallel(model, broadcast_buffers=False, gradient_as_bucket_view=True)


def train(count: int) -> float:
    for _ in range(count):
        optimizer.zero_grad()
        loss(model(inputs), targets).backward()
        optimizer.step()
    if on_gpu:
        torch.cuda.synchronize()
    dist.barrier()
    return time.perf_counter()


start = train(warmup)
seconds = train(steps) - start
if rank == 0:
    print(dist.get_world_size() * batch * steps / seconds, flush=True)
dist.barrier()
os._exit(0)  # Gloo's threads sometimes abort the interpreter as it shuts down
