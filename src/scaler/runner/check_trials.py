"""The small trials that the checks run in place of the user's own."""

import dataclasses
from collections.abc import Mapping

from scaler.config.mesh import MESH_KEYS
from scaler.config.plan.grid import Point
from scaler.config.plan.resolve import Resolver
from scaler.config.plan.trial import Trial

# NCCL can take half a minute to set up eight GPUs.
DEADLINE_S = 90
# Its 57 MB of gradients are enough to reach a link's full speed.
ALLREDUCE_TRIAL = {"model": "fcn5", "warmup_steps": 0, "steps": 1}
WEIGHTS_TRIAL = {"model": "mlp", "model.optimizer.name": "sgd", "steps": 5}
OWN_MODEL = {
    "model": "custom",
    "model.factory": "scaler.worker.torch.parallel.tensor:smallest_planned_model",
    "model.input_shape": [8],
    "model.num_classes": 8,
}


def tiny(resolver: Resolver, like: Trial, changes: Mapping[str, object], nodes: int = 1) -> Trial:
    """A small trial in the installation of `like`, on as many devices of each node."""
    kept = {"framework", "strategy", "cluster", "devices", "env"} - changes.keys()
    given = {**like.point.shipped, **like.point.own}
    own = {key: value for key, value in given.items() if key.split(".")[0] in kept} | {
        "hardware": like.settings.hardware,
        "gpus": like.gpus_per_node * nodes,
        "timeout_s": min(DEADLINE_S, like.options.timeout_s),
        "precision": "fp32",
        "batch_size": 8,
    }
    point = Point(like.point.library, {}, own | dict(changes))
    return dataclasses.replace(resolver.resolve(point), runtime=like.runtime)


def split_by(trial: Trial) -> set[str]:
    return {key for key in MESH_KEYS if getattr(trial.settings, key) > 1}


def mesh_trial(like: Trial) -> dict[str, object]:
    """A model that is as small as the mesh of `like` allows."""
    mesh = like.mesh
    changes = WEIGHTS_TRIAL | {key: getattr(like.settings, key) for key in split_by(like)}
    changes |= {"model.optimizer.lr": 0.1, "steps": 2}
    if not like.settings.model.config:  # transformers may not be installed
        return changes | OWN_MODEL | {"model.kwargs.width": 8 * mesh.tensor}
    sizes = {
        **dict.fromkeys(("num_attention_heads", "num_key_value_heads"), mesh.replica_size),
        # A token visits every expert, or rounding could change its route.
        **dict.fromkeys(("num_experts", "num_experts_per_tok"), 2 * mesh.expert),
        **{"num_hidden_layers": 1, "vocab_size": 32 * mesh.tensor},
    }
    changes |= {f"model.kwargs.{name}": size for name, size in sizes.items()}
    return changes | {"model": "moe_tiny", "model.seq_len": 8 * mesh.context}
