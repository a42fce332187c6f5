"""The plugin for SGLang: requests in its tokenizer manager, and steps in each scheduler."""

from __future__ import annotations

import asyncio
import os
import time
from typing import Any

from contprof import _jobs
from contprof._hooks import Feature
from contprof._native import span
from contprof._serving import recorder, shutdown
from contprof._serving.batches import Batch, Levels
from contprof._serving.generations import Generations

_ENGINE = "sglang.srt.entrypoints.engine:Engine"
_MANAGER = "sglang.srt.managers.tokenizer_manager:TokenizerManager"
_SCHEDULER = "sglang.srt.managers.scheduler:Scheduler"
# SGLang warms up by sending itself a request, which can compile kernels for many minutes.
_LONGEST_WARM_UP_S = 1800
_WARM_UP_STEPS = 3
_SWEEP_EVERY_S = 0.1


class _FrontEnd:
    def __init__(self) -> None:
        self.feature = Feature("SGLang's requests", self._give_up)
        self._generations = Generations(_LONGEST_WARM_UP_S)
        self._sweeps = False

    def _give_up(self) -> None:
        self._generations.end_all("unknown")
        self._generations.warm_up.end()

    def start(self, *_: Any, **__: Any) -> None:
        if recorder.start_for_plugin():
            self._generations.warm_up.begin()

    def sending_one(self, manager: Any, tokenized_obj: Any, *_: Any, **__: Any) -> None:
        self.sending(manager, [tokenized_obj])

    def sending(self, manager: Any, tokenized_objs: list[Any], *_: Any, **__: Any) -> None:
        for request in tokenized_objs:
            state = manager.rid_to_state.get(request.rid)
            # The scheduler does not answer a health check while it has other work.
            if state is not None and not request.rid.startswith("HEALTH_CHECK"):
                self._generations.begin(
                    request.rid,
                    request.rid,
                    time.perf_counter() - state.time_stats.created_time,
                    # Others hear from the scheduler only every few dozen tokens.
                    streams=bool(getattr(state.obj, "stream", False)),
                    prompt_tokens=len(request.input_ids or ()),
                )
        self._sweep_later(manager)

    def received(self, _manager: Any, recv_obj: Any, *_: Any, **__: Any) -> None:
        generations = self._generations
        generations.got_outputs(recv_obj.rids)
        counts = getattr(recv_obj, "completion_tokens", None)
        for index, rid in enumerate(recv_obj.rids):
            if counts and (generation := generations.open.get(rid)):
                generation.tokens = counts[index]
            if (reason := recv_obj.finished_reasons[index]) is not None:
                generations.end(rid, reason["type"])
        generations.carry_on()

    def killing(self, *_: Any, include_parent: bool = True, **__: Any) -> None:
        # After a failure SGLang kills itself too.
        if not include_parent and self._generations.engine_seems_well:
            shutdown.remove_rings_below(os.getpid())

    def _sweep_later(self, manager: Any) -> None:
        if self._generations.open and not self._sweeps:
            self._sweeps = True
            loop = asyncio.get_running_loop()
            loop.call_later(_SWEEP_EVERY_S, self.feature.call, self._sweep, manager)

    def _sweep(self, manager: Any) -> None:
        """SGLang has many ways to drop a request, and all end in this table."""
        self._sweeps = False
        for rid in self._generations.open.keys() - manager.rid_to_state.keys():
            self._generations.end(rid, "abort")
        self._sweep_later(manager)


class _Scheduler:
    def __init__(self) -> None:
        self._warm_up = recorder.WarmUp()
        self.feature = Feature("SGLang's steps", self._warm_up.end)
        self._counters = Feature("SGLang's queue depth and cache use")
        self._step = 0
        self._batches = {"prefill": Batch(), "decode": Batch()}  # which take turns
        self._levels = Levels()

    def start(self, *_: Any, **__: Any) -> None:
        if recorder.start_for_plugin():
            self._warm_up.begin()

    def running(self, scheduler: Any, batch: Any, *_: Any, **__: Any) -> span:
        self._step += 1
        if self._step > _WARM_UP_STEPS:
            self._warm_up.end()
        self._warm_up.end_within(_LONGEST_WARM_UP_S)
        phase = "decode" if batch.forward_mode.is_decode() else "prefill"
        ids = dict.fromkeys(request.rid for request in batch.reqs)
        self._batches[phase].is_now(ids.keys(), self._step)
        self._counters.call(self._count, scheduler)
        tokens = len(ids) if phase == "decode" else batch.extend_num_tokens
        return span("engine_step", step=self._step, batch_size=len(ids), tokens=tokens, phase=phase)

    def _count(self, scheduler: Any) -> None:
        self._levels.record(queue_depth=len(scheduler.waiting_queue))
        usage = scheduler.pool_stats_observer.get_pool_stats().get_max_pool_usage()
        self._levels.record(kv_cache_usage=round(usage, 3))

    def collecting(self, *_: Any, **__: Any) -> span:
        # With overlapped scheduling, this is where a slow GPU is waited for.
        return span("engine_step", phase="result")


def register() -> None:
    if not recorder.is_asked_for() or not recorder.accepts({}):
        return
    _jobs.stand_by()
    front_end, scheduler = _FrontEnd(), _Scheduler()
    # Before the schedulers are started, so that they inherit the job.
    front_end.feature.wrap(_ENGINE, "_launch_subprocesses", before=front_end.start)
    front_end.feature.wrap(_MANAGER, "__init__", before=front_end.start)
    front_end.feature.wrap(_MANAGER, "_send_one_request", before=front_end.sending_one)
    front_end.feature.wrap(_MANAGER, "_send_batch_request", before=front_end.sending)
    front_end.feature.wrap(_MANAGER, "_handle_batch_output", before=front_end.received)
    scheduler.feature.wrap(_SCHEDULER, "__init__", before=scheduler.start)
    scheduler.feature.wrap(_SCHEDULER, "run_batch", before=scheduler.running)
    scheduler.feature.wrap(_SCHEDULER, "process_batch_result", before=scheduler.collecting)
    shutdowns = Feature("SGLang's shutdowns, which then leave rings behind,")
    for owner in (_ENGINE, _MANAGER):
        shutdowns.wrap(owner.partition(":")[0], "kill_process_tree", before=front_end.killing)
