"""Makes updates of the events that the hooks see."""

from __future__ import annotations

import threading
import time
import weakref
from collections import Counter, deque
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from .. import process
from ..recorder import Recorder
from ..report import Arithmetic, Count, Description, Update
from . import describing
from .batches import Batch, Layout, batch_of, takes_time_first
from .counting import Call, Tally
from .epochs import Loading
from .examples import Examples
from .flops import Counting
from .tracing import Tracer

# An optimizer that steps this often while the first one does not has taken over from it.
TAKEOVER_STEPS = 8
# Nobody accumulates over more backward passes than this. Without an optimizer, far fewer tell.
MAX_PASSES, MAX_PASSES_ALONE = 2048, 64
# After compiling, mode="reduce-overhead" takes two more calls to record its CUDA graphs.
RECORDING_UPDATES = 2


class Training:
    def __init__(self) -> None:
        self.recorder = Recorder(self)
        self.has_optimizer = False
        self.is_probing = True  # the layers' calls are looked at too, for their precision
        self.steps = 0  # of any optimizer
        self._described = Description()
        self._tally = Tally()
        self._layouts: weakref.WeakKeyDictionary[nn.Module, Layout | None]
        self._layouts = weakref.WeakKeyDictionary()
        self._lead: int | None = None  # the key of the optimizer whose step ends an update
        self._lead_size = 0
        self._other_steps: Counter[int] = Counter()
        self._models: list[nn.Module] = []
        self._weights: list[Tensor] = []
        self._fingerprint: list[Tensor] | None = None
        self._precisions: Counter[str | None] = Counter()
        self._losses: deque[Tensor] = deque(maxlen=3)
        self._gpus: list[int] = []
        self._peak = self._graphs = self._recording = 0
        self._collectives: list[int | None] = []
        self._queue = self._queued = 0  # the batches that a loader holds; those of them to come
        self._expected = self.recorder.request.batch_size
        self._of_loaders = Layout()
        self._last = Tally()  # of the update before
        self._counting: Counting | None = None
        self.loading, self._examples = Loading(), Examples()
        folder = self.recorder.request.traces
        self._tracer = Tracer(folder) if folder else None
        self._has_stalled = False  # while the profiler started

    # What the hooks report

    def is_model(self, module: nn.Module) -> bool:
        """Losses and transforms have no weights. Lightning's module is only a wrapper."""
        if module not in self._layouts:
            is_wrapper = any(
                hasattr(type(each), "training_step")
                for each in (module, module._modules.get("module"))
            )
            has_weights = next(module.parameters(), None) is not None
            self._layouts[module] = Layout(module) if has_weights and not is_wrapper else None
        return self._layouts[module] is not None

    def call(self, model: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        layout = self._layouts[model]
        self.loading.note_call()
        self._stop_watching_for_input()
        assert layout is not None
        named = dict(zip(layout.names, arguments), **options)
        if not torch.is_grad_enabled():
            self._tally.without_gradients.append(batch_of(named, layout, None, counts_tokens=False))
            self._tally.has_generated |= model.training and options.get("use_cache") is True
            return None
        self._begin(counts_flops=True)
        call = Call(model, batch_of(named, layout, self._expected, counts_tokens=True))
        self._tally.phases[-1].append(call)
        self._examples.note_call(call.batch, named)
        return call

    def leave(self, call: Call, result: Any) -> None:
        call.await_gradient(result)
        if not self._graphs:  # a compiled loss may come next
            self._watch_for_input()

    def note_layer(self, layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        if not torch.is_grad_enabled():
            return
        is_sequence = arguments and isinstance(arguments[0], Tensor) and arguments[0].dim() == 3
        if is_sequence and takes_time_first(layer) and not self._expected:
            self._expected = arguments[0].shape[1]
        weight = vars(layer).get("weight", layer._parameters.get("weight"))
        if not isinstance(weight, Tensor) or isinstance(weight, nn.UninitializedParameter):
            return
        if weight.dim() > 1 and not isinstance(layer, (nn.Embedding, nn.EmbeddingBag)):
            dtype = describing.autocast_type(weight.device) or weight.dtype
            name = describing.precision_of(dtype, weight.device, weight.dim() > 2)
            self._precisions[name] += weight.numel()

    def fetch(self, iterator: Any, data: Any, milliseconds: float) -> None:
        declared = getattr(iterator._index_sampler, "batch_size", None)
        if batch := batch_of({"": data}, self._of_loaders, declared, counts_tokens=True):
            # A collate function may join the examples end to end, or leave them in a list.
            if declared and (1 < declared < batch.size or _has_list_of(declared, data)):
                batch.size = declared
            self._examples.note_fetch(data)
            self._tally.fetch(batch, id(iterator._dataset), milliseconds)
            self._expected = self.recorder.request.batch_size or batch.size
        self.loading.note_fetch(iterator)
        if self.is_probing:  # the last loader before the first update is that of training
            self._described.loader_batch_size = declared
            self._described.loader_workers = iterator._num_workers
            self._queue = iterator._num_workers * getattr(iterator, "_prefetch_factor", 0)

    def begin_backward(self, loss: Any) -> None:
        self.recorder.thread = threading.get_ident()
        self._stop_watching_for_input()
        self._begin()
        self.loading.note_backward()
        self._tally.passes += 1
        if type(loss) is Tensor and loss.numel() == 1:
            self._losses.append(loss.detach().clone())  # a CUDA graph would write over its own
        if self._tally.passes == (MAX_PASSES if self.has_optimizer else MAX_PASSES_ALONE):
            process.refuse(
                f"it made {self._tally.passes} backward passes and never updated its weights with "
                "a torch.optim optimizer. If it updates them in another way, have scaler read its "
                "output, with command.pattern"
            )

    def end_pass(self, has_failed: bool) -> None:
        """The pass that counts FLOPs is the script's last, however it ends."""
        if self._counting:
            self._counting.__exit__(None, None, None)
            count = self._tally.count(self._tally.batches(), self._last)
            count.tokens = 0
            is_plain = not (self._tally.has_other_calls() or self._last.has_other_calls())
            is_whole = sum(map(bool, self._last.phases)) <= 1 and is_plain and not has_failed
            arithmetic = self._counting.result(count, is_whole)
            if self._tally.has_other_calls():  # a teacher may compute in another type
                arithmetic.precision = None
            self._finish(arithmetic)
        elif self._tally.passes < self._last.passes:
            self._watch_for_input()

    def step(self, optimizer: Any, is_skipped: bool) -> None:
        self.end_pass(has_failed=True)
        self._stop_watching_for_input()
        self.steps += 1
        tally, key = self._tally, _key_of(optimizer)
        if self._lead not in (None, key) and not self._is_peer(optimizer):
            self._other_steps[key] += 1
            if self._other_steps[key] < TAKEOVER_STEPS:
                tally.phases.append([])
                return
            self.recorder.restart()  # the script has gone on to train another model
            self.is_probing = True
        # A step with no backward pass before it is that of a subclass or a wrapper, or only makes
        # the optimizer's state. A compiler can hide the passes, and then gradients have to tell.
        if not tally.passes and (self._last.passes or not _has_gradients(optimizer)):
            return
        self._begin()
        self._lead = key
        self._other_steps.clear()
        self._end_update(optimizer, is_skipped)

    def _is_peer(self, optimizer: Any) -> bool:
        """Whether it trains a copy of the model on its own data, as a federation's client does."""
        is_apart = len(self._tally.phases) == 1 and self._tally.stands_apart(self._last)
        return is_apart and _size_of(optimizer) == self._lead_size

    def note_peak(self) -> None:
        """Called before the script resets the allocator's peak, as many do at every log line."""
        self._peak = max([self._peak, *map(torch.cuda.max_memory_allocated, self._gpus)])

    # Updates

    def _begin(self, counts_flops: bool = False) -> None:
        if self._counting:
            return
        self.loading.note_training()
        self._examples.note_training()
        if self._fingerprint is None and self._weights:  # by now every optimizer has stepped
            self._fingerprint = describing.fingerprint(self._models, self._weights)
        if self.recorder.may_begin():
            return
        report = self.recorder.report()
        can_run_eagerly = not self._graphs or hasattr(torch.compiler, "set_stance")
        has_window = any(update.is_steady for update in report.updates) and not self._tracer
        if not (counts_flops and can_run_eagerly and has_window):
            self._finish()
        if self._graphs:
            torch.compiler.set_stance("force_eager")
        self._tally, self._counting = Tally(), Counting()
        self._counting.__enter__()

    def _finish(self, arithmetic: Arithmetic | None = None) -> NoReturn:
        recorder, self._counting = self.recorder, None
        recorder.amend(arithmetic)
        if not self._tracer:
            process.is_off = True  # the loader may call a model
            self.loading.time_a_start(recorder.epochs, recorder.updates)
            recorder.amend()
        process.park()

    def _watch_for_input(self) -> None:
        """A DataLoader marks its own time. Without a call to end it, the watch would never end."""
        if self._tracer and not self._last.fetched and self._last.trained():
            self._tracer.watch_for_input()

    def _stop_watching_for_input(self) -> None:
        if self._tracer:
            self._tracer.stop_watching_for_input()

    def _end_update(self, optimizer: Any, is_skipped: bool) -> None:
        tally, self._tally = self._tally, Tally()
        batches = tally.batches()
        if isinstance(optimizer, torch.optim.LBFGS):  # it goes over its one batch many times
            batches = batches[:1]
        if batches and batches[0].is_axis_unclear and not self.is_probing:
            self._described.is_batch_axis_unclear = True
        if not tally.passes:  # a compiler hid them
            self.loading.note_backward()
        if self.is_probing:
            self._describe(tally, batches, optimizer)
        if self._gpus and torch.cuda.is_current_stream_capturing():
            raise NotImplementedError("it replays its updates from a CUDA graph")
        update = Update(tally.count(batches, self._last), is_skipped=is_skipped)
        update.starts_epoch = self.loading.end_update()
        self._examples.end_update(batches)
        self._last = tally

        graphs, self._graphs = self._graphs, describing.graphs()
        self._recording = RECORDING_UPDATES if graphs != self._graphs else self._recording - 1
        update.has_compiled = graphs != self._graphs or (bool(self._gpus) and self._recording >= 0)
        # While the first update or a compiler takes its time, a loader's workers fill their queue.
        # Those batches cost the updates that use them nothing, which a long run never enjoys.
        update.is_steady = (self._queued <= 0 or not tally.fetched) and not self._has_stalled
        is_slow = update.has_compiled or self._has_stalled or not self.recorder.updates
        self._queued = self._queue if is_slow else self._queued - len(tally.fetched)
        if self._described.processes > 1 and len(self._collectives) < 2:
            self._collectives.append(describing.collectives())
        self.recorder.add(update)
        if self._tracer and self.recorder.is_warm and not self.recorder.has_reported:
            self._has_stalled = not self._tracer.is_on
            self._tracer.begin_step(len(self.recorder.updates))
            self._watch_for_input()

    def _describe(self, tally: Tally, batches: list[Batch], optimizer: Any) -> None:
        self.is_probing, described = False, self._described
        self._models = list({id(call.model): call.model for call in tally.trained()}.values())
        held = [each for group in _groups(optimizer) for each in group["params"]]
        self._lead_size = _size_of(optimizer)
        weights = [each for model in self._models for each in model.parameters()]
        if isinstance(optimizer, torch.optim.Optimizer) or not weights:
            weights += held  # a script may use some weights without calling their module
        self._weights = list({id(each): each for each in weights}.values())
        describing.describe(described, self._models, self._weights)
        self.recorder.require_cycles(described.loader_workers or 1)
        if not tally.fetched:
            self.loading.find_loader()
        self.recorder.epochs.batches = self.loading.length()
        described.takes_images = any(batch.is_images for batch in batches)
        described.is_later_stage = bool(batches) and all(each.needs_gradient for each in batches)
        if self._precisions:
            described.precision = self._precisions.most_common(1)[0][0]
        if described.gpus:
            indices = {each.device.index for each in self._weights if each.is_cuda}
            self._gpus = sorted(indices) or [torch.cuda.current_device()]
            described.clock = "device"

    # What the recorder asks

    def mark(self) -> Any:
        if not self._gpus:
            return time.perf_counter(), None
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._gpus[0]))
        return time.perf_counter(), event

    def elapsed_ms(self, start: Any, end: Any) -> float:
        if start[1] is None or end[1] is None:
            return float(1000 * (end[0] - start[0]))
        end[1].synchronize()
        return float(start[1].elapsed_time(end[1]))

    def settle(self, counts: list[Count]) -> Description:
        described = self._described
        if self._gpus:
            self.note_peak()
            described.peak_memory_bytes = self._peak
            torch.cuda.set_sync_debug_mode(0)  # the script may forbid the waits below
        if self._tracer:
            unfinished = len(counts)
            self._tracer.save(described.rank, [*self.recorder.unusual_updates(), unfinished])
        self._examples.describe(described, has_loader=self.loading.loader is not None)
        for count in counts:
            count.tokens = int(count.tokens)
        described.graphs = self._graphs
        described.fingerprint = tuple(map(float, self._fingerprint or ()))
        described.has_diverged = bool(self._losses) and not any(map(torch.isfinite, self._losses))
        if self._collectives and (first := self._collectives[0]):
            now = describing.collectives()  # None once the script has closed its groups
            described.has_communicated = None if now is None else now != first
        return described


def _has_list_of(length: int, data: Any) -> bool:
    first = data[0] if isinstance(data, (list, tuple)) and data else None
    return isinstance(first, (list, tuple)) and len(first) == length


def _groups(optimizer: Any) -> list[dict[str, Any]]:
    return list(getattr(optimizer, "param_groups", ()))


def _key_of(optimizer: Any) -> int:
    """It is the same for an optimizer's wrapper, and for one that is made anew for each epoch."""
    for group in _groups(optimizer):
        if group["params"]:
            return id(group["params"][0])
    return id(optimizer)


def _size_of(optimizer: Any) -> int:
    return sum(each.numel() for group in _groups(optimizer) for each in group["params"])


def _has_gradients(optimizer: Any) -> bool:
    weights = [each for group in _groups(optimizer) for each in group["params"]]
    return not weights or any(each.grad is not None for each in weights)
