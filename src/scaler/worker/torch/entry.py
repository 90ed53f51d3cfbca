"""PyTorch as a `Framework`. Importing this loads all that is slow, and touches no device."""

import torch
import torchvision

from scaler.worker.spec import Hardware, Job
from scaler.worker.torch.data import synthetic_batch
from scaler.worker.torch.objective import build_objective
from scaler.worker.torch.optimizers import make_optimizer
from scaler.worker.torch.training import Training
from scaler.worker.workload import Probe, Verification, Workload

OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "_ALLOC_FAILED",  # cuBLAS and cuDNN
    "RESOURCE_EXHAUSTED",  # XLA
)


def probe(hardware: Hardware) -> Probe:
    versions = {"torch": str(torch.__version__), "torchvision": str(torchvision.__version__)}
    if hardware == "cpu":
        return Probe(versions)
    try:
        for index in range(max(1, torch.cuda.device_count())):
            (torch.ones(1, device=f"cuda:{index}") + 1).item()
    except (RuntimeError, AssertionError) as error:
        reason = (str(error).splitlines() or [repr(error)])[0]
        return Probe(
            versions,
            problem=f"torch {torch.__version__} cannot use the GPUs ({reason}). Install a build "
            "that fits the driver and the cards: CUDA 13 builds need driver 580 and leave out V100 "
            "and older, which need a CUDA 12 build.",
        )
    versions["cuda"] = str(torch.version.cuda)
    versions["cudnn"] = str(torch.backends.cudnn.version())
    versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    return Probe(versions, gpus=torch.cuda.device_count())


def build(job: Job) -> Workload:
    return Training(job)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in OUT_OF_MEMORY)
    )


def verify(job: Job) -> Verification:
    trial = job.trial
    training = Training(job)
    calls = trial.steps // trial.steps_in_call
    for _ in range(calls):
        training.call()
    training.synchronize()
    skipped = int(scale.skipped) if (scale := training.strategy.scale) else 0

    cpu = torch.device("cpu")
    reference = build_objective(trial, cpu)
    start = [parameter.detach().clone() for parameter in reference.trainable()]
    optimizer = make_optimizer(trial.model.optimizer, reference.trainable())
    shards = [synthetic_batch(trial, rank, cpu) for rank in range(trial.gpus)]
    inputs, targets = (torch.cat(parts) for parts in zip(*shards, strict=True))
    for _ in range(calls * trial.steps_per_call - skipped):
        optimizer.zero_grad()
        reference(inputs, targets).backward()
        optimizer.step()

    def distance(others: list[torch.Tensor]) -> float:
        pairs = zip(reference.trainable(), others, strict=True)
        return torch.stack([(a - b.cpu()).abs().max() for a, b in pairs]).max().item()

    return Verification(
        error=distance(list(training.strategy.parameters)),
        moved=distance(start),
        state_elements=sum(
            tensor.numel()
            for optimizer in training.strategy.optimizers
            for state in optimizer.state.values()
            for name, tensor in state.items()
            if name != "step" and tensor is not None
        ),
    )
