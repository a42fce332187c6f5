"""Steps, in vLLM's engine core and in its workers."""

from __future__ import annotations

import time
import weakref
from typing import Any

from contprof import _process_groups
from contprof._hooks import Feature
from contprof._native import span
from contprof._serving import recorder
from contprof._serving.batches import Batch, Levels
from contprof._serving.vllm_front_end import LONGEST_WARM_UP_S

_ENGINE = "vllm.v1.engine.core:EngineCore"
_EXECUTOR = "vllm.v1.executor.abstract:Executor"
# Warm-up calls the worker itself, and so goes past this.
_WORKER = "vllm.v1.worker.worker_base:WorkerWrapperBase"
# A prefill, a decode, and the step that waits for it under async scheduling.
_WARM_UP_STEPS = 3


class _Role:
    """This process as an engine or as a worker. With one GPU it is both."""

    def __init__(self) -> None:
        self.warm_up = recorder.WarmUp()
        self._steps = 0

    def start(self, *_: Any, **__: Any) -> None:
        if recorder.start_for_plugin():
            self._steps = 0
            self.warm_up.begin()

    def note_step(self, scheduler_output: Any) -> None:
        if self.warm_up.is_on:
            self._steps += bool(scheduler_output.total_num_scheduled_tokens)
            if self._steps > _WARM_UP_STEPS or scheduler_output.finished_req_ids:
                self.warm_up.end()
            else:
                self.warm_up.end_within(LONGEST_WARM_UP_S)


class _Steps:
    def __init__(self) -> None:
        self.span: span | None = None
        self.number = self.preemptions = 0
        self.batch = Batch()
        self.levels = Levels()


_engine, _worker = _Role(), _Role()
_steps_by_scheduler: weakref.WeakKeyDictionary[Any, _Steps] = weakref.WeakKeyDictionary()

_steps = Feature("vLLM's engine steps", _engine.warm_up.end)
_async_steps = Feature("vLLM's engine steps under async scheduling", _engine.warm_up.end)
_data_parallel = Feature("the collectives of vLLM's data-parallel engines")
_counters = Feature("vLLM's queue depth, cache use and preemptions")
_queue_times = Feature("vLLM's queue and prefill times")
_model_runs = Feature("vLLM's workers", _worker.warm_up.end)
_sampling = Feature("vLLM's sampling times")


def install() -> None:
    # In a spawned engine, EngineCore.__init__ is what loads us. It makes the executor next,
    # and that starts the workers, which must inherit the job.
    _steps.wrap(_EXECUTOR, "__init__", before=_engine.start)
    _steps.wrap(_ENGINE, "step", before=_begin_step)
    if _steps.is_on:
        _async_steps.wrap(_ENGINE, "step_with_batch_queue", before=_begin_step)
    _model_runs.wrap(_WORKER, "init_device", before=_start_worker)
    _model_runs.wrap(_WORKER, "execute_model", before=_begin_model_run)


def _begin_step(engine: Any, *_: Any, **__: Any) -> span:
    scheduler = engine.scheduler
    if (steps := _steps_by_scheduler.get(scheduler)) is None:
        steps = _steps_by_scheduler[scheduler] = _Steps()
        _steps.wrap(type(scheduler), "schedule", after=_scheduled)
        _data_parallel.call(_adopt_group, engine)
    steps.span = span("engine_step")
    return steps.span


def _adopt_group(engine: Any) -> None:
    """It is built by hand, before the plugin is loaded."""
    if (group := getattr(engine, "dp_group", None)) is not None:
        _process_groups.adopt(group, group.get_group_store())


def _scheduled(output: Any, scheduler: Any, *_: Any, **__: Any) -> None:
    steps = _steps_by_scheduler.get(scheduler)
    if steps is None or steps.span is None:
        return
    _engine.note_step(output)
    tokens = output.num_scheduled_tokens
    steps.number += 1
    joined = steps.batch.is_now(tokens.keys(), steps.number)
    steps.span.annotate(
        step=steps.number, batch_size=len(tokens), tokens=output.total_num_scheduled_tokens
    )
    _counters.call(_count, steps, scheduler, output)
    if joined:
        _queue_times.call(_add_missing_events, scheduler, joined)


def _count(steps: _Steps, scheduler: Any, output: Any) -> None:
    running, waiting = scheduler.get_request_counts()
    steps.preemptions += len(output.preempted_req_ids or ())
    steps.levels.record(
        queue_depth=waiting,
        running_requests=running,
        kv_cache_usage=round(scheduler.kv_cache_manager.usage, 3),
        preemptions=steps.preemptions,
    )


def _add_missing_events(scheduler: Any, request_ids: list[str]) -> None:
    """With statistics off, as under LLM(), vLLM neither adds these events nor reads them."""
    for request_id in request_ids:
        request = scheduler.requests[request_id]
        if not request.events and not request.num_output_tokens:
            from vllm.v1.engine import EngineCoreEventType  # type: ignore[import-not-found]

            now = time.monotonic()
            waited_s = max(time.time() - request.arrival_time, 0)
            request.record_event(EngineCoreEventType.QUEUED, now - waited_s)
            request.record_event(EngineCoreEventType.SCHEDULED, now)


def _start_worker(wrapper: Any, *_: Any, **__: Any) -> None:
    _worker.start()
    _sampling.wrap(type(wrapper.worker), "sample_tokens", before=_begin_sampling)


def _begin_model_run(_wrapper: Any, scheduler_output: Any, *_: Any, **__: Any) -> span:
    _worker.note_step(scheduler_output)
    return span(
        "execute_model",
        batch_size=len(scheduler_output.num_scheduled_tokens),
        tokens=scheduler_output.total_num_scheduled_tokens,
    )


def _begin_sampling(*_: Any, **__: Any) -> span:
    return span("sample_tokens")
