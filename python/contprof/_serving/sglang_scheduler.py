"""Steps, and what becomes of each request, in SGLang's scheduler."""

from __future__ import annotations

from collections import deque
from typing import Any

from contprof import _native
from contprof._hooks import Feature
from contprof._native import span
from contprof._serving import recorder
from contprof._serving.batches import Batch, Levels, Phases, note_pause, prefill_args, queue_args

_SCHEDULER = "sglang.srt.managers.scheduler:Scheduler"
_GRAMMARS = "sglang.srt.constrained.grammar_manager:GrammarManager"
_GRAMMAR_BACKEND = "sglang.srt.constrained.base_grammar_backend:BaseGrammarBackend"
# SGLang warms up by sending itself a request, which can compile kernels for many minutes.
LONGEST_WARM_UP_S = 1800
_WARM_UP_STEPS = 3


class Scheduler:
    def __init__(self) -> None:
        self._warm_up = recorder.WarmUp()
        self._queue = Feature("SGLang's queue and cache use")
        self._lives = Feature("the phases of SGLang's requests")
        self._step = 0
        self._batches = {"prefill": Batch(), "decode": Batch()}  # which take turns
        self._phases = Phases()
        self._levels = Levels()
        self._launched: deque[tuple[int, int]] = deque(maxlen=64)  # a result's id, and its step

    def install(self) -> None:
        steps = Feature("SGLang's steps", self._warm_up.end)
        steps.wrap(_SCHEDULER, "__init__", before=self._start)
        steps.wrap(_SCHEDULER, "run_batch", before=self._running, after=self._ran)
        steps.wrap(_SCHEDULER, "process_batch_result", before=self._collecting)
        if not steps.is_on:
            return
        self._lives.wrap(_SCHEDULER, "_add_request_to_queue", before=self._queueing)
        self._lives.wrap(_SCHEDULER, "process_batch_result", after=self._collected)
        grammars = Feature("SGLang's grammars")
        grammars.wrap(_GRAMMARS, "process_req_with_grammar", after=self._looked_for_grammar)
        grammars.wrap(_GRAMMAR_BACKEND, "_init_value_dispatch", before=self._compiling)
        pauses = Feature("SGLang's pauses, which can then break rules,")
        pauses.wrap(_SCHEDULER, "pause_generation", before=lambda *_: note_pause(True))
        pauses.wrap(_SCHEDULER, "continue_generation", after=lambda *_: note_pause(False))

    def _start(self, *_: Any, **__: Any) -> None:
        if recorder.start_for_plugin("sglang", "scheduler"):
            self._warm_up.begin()

    def _queueing(self, _scheduler: Any, req: Any, is_retracted: bool = False, **_: Any) -> None:
        self._phases.enter(req.rid, "preempted" if is_retracted else "queued")

    def _looked_for_grammar(self, waits: bool, _manager: Any, req: Any, *_: Any) -> None:
        if waits:
            self._phases.enter(req.rid, "grammar")

    def _compiling(self, *_: Any, **__: Any) -> span:
        return span("compile_grammar")

    def _running(self, scheduler: Any, batch: Any, *_: Any, **__: Any) -> span:
        self._step += 1
        _native.count_engine_step()
        if self._step > _WARM_UP_STEPS:
            self._warm_up.end()
        self._warm_up.end_within(LONGEST_WARM_UP_S)
        phase = "decode" if batch.forward_mode.is_decode() else "prefill"
        ids = dict.fromkeys(request.rid for request in batch.reqs)
        self._batches[phase].is_now(ids.keys(), self._step)
        args = self._queue.call(self._queue_args, scheduler, batch) or {}
        if phase == "prefill":
            args |= self._lives.call(self._start_prefills, batch) or {}
        tokens = len(ids) if phase == "decode" else batch.extend_num_tokens
        sizes = {"batch_size": len(ids), "tokens": tokens}
        return span("engine_step", step=self._step, **sizes, phase=phase, **args)

    def _ran(self, result: Any, *_: Any, **__: Any) -> None:
        self._launched.append((id(result), self._step))

    def _start_prefills(self, batch: Any) -> dict[str, object]:
        lengths = zip(batch.reqs, batch.extend_lens or (), strict=False)
        # A mixed batch also has those that decode.
        tokens = {req.rid: n for req, n in lengths if self._phases.of.get(req.rid) != "decode"}
        for request_id in tokens:
            self._phases.start(request_id)
        return prefill_args(tokens)

    def _queue_args(self, scheduler: Any, batch: Any) -> dict[str, object]:
        waiting, running = len(scheduler.waiting_queue), len(scheduler.running_batch.reqs)
        is_decode = batch.forward_mode.is_decode()
        running += 0 if is_decode else len(batch.reqs)
        self._levels.record(queue_depth=waiting, running_requests=running)
        usage = round(scheduler.pool_stats_observer.get_pool_stats().get_max_pool_usage(), 3)
        self._levels.record(kv_cache_usage=usage)
        other = "kv_cache" if scheduler.running_batch.batch_is_full else "other"
        limit = other if is_decode else "tokens"
        most = scheduler.max_running_requests
        return queue_args(waiting, running, most, usage, limit) if waiting else {}

    def _collecting(self, _scheduler: Any, _batch: Any, result: Any, *_: Any, **__: Any) -> span:
        # With overlapped scheduling, this is where a slow GPU is waited for.
        steps = (step for its_id, step in reversed(self._launched) if its_id == id(result))
        return span("engine_step", phase="result", awaits=next(steps, 0))

    def _collected(self, _result: None, _scheduler: Any, batch: Any, *_: Any, **__: Any) -> None:
        is_prefill = not batch.forward_mode.is_decode()
        for request in batch.reqs:
            if request.finished():
                self._phases.finish(request.rid)
            elif is_prefill and request is not batch.chunked_req:
                self._phases.got_token(request.rid)
