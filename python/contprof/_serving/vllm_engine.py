"""Steps, in vLLM's engine core and in its workers."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from contprof import _native, _process_groups
from contprof._hooks import Feature
from contprof._native import span
from contprof._serving import recorder, shutdown
from contprof._serving.batches import note_pause
from contprof._serving.vllm_front_end import LONGEST_WARM_UP_S
from contprof._serving.vllm_scheduler import Schedule

_ENGINE = "vllm.v1.engine.core:EngineCore"
_EXECUTOR = "vllm.v1.executor.abstract:Executor"
_GRAMMARS = "vllm.v1.structured_output:StructuredOutputManager"
# Warm-up calls the worker itself, and so goes past this.
_WORKER = "vllm.v1.worker.worker_base:WorkerWrapperBase"
# A prefill, a decode, and the step that waits for it under async scheduling.
_WARM_UP_STEPS = 3


class _Role:
    """This process as an engine or as a worker. With one GPU it is both."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.warm_up = recorder.WarmUp()
        self._steps = 0

    def start(self) -> None:
        if recorder.start_for_plugin("vllm", self.name):
            self._steps = 0
            self.warm_up.begin()

    def note_step(self, has_work: bool = True, has_finished_one: bool = False) -> None:
        if self.warm_up.is_on:
            self._steps += has_work
            if self._steps > _WARM_UP_STEPS or has_finished_one:
                self.warm_up.end()
            else:
                self.warm_up.end_within(LONGEST_WARM_UP_S)


class _Steps:
    def __init__(self, engine: Any) -> None:
        self.span: span | None = None
        self.schedule = Schedule(engine.vllm_config.parallel_config.pipeline_parallel_size)


_engine, _worker = _Role("engine core"), _Role("worker")
_steps_by_scheduler: weakref.WeakKeyDictionary[Any, _Steps] = weakref.WeakKeyDictionary()

_steps = Feature("vLLM's engine steps", _engine.warm_up.end)
_async_steps = Feature("vLLM's engine steps under async scheduling", _engine.warm_up.end)
_dummy_steps = Feature("vLLM's dummy batches")
_data_parallel = Feature("the collectives of vLLM's data-parallel engines")
_batches = Feature("vLLM's batches, queue and cache use")
_grammars = Feature("vLLM's grammars")
_pauses = Feature("vLLM's pauses, which can then break rules,")
_ray = Feature("vLLM's shutdowns under Ray, which then leave rings behind,")
_model_runs = Feature("vLLM's workers", _worker.warm_up.end)
_sampling = Feature("vLLM's sampling times")


def install() -> None:
    # In a spawned engine, EngineCore.__init__ is what loads us. It makes the executor next,
    # and that starts the workers, which must inherit the job.
    _steps.wrap(_EXECUTOR, "__init__", before=_start_engine)
    _steps.wrap(_ENGINE, "step", before=_begin_step)
    if _steps.is_on:
        _async_steps.wrap(_ENGINE, "step_with_batch_queue", before=_begin_step)
        _dummy_steps.wrap(_ENGINE, "execute_dummy_batch", before=_begin_dummy_step)
        _batches.wrap(_ENGINE, "add_request", after=_added)
        for name in ("grammar_init", "_create_grammar"):
            _grammars.wrap(_GRAMMARS, name, before=_begin_grammar)
        _pauses.wrap("vllm.v1.core.sched.scheduler:Scheduler", "set_pause_state", before=_pausing)
        _ray.wrap("vllm.v1.engine.utils:CoreEngineActorManager", "shutdown", before=_ending_engines)
    _model_runs.wrap(_WORKER, "init_device", before=_start_worker)
    _model_runs.wrap(_WORKER, "execute_model", before=_begin_model_run)


def _start_engine(executor: Any, *_: Any, **__: Any) -> None:
    _engine.start()
    recorder.warn_of_rust_front_end("VLLM_USE_RUST_FRONTEND")
    if getattr(executor, "uses_ray", False) and "ray" in sys.modules:
        _ray.wrap(type(executor), "shutdown", before=_ending_workers)


def _ending_engines(*_: Any, **__: Any) -> None:
    shutdown.release_rings_of(_engine.name, _worker.name)


def _ending_workers(*_: Any, **__: Any) -> None:
    shutdown.release_rings_of(_worker.name)


def _steps_of(engine: Any) -> _Steps:
    scheduler = engine.scheduler
    if (steps := _steps_by_scheduler.get(scheduler)) is None:
        steps = _steps_by_scheduler[scheduler] = _Steps(engine)
        _steps.wrap(type(scheduler), "schedule", after=_scheduled)
        _batches.wrap(type(scheduler), "update_from_output", after=_completed)
        _data_parallel.call(_adopt_group, engine)
    return steps


def _added(_result: None, engine: Any, request: Any, *_: Any, **__: Any) -> None:
    _steps_of(engine).schedule.add(request)


def _begin_step(engine: Any, *_: Any, **__: Any) -> span:
    steps = _steps_of(engine)
    _native.count_engine_step()
    awaited = steps.schedule.awaited_step if _batches.is_on else None
    steps.span = span("engine_step") if awaited is None else span("engine_step", awaits=awaited)
    return steps.span


def _begin_dummy_step(engine: Any, *_: Any, **__: Any) -> span:
    """Under data parallelism, an engine with no requests keeps the others company."""
    _steps_of(engine)
    _engine.note_step()
    return span("engine_step", phase="dummy")


def _adopt_group(engine: Any) -> None:
    """It is built by hand, before the plugin is loaded."""
    if (group := getattr(engine, "dp_group", None)) is not None:
        _process_groups.adopt(group, group.get_group_store())


def _scheduled(output: Any, scheduler: Any, *_: Any, **__: Any) -> None:
    steps = _steps_by_scheduler.get(scheduler)
    if steps is None or steps.span is None:
        return
    _engine.note_step(bool(output.total_num_scheduled_tokens), bool(output.finished_req_ids))
    steps.span.annotate(**_batches.call(steps.schedule.launch, scheduler, output) or {})


def _completed(_outputs: Any, scheduler: Any, *_: Any, **__: Any) -> None:
    if (steps := _steps_by_scheduler.get(scheduler)) is not None:
        steps.schedule.complete()


def _begin_grammar(_manager: Any, request: Any, *_: Any, **__: Any) -> span:
    return span("compile_grammar", id=request.request_id)


def _pausing(_scheduler: Any, pause_state: Any, *_: Any, **__: Any) -> None:
    note_pause(pause_state.name != "UNPAUSED")


def _start_worker(wrapper: Any, *_: Any, **__: Any) -> None:
    _worker.start()
    _sampling.wrap(type(wrapper.worker), "sample_tokens", before=_begin_sampling)
    _dummy_steps.wrap(type(wrapper.worker), "execute_dummy_batch", before=_begin_dummy_run)


def _begin_model_run(_wrapper: Any, scheduler_output: Any, *_: Any, **__: Any) -> span:
    tokens = scheduler_output.total_num_scheduled_tokens
    _worker.note_step(bool(tokens), bool(scheduler_output.finished_req_ids))
    batch_size = len(scheduler_output.num_scheduled_tokens)
    return span("execute_model", batch_size=batch_size, tokens=tokens)


def _begin_dummy_run(*_: Any, **__: Any) -> span:
    _worker.note_step()
    return span("execute_model", phase="dummy")


def _begin_sampling(*_: Any, **__: Any) -> span:
    return span("sample_tokens")
