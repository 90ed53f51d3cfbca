"""A bare FSDP2 loop for a small Llama. `overhead.py` starts it with torchrun."""

import json
import os
import sys
import time

import torch
import torch.distributed as dist
from ddp import join
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM


def throughput(config: dict, seq_len: int, batch_size: int, warmup_steps: int, steps: int) -> float:
    device = join("tf32", captured=False)
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    model = LlamaForCausalLM(LlamaConfig(**config, use_cache=False))
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0, fused=True)
    torch.manual_seed(dist.get_rank())
    tokens, labels = torch.randint(config["vocab_size"], (2, batch_size, seq_len)).to(device)

    def train(count: int) -> float:
        for _ in range(count):
            optimizer.zero_grad()
            model(input_ids=tokens, labels=labels).loss.backward()
            optimizer.step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        dist.barrier()
        return time.perf_counter()

    start = train(warmup_steps)
    return mesh.size() * tokens.numel() * steps / (train(steps) - start)


if __name__ == "__main__":
    rate = throughput(**json.loads(sys.argv[1]))
    if dist.get_rank() == 0:
        print(rate, flush=True)
    dist.barrier()
    os._exit(0)  # Gloo's threads sometimes abort the interpreter as it shuts down
