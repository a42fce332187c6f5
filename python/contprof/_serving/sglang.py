"""The plugin for SGLang: requests in its tokenizer manager, and steps in each scheduler."""

from __future__ import annotations

import asyncio
import os
import time
from typing import Any

from contprof import _jobs
from contprof._hooks import Feature
from contprof._serving import http_requests, recorder, shutdown
from contprof._serving.generations import Generations
from contprof._serving.sglang_scheduler import LONGEST_WARM_UP_S, Scheduler

_ENGINE = "sglang.srt.entrypoints.engine:Engine"
_MANAGER = "sglang.srt.managers.tokenizer_manager:TokenizerManager"
_SWEEP_EVERY_S = 0.1


class _FrontEnd:
    def __init__(self) -> None:
        self.feature = Feature("SGLang's requests", self._give_up)
        self._generations = Generations(LONGEST_WARM_UP_S)
        self._sweeps = False

    def _give_up(self) -> None:
        self._generations.end_all("unknown")
        self._generations.warm_up.end()

    def start(self, *_: Any, **__: Any) -> None:
        if recorder.start_for_plugin("sglang", "API server", serves_requests=True):
            self._generations.warm_up.begin()
            http_requests.watch()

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
        if not include_parent:
            shutdown.release_rings_below(os.getpid())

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


def register() -> None:
    if not recorder.is_asked_for() or not recorder.accepts({}):
        return
    _jobs.stand_by()
    recorder.warn_of_rust_front_end("SGLANG_RUST_SERVER")
    front_end = _FrontEnd()
    # Before the schedulers are started, so that they inherit the job.
    front_end.feature.wrap(_ENGINE, "_launch_subprocesses", before=front_end.start)
    front_end.feature.wrap(_MANAGER, "__init__", before=front_end.start)
    front_end.feature.wrap(_MANAGER, "_send_one_request", before=front_end.sending_one)
    front_end.feature.wrap(_MANAGER, "_send_batch_request", before=front_end.sending)
    front_end.feature.wrap(_MANAGER, "_handle_batch_output", before=front_end.received)
    tokenising = Feature("SGLang's tokenising times")
    tokenising.wrap(_MANAGER, "_tokenize_one_request", before=http_requests.tokenising)
    Scheduler().install()
    shutdowns = Feature("SGLang's shutdowns, which then leave rings behind,")
    shutdowns.wrap_function("sglang.srt.utils.process", "kill_process_tree", front_end.killing)
