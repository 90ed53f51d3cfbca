"""A model's repeated blocks: the units that are checkpointed and sharded."""

import functools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.utils import checkpoint

from scaler.errors import suggest
from scaler.worker.spec import Mistake

# Under `selective` the results of these are kept, since they are dear to compute again.
KEPT = (
    *("mm", "addmm", "bmm", "baddbmm", "convolution"),
    *("_scaled_dot_product_flash_attention", "_scaled_dot_product_flash_attention_for_cpu"),
    *("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention"),
)


def find_blocks(model: nn.Module, names: Sequence[str] | None) -> list[nn.Module]:
    """Those of the classes `names`, or that the model declares, or of its largest list."""
    present = {type(module).__name__ for module in model.modules()}
    for name in set(names or ()) - present:
        raise Mistake(f"the model has no {name} for model.blocks. {suggest(name, present)}")
    declared = (getattr(module, "_no_split_modules", None) or () for module in model.modules())
    if wanted := names or present.intersection(name for each in declared for name in each):
        found = list(_outermost(model, wanted))
    else:
        lists = [m for m in model.modules() if isinstance(m, nn.ModuleList | nn.Sequential)]
        found = list(_members(max(lists, key=_size))) if lists else []
        # A network of several stages has a list for each, with blocks of the same class.
        if own := {
            type(b).__name__ for b in found if not type(b).__module__.startswith("torch.nn.")
        }:
            found = list(dict.fromkeys([*found, *_outermost(model, own)]))
            inner = {module for block in found for module in block.modules() if module is not block}
            found = [block for block in found if block not in inner]
    return [block for block in dict.fromkeys(found) if _size(block)]


def _outermost(module: nn.Module, names: Collection[str]) -> Iterator[nn.Module]:
    for child in module.children():
        if type(child).__name__ in names:
            yield child
        else:
            yield from _outermost(child, names)


def _members(modules: nn.Module) -> Iterator[nn.Module]:
    """A list inside it is never called as a whole, so that one's members count."""
    for child in modules.children():
        yield from _members(child) if isinstance(child, nn.ModuleList | nn.ModuleDict) else [child]


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def self_contained(model: nn.Module, blocks: Sequence[nn.Module]) -> list[nn.Module]:
    """Those with no weight that is tied to one outside them."""

    def uses(module: nn.Module) -> Counter[nn.Parameter]:
        return Counter(p for each in module.modules() for p in each.parameters(recurse=False))

    everywhere = uses(model)
    return [b for b in blocks if all(everywhere[p] == count for p, count in uses(b).items())]


def recompute(model: nn.Module, blocks: Sequence[nn.Module], mode: str) -> None:
    """Checkpoint each block in place, so that it keeps its name, class and hooks."""
    options: dict[str, Any] = {"use_reentrant": False}
    if mode == "selective":
        kept = [getattr(torch.ops.aten, name).default for name in KEPT]
        options["context_fn"] = functools.partial(
            checkpoint.create_selective_checkpoint_contexts, kept
        )
    for block in blocks:
        block.forward = functools.partial(_checkpointed, block.forward, options)
    for config in (getattr(module, "config", None) for module in model.modules()):
        if config is not None and getattr(config, "use_cache", False):
            config.use_cache = False  # a block would add to the cache twice, as transformers knows


def _checkpointed(forward: Any, options: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    # The caller may add to a list that it passed, as DenseNet does, before the block runs again.
    args = tuple(list(arg) if type(arg) is list else arg for arg in args)
    return checkpoint.checkpoint(forward, *args, **options, **kwargs)
