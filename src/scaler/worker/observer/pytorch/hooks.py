"""Where the observer meets PyTorch. Each hook notes an event, and passes the call on unchanged.

None is set on a model or an optimizer, where it would be copied and saved with them.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .. import process
from ..imports import around_import
from .tracing import Tracer
from .training import Training

# By module, what writes a checkpoint. The larger ones keep a checkpoint's several files together.
SAVERS = {
    "torch": ("save",),
    "safetensors.torch": ("save_file",),
    "torch.distributed.checkpoint.state_dict_saver": ("_save_state_dict",),
    "accelerate.accelerator": ("Accelerator.save_state", "Accelerator.save_model"),
    "transformers.modeling_utils": ("PreTrainedModel.save_pretrained",),
    "transformers.trainer": ("Trainer._save_checkpoint", "Trainer.save_model"),
    "lightning.pytorch.trainer.trainer": ("Trainer.save_checkpoint",),
    "pytorch_lightning.trainer.trainer": ("Trainer.save_checkpoint",),
    "lightning.fabric.fabric": ("Fabric.save",),
    "lightning_fabric.fabric": ("Fabric.save",),
    "deepspeed.runtime.engine": ("DeepSpeedEngine.save_checkpoint",),
}
FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")
# `torch.compile` takes this for true while it traces, and so never sees the rest of a hook.
_is_tracing = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
_set_compiler = torch._C._dynamo.eval_frame.set_eval_frame
_hooks: list[Callable[..., Any]] = [Tracer._on_call, Tracer._on_return]


# Only the thread that trains sets these. What the other threads do is passed over in any case.
_is_inside = False  # a model's call or a loader's: the modules that are called there are its parts
_is_probing = False  # likewise, but in the first update, whose layers show the precision
_is_in_engine = False  # DeepSpeed's step, which may step its optimizer several times


@functools.cache
def _training() -> Training:
    return Training()


def _hook(function: Any) -> Any:
    _hooks.append(function)
    return function


@_hook
def _note(event: Callable[..., Any], *arguments: Any) -> Any:
    """Tell `Training` of an event, out of the sight of a compiler that is at work."""
    if process.is_off or process.is_keras:
        return None
    compiler = _set_compiler(None)
    try:
        return event(_training(), *arguments)
    except Exception as error:
        process.give_up(error)
        return None
    finally:
        _set_compiler(compiler)


@_hook
def _wrapped_call_impl(self: Any, *args: Any, **kwargs: Any) -> Any:
    """`Module.__call__`. A model's layers pay for one test more, and for no further call."""
    global _is_inside, _is_probing
    if _is_tracing() or _is_inside:
        if self._compiled_call_impl is not None:
            return self._compiled_call_impl(*args, **kwargs)
        return self._call_impl(*args, **kwargs)
    run = self._call_impl if self._compiled_call_impl is None else self._compiled_call_impl
    is_model, call = _note(_enter, self, args, kwargs) or (False, None)
    if not is_model:
        return run(*args, **kwargs)
    try:
        result = run(*args, **kwargs)
    except Exception:
        _note(Training.end_pass, True)
        raise
    finally:
        _is_inside = _is_probing = False
    if call:
        _note(Training.leave, call, result)
    return result


def _enter(training: Training, module: nn.Module, args: Any, kwargs: Any) -> Any:
    global _is_inside, _is_probing
    is_recomputing = torch._C._current_graph_task_id() != -1
    if is_recomputing or not _is_training_thread(training):
        return None
    if training.is_probing:
        training.note_layer(module, args)
    if _is_probing or not training.is_model(module):
        return None
    call = training.call(module, args, kwargs)
    _is_probing, _is_inside = training.is_probing, not training.is_probing
    return True, call


@_hook
def _after_step(optimizer: Any, *_: Any) -> None:
    if not _is_in_engine:
        _note(Training.step, optimizer, False)


# The compiler calls it and does not trace it. An optimizer's step breaks the graph in any case.
_after_step._torchdynamo_disable = True


