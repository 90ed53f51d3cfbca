"""What a framework or a device cannot do. Such a trial is a `skipped` row, never something else."""

from collections.abc import Iterator

from scaler.hardware.inventory import Inventory
from scaler.plan.schema import Config
from scaler.worker.spec import Trial

AMPERE = (8, 0)  # the first GPUs with TF32 and bfloat16


def has_tf32(inventory: Inventory) -> bool:
    return all((gpu.capability or AMPERE) >= AMPERE for gpu in inventory.gpus)


def obstacle(trial: Trial, config: Config, inventory: Inventory, nodes: int) -> str | None:
    rules = _own_loop if config.framework.runs_own_loop else _training
    return next(rules(trial, config, inventory, nodes), None)


def _own_loop(trial: Trial, config: Config, inventory: Inventory, nodes: int) -> Iterator[str]:
    if nodes > 1:
        yield f"framework={trial.framework} runs on one node"
    if trial.framework == "h2o":
        if trial.model.name != "autoencoder":
            yield "H2O runs only model=autoencoder"
        if (trial.hardware, trial.gpus, trial.precision) != ("cpu", 1, "fp32"):
            yield "H2O runs on one CPU device, in fp32"
        if trial.batch_size != 1:
            yield "H2O updates after every example, so it runs only batch_size=1"


def _training(trial: Trial, config: Config, inventory: Inventory, nodes: int) -> Iterator[str]:
    strategy, on_cpu = config.strategy, trial.hardware == "cpu"
    if not trial.model.factory:
        yield f"model={trial.model.name} has no factory for {trial.framework}"
    if not trial.strategy.implementation:
        yield f"strategy={strategy.name} is not implemented for {trial.framework}"
    if strategy.needs_gpus and on_cpu:
        yield f"strategy={strategy.name} needs GPUs"
    if trial.precision == "tf32" and on_cpu:
        yield "CPUs have no TF32"
    if trial.precision in ("tf32", "bf16") and not on_cpu and not has_tf32(inventory):
        yield f"{inventory.gpus[0].name} has no {trial.precision}"
    images = trial.model.takes_images and trial.model.input_shape[0] == 3
    if trial.data == "imagefolder" and not (images and trial.model.task == "classify"):
        yield f"model={trial.model.name} does not classify RGB images"
    if strategy.name == "horovod" and trial.compression == "bf16":
        yield "Horovod has no bf16 compression"
    if trial.framework == "torch":
        yield from _torch(trial, config)
    if trial.framework == "tensorflow":
        yield from _tensorflow(trial, nodes)


def _torch(trial: Trial, config: Config) -> Iterator[str]:
    if trial.compile == "cuda_graph":
        if trial.hardware == "cpu":
            yield "CUDA graphs need a GPU"
        if config.strategy.waits_on_host:
            yield f"{trial.strategy.name} waits on the host, which a CUDA graph cannot capture"
        if trial.precision == "fp16" and trial.model.optimizer.name == "adadelta":
            yield "Adadelta with a loss scale waits on the host, which a CUDA graph cannot capture"
    if trial.compile == "xla" and trial.gpus > 1:
        yield "PyTorch/XLA runs on one device here"
    if trial.compile == "xla" and (
        trial.strategy.name not in ("allreduce", "independent") or trial.compression != "none"
    ):
        yield "PyTorch/XLA runs strategy=allreduce, uncompressed"
    if trial.compile in ("eager", "graph") and trial.steps_per_call > 1:
        yield "PyTorch groups steps into one call only with compile=cuda_graph or xla"


def _tensorflow(trial: Trial, nodes: int) -> Iterator[str]:
    if trial.compile == "cuda_graph":
        yield "compile=cuda_graph is for PyTorch"
    if trial.compile == "eager" and trial.steps_per_call > 1:
        yield "eager TensorFlow cannot group steps into one call"
    if trial.layout == "nchw" and trial.model.takes_images and trial.hardware == "cpu":
        yield "TensorFlow has no NCHW convolutions on CPUs"
    over_nccl = trial.hardware == "cuda" and trial.gpus > 1
    if over_nccl and trial.compression == "bf16" and trial.strategy.variable_update == "allreduce":
        yield "TensorFlow cannot send bf16 through NCCL"
    if nodes > 1 and trial.strategy.variable_update in ("parameter_server", "replicated"):
        yield f"TensorFlow's {trial.strategy.name} runs on one node; allreduce spans nodes"
