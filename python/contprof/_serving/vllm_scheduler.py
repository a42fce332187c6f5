"""What vLLM's scheduler decides in each step: who runs, who waits, and why."""

from __future__ import annotations

import time
from collections import deque
from typing import Any

from contprof._serving.batches import Batch, Levels, Phases, prefill_args, queue_args

# By the names of vLLM's RequestStatus.
_BLOCKED = {
    "WAITING_FOR_STRUCTURED_OUTPUT_GRAMMAR": "grammar",
    "WAITING_FOR_FSM": "grammar",
    "WAITING_FOR_REMOTE_KVS": "remote_kv",
}


class Schedule:
    def __init__(self, pipeline_stages: int) -> None:
        self.step = 0
        self._batch = Batch(pipeline_stages)
        self._phases = Phases()
        self._levels = Levels()
        self._preemptions = 0
        self._blocked: set[str] = set()
        self._prefilling: set[str] = set()
        # Each batch that has been launched, with the requests whose prompts it completes.
        self._launched: deque[tuple[int, list[str]]] = deque(maxlen=64)

    @property
    def awaited_step(self) -> int | None:
        """Under async scheduling, the time of a step goes in waiting for an earlier batch."""
        return self._launched[0][0] if self._launched else None

    def add(self, request: Any) -> None:
        self._phases.enter(request.request_id, phase := _BLOCKED.get(request.status.name, "queued"))
        if phase != "queued":
            self._blocked.add(request.request_id)

    def launch(self, scheduler: Any, output: Any) -> dict[str, object]:
        """Returns the step's arguments."""
        self.step += 1
        tokens = output.num_scheduled_tokens
        preempted = output.preempted_req_ids or ()
        self._preemptions += len(preempted)
        self._batch.drop((*output.finished_req_ids, *preempted))
        for request_id in output.finished_req_ids:
            self._phases.finish(request_id)
            self._prefilling.discard(request_id)
        for request_id in preempted:
            self._phases.enter(request_id, "preempted")
        for request_id in self._batch.is_now(tokens.keys(), self.step):
            if self._phases.of.get(request_id) != "decode":
                self._phases.start(request_id)
                self._prefilling.add(request_id)
                _add_missing_events(scheduler.requests[request_id])
        if self._blocked:
            self._follow_blocked(scheduler.requests)
        prefills = {key: tokens[key] for key in self._prefilling if key in tokens}
        completed = [key for key in prefills if _has_whole_prompt(scheduler.requests[key])]
        self._prefilling.difference_update(completed)
        self._launched.append((self.step, completed))
        total = output.total_num_scheduled_tokens
        args: dict[str, object] = {"step": self.step, "batch_size": len(tokens), "tokens": total}
        return args | self._queue_args(scheduler, total) | prefill_args(prefills)

    def complete(self) -> None:
        """The oldest batch has given its tokens."""
        for request_id in self._launched.popleft()[1] if self._launched else ():
            self._phases.got_token(request_id)

    def _follow_blocked(self, requests: dict[str, Any]) -> None:
        for request_id in list(self._blocked):
            request = requests.get(request_id)
            if request is None or request.status.name not in _BLOCKED:
                self._blocked.remove(request_id)
                if request is not None and request.status.name == "WAITING":
                    self._phases.enter(request_id, "queued")

    def _queue_args(self, scheduler: Any, tokens: int) -> dict[str, object]:
        running, waiting = scheduler.get_request_counts()
        usage = round(scheduler.kv_cache_manager.usage, 3)
        self._levels.record(
            queue_depth=waiting,
            running_requests=running,
            kv_cache_usage=usage,
            preemptions=self._preemptions,
        )
        most = getattr(scheduler, "max_num_active_reqs", scheduler.max_num_running_reqs)
        if not waiting or (waiting <= len(self._blocked) and running < most):
            return {}
        other = "other" if scheduler.lora_config else "kv_cache"
        limit = "tokens" if tokens >= scheduler.max_num_scheduled_tokens else other
        return queue_args(waiting, running, most, usage, limit)


def _has_whole_prompt(request: Any) -> bool:
    return bool(request.num_computed_tokens >= request.num_tokens)


def _add_missing_events(request: Any) -> None:
    """With statistics off, as under LLM(), vLLM neither adds these events nor reads them."""
    if not request.events and not request.num_output_tokens:
        from vllm.v1.engine import EngineCoreEventType  # type: ignore[import-not-found]

        now = time.monotonic()
        waited_s = max(time.time() - request.arrival_time, 0)
        request.record_event(EngineCoreEventType.QUEUED, now - waited_s)
        request.record_event(EngineCoreEventType.SCHEDULED, now)