def _backward(original: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    if torch._C._current_graph_task_id() != -1:  # a reentrant checkpoint's
        return original(tensors, *args, **kwargs)
    process.park_if_lost()
    _note(Training.begin_backward, tensors)
    has_failed = True
    try:
        result = original(tensors, *args, **kwargs)
        has_failed = False
        return result
    finally:
        _note(Training.end_pass, has_failed)


def _next_batch(original: Any, iterator: Any) -> Any:
    global _is_inside
    if _is_inside or not _note(_is_training_thread):
        return original(iterator)
    _is_inside, start = True, time.perf_counter()
    try:
        data = original(iterator)
    finally:
        _is_inside = False
    _note(Training.fetch, iterator, data, 1000 * (time.perf_counter() - start))
    return data


def _new_iterator(original: Any, iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    original(iterator, loader, *args, **kwargs)
    _note(lambda training: training.loading.note_iterator(iterator, loader))


def _is_training_thread(training: Training) -> bool:
    return threading.get_ident() == training.recorder.thread


def _new_optimizer(original: Any, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    _note(setattr, "has_optimizer", True)


def _scaled_step(original: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    steps = _note(getattr, "steps")
    result = original(scaler, optimizer, *args, **kwargs)
    if _note(getattr, "steps") == steps and isinstance(optimizer, torch.optim.Optimizer):
        _note(Training.step, optimizer, True)
    return result


def _unhooked_step(original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    steps = _note(getattr, "steps")
    result = original(optimizer, *args, **kwargs)
    if _note(getattr, "steps") == steps:
        _after_step(optimizer)
    return result


def _patch_for_compiler(original: Any) -> None:
    """Before torch 2.3, the first `torch.compile` takes the hooks off PyTorch's optimizers."""
    original()
    for each in vars(torch.optim).values():
        is_optimizer = isinstance(each, type) and issubclass(each, torch.optim.Optimizer)
        if is_optimizer and each is not torch.optim.Optimizer and each.step not in _hooks:
            _wrap(each, "step", _unhooked_step)
    _keep_from_compiler()


def _engine_step(original: Any, engine: Any, *args: Any, **kwargs: Any) -> Any:
    global _is_in_engine
    _is_in_engine = True
    try:
        result = original(engine, *args, **kwargs)
    finally:
        _is_in_engine = False
    _note(lambda training: training.step(engine, not engine.was_step_applied()))
    return result


def _fit_epoch(original: Any, loop: Any) -> Any:
    """Lightning's epochs end at `limit_train_batches`."""
    _note(lambda training: setattr(training.loading, "limit", loop.max_batches))
    return original(loop)


def _reset_peak(original: Any, *args: Any, **kwargs: Any) -> Any:
    _note(Training.note_peak)
    return original(*args, **kwargs)


def _save(original: Any, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], torch.TypedStorage):  # a tensor is being pickled, to be sent
        return original(*args, **kwargs)
    with process.saving():
        recorder = _note(getattr, "recorder")
        if recorder is None:
            return original(*args, **kwargs)
        with recorder.saving():
            return original(*args, **kwargs)


def _wrap(owner: Any, path: str, hook: Callable[..., Any]) -> None:
    """Put `hook` round the function at `path`, if this version of the library has it."""
    *classes, name = path.split(".")
    for each in classes:
        owner = getattr(owner, each, None)
    if (original := getattr(owner, name, None)) is None:
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return hook(original, *args, **kwargs)

    _hooks.extend((wrapper, hook))
    setattr(owner, name, wrapper)
    home = sys.modules.get(getattr(original, "__module__", ""))
    if getattr(home, name, None) is original:  # pickle looks a function up where it was defined
        setattr(home, name, wrapper)


def _keep_from_compiler() -> None:
    """After a graph break, the compiler would take each hook for a function to compile."""
    for hook in _hooks:
        sys.modules["torch._dynamo.eval_frame"].skip_code(hook.__code__)


def _meet_compiler() -> None:
    if torch.__version__ < "2.3":  # it is compared as a version
        patcher = sys.modules["torch._dynamo.eval_frame"].TorchPatcher
        patcher.patch = functools.partial(_patch_for_compiler, patcher.patch)
    _keep_from_compiler()


def _wrap_library(name: str) -> None:
    for path in SAVERS[name]:
        _wrap(sys.modules[name], path, _save)
    if name == "deepspeed.runtime.engine":
        _wrap(sys.modules[name], "DeepSpeedEngine._take_model_step", _engine_step)


def _wrap_fit_loop(name: str) -> None:
    _wrap(sys.modules[name], "_FitLoop.advance", _fit_epoch)


def _start_afresh() -> None:
    global _is_inside, _is_probing
    _is_inside = _is_probing = False
    _training.cache_clear()


def install() -> None:
    if not hasattr(nn.Module, "_compiled_call_impl"):
        raise NotImplementedError(f"it has torch {torch.__version__}, and 2.1 is the oldest")
    nn.Module.__call__ = _wrapped_call_impl  # type: ignore[method-assign]
    register_optimizer_step_post_hook(_after_step)
    _wrap(torch.autograd, "backward", _backward)
    _wrap(_BaseDataLoaderIter, "__init__", _new_iterator)
    _wrap(_BaseDataLoaderIter, "__next__", _next_batch)
    _wrap(torch.optim.Optimizer, "__init__", _new_optimizer)
    _wrap(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler), "step", _scaled_step)
    _wrap(torch.cuda, "reset_peak_memory_stats", _reset_peak)
    for name in SAVERS:
        around_import(name, after=process.guarded(functools.partial(_wrap_library, name)))
    for name in FIT_LOOPS:
        around_import(name, after=process.guarded(functools.partial(_wrap_fit_loop, name)))
    around_import("torch._dynamo", after=process.guarded(_meet_compiler))
    os.register_at_fork(after_in_child=_start_afresh)
