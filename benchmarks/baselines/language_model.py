"""A bare DDP loop for `examples/language_model.py`. `overhead.py` starts it with torchrun."""

import json
import os
import sys
import time

import torch
import torch.distributed as dist
from ddp import join, replicate

sys.path.insert(0, "")
import language_model


def throughput(batch_size: int, warmup_steps: int, steps: int) -> float:
    device = join("tf32", captured=False)
    model = replicate(language_model.model().to(device))
    optimizer = torch.optim.AdamW(model.parameters(), 0.0003, weight_decay=0, fused=True)
    torch.manual_seed(dist.get_rank())
    batch = language_model.batch(batch_size)
    dist.all_reduce(tokens := language_model.tokens(batch).to(device))
    batch = {name: tensor.to(device) for name, tensor in batch.items()}

    def train(count: int) -> float:
        for _ in range(count):
            optimizer.zero_grad()
            model(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        dist.barrier()
        return time.perf_counter()

    start = train(warmup_steps)
    return tokens.item() * steps / (train(steps) - start)


if __name__ == "__main__":
    rate = throughput(**json.loads(sys.argv[1]))
    if dist.get_rank() == 0:
        print(rate, flush=True)
    dist.barrier()
    os._exit(0)  # Gloo's threads sometimes abort the interpreter as it shuts down
