"""Requests, as vLLM's output processor sees them under both `vllm serve` and `LLM()`.

A stat logger would hear of them only afterwards, without ids, and never offline. Its mere presence
would also override --disable-log-stats.
"""

from __future__ import annotations

import asyncio
import sys
import time
import weakref
from collections.abc import Iterable
from typing import Any

from contprof._hooks import Feature
from contprof._serving import http_requests, recorder, shutdown
from contprof._serving.generations import Generation, Generations
from contprof._serving.timed import ms

LONGEST_WARM_UP_S = 60
_PROCESSOR = "vllm.v1.engine.output_processor:OutputProcessor"
_CLIENTS = "vllm.v1.engine.core_client"

_engine_index = 0  # that the latest outputs came from
_generations: weakref.WeakKeyDictionary[Any, Generations] = weakref.WeakKeyDictionary()


def _give_up() -> None:
    for generations in list(_generations.values()):
        generations.end_all("unknown")
        generations.warm_up.end()


_requests = Feature("vLLM's requests", _give_up)
_progress = Feature("vLLM's steps without output")
_errors = Feature("vLLM's failed requests")
_tokenising = Feature("vLLM's tokenising times")
_engines = Feature("the gaps between tokens of each of vLLM's engines")
_shutdowns = Feature("vLLM's shutdowns, which then leave rings behind,")


def install() -> None:
    _requests.wrap(_PROCESSOR, "__init__", after=_created)
    _requests.wrap(_PROCESSOR, "add_request", after=_added)
    _requests.wrap(_PROCESSOR, "process_outputs", after=_processed)
    _requests.wrap(_PROCESSOR, "abort_requests", after=_aborted)
    if _requests.is_on:
        _progress.wrap(_PROCESSOR, "update_scheduler_stats", before=_stepped)
        _errors.wrap(_PROCESSOR, "propagate_error", before=_failed)
        _shutdowns.wrap_function("vllm.utils.system_utils", "kill_process_tree", _killing)


def _created(_result: None, processor: Any, *_: Any, **__: Any) -> None:
    is_server = "fastapi" in sys.modules and asyncio._get_running_loop() is not None
    if recorder.start_for_plugin("vllm", "API server" if is_server else "front end", True):
        if is_server:
            _watch_server()
        _generations[processor] = generations = Generations(LONGEST_WARM_UP_S)
        generations.warm_up.begin()
        weakref.finalize(processor, generations.warm_up.end)


def _watch_server() -> None:
    http_requests.watch()
    for name in ("render_cmpl_async", "render_chat_async"):
        _tokenising.wrap("vllm.renderers.base:BaseRenderer", name, before=http_requests.tokenising)
    _engines.wrap(f"{_CLIENTS}:AsyncMPClient", "get_output_async", after=_heard)


def _heard(outputs: Any, *_: Any, **__: Any) -> None:
    global _engine_index
    _engine_index = outputs.engine_index


def _added(_result: None, processor: Any, request: Any, *_: Any, **__: Any) -> None:
    generations = _generations.get(processor)
    key = request.request_id
    if generations is None or (state := processor.request_states.get(key)) is None:
        return
    generations.begin(
        key,
        getattr(request, "external_req_id", None) or key,
        time.time() - request.arrival_time,
        streams=True,
        prompt_tokens=getattr(state, "prompt_len", None),
    )


def _processed(
    _result: Any,
    processor: Any,
    engine_core_outputs: list[Any],
    engine_core_timestamp: float | None = None,
    *_: Any,
    **__: Any,
) -> None:
    generations = _generations.get(processor)
    if generations is None or not engine_core_outputs:
        return
    generations.got_outputs([output.request_id for output in engine_core_outputs], _engine_index)
    unfinished = processor.request_states
    for output in engine_core_outputs:
        key = output.request_id
        if (generation := generations.open.get(key)) is None:
            continue
        generation.tokens += len(output.new_token_ids)
        if output.events:
            _note_events(generation, output.events, engine_core_timestamp)
        if output.finish_reason is not None:
            generations.end(key, str(output.finish_reason))
        elif key not in unfinished:  # the front end found a stop string
            generations.end(key, "stop")
    generations.carry_on()


def _note_events(generation: Generation, events: list[Any], output_at: float | None) -> None:
    facts: dict[str, Any] = generation.facts
    first_at = {event.type.name: event.timestamp for event in reversed(events)}
    if "QUEUED" in first_at and "SCHEDULED" in first_at and "queue_ms" not in facts:
        facts["queue_ms"] = ms(first_at["SCHEDULED"] - first_at["QUEUED"])
        if output_at:
            facts["prefill_ms"] = ms(output_at - first_at["SCHEDULED"])
    if preemptions := sum(event.type.name == "PREEMPTED" for event in events):
        facts["preemptions"] = facts.get("preemptions", 0) + preemptions


def _aborted(keys: Iterable[str], processor: Any, *_: Any, **__: Any) -> None:
    if (generations := _generations.get(processor)) is not None:
        for key in keys:
            generations.end(key, "abort")


def _stepped(processor: Any, *_: Any, **__: Any) -> None:
    if (generations := _generations.get(processor)) is not None:
        generations.engine_advanced()


def _failed(processor: Any, *_: Any, **__: Any) -> None:
    if (generations := _generations.get(processor)) is not None:
        generations.end_all("error")


def _killing(pid: int, *_: Any, **__: Any) -> None:
    shutdown.release_rings_below(pid)
