"""What changes from one step of an engine to the next.

A batch has hundreds of requests and a step takes milliseconds, so nothing more can be afforded.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterable, KeysView
from time import monotonic

from contprof import _native
from contprof._native import counter, mark

_REPEAT_S = 5
# An engine may drop a request without a word.
_MOST_FOLLOWED = 100_000


class Batch:
    """Under pipeline parallelism a request is in only one of every `period` steps."""

    def __init__(self, period: int = 1) -> None:
        self._first_steps: dict[str, int] = {}
        self._recent: deque[tuple[int, KeysView[str]]] = deque(maxlen=period)

    def is_now(self, request_ids: KeysView[str], step: int) -> list[str]:
        """Marks who has left and who has joined. Returns the latter."""
        members, recent = self._first_steps, self._recent
        last_step, before = recent[0] if len(recent) == recent.maxlen else (0, {}.keys())
        recent.append((step, request_ids))
        if before == request_ids and members.keys() >= request_ids:
            return []
        for gone in before - request_ids:
            if gone in members and not any(gone in ids for _, ids in recent):
                mark("left_batch", id=gone, first_step=members.pop(gone), last_step=last_step)
        joined = [request_id for request_id in request_ids if request_id not in members]
        for request_id in joined:
            members[request_id] = step
            mark("joined_batch", id=request_id, first_step=step)
        return joined

    def drop(self, request_ids: Iterable[str]) -> None:
        """These have finished or been preempted, before the step that is_now() is to be told of."""
        for gone in request_ids:
            if (first_step := self._first_steps.pop(gone, None)) is not None:
                steps = [step for step, ids in self._recent if gone in ids]
                mark("left_batch", id=gone, first_step=first_step, last_step=steps[-1])


class Phases:
    """Marks each request's way through the engine."""

    def __init__(self) -> None:
        self.of: OrderedDict[str, str] = OrderedDict()

    def enter(self, request_id: str, phase: str) -> None:
        if self.of.get(request_id) != phase:
            self.of[request_id] = phase
            mark("request_phase", id=request_id, phase=phase)
            if len(self.of) > _MOST_FOLLOWED:
                self.of.popitem(last=False)

    def start(self, request_id: str) -> None:
        """Its prompt is being computed, for the first time or after a preemption."""
        again = self.of.get(request_id) in ("preempted", "recompute")
        self.enter(request_id, "recompute" if again else "prefill")

    def got_token(self, request_id: str) -> None:
        if self.of.get(request_id) in ("prefill", "recompute"):
            self.enter(request_id, "decode")

    def finish(self, request_id: str) -> None:
        if self.of.pop(request_id, None) is not None:
            mark("request_phase", id=request_id, phase="done")


class Levels:
    def __init__(self) -> None:
        self._recorded: dict[str, float] = {}
        self._repeat_at = 0.0

    def record(self, **levels: float) -> None:
        if (now := monotonic()) >= self._repeat_at:  # or one that never moves would age out
            self._recorded, self._repeat_at = {}, now + _REPEAT_S
        for name, level in levels.items():
            if self._recorded.get(name) != level:
                self._recorded[name] = level
                counter(name, level)


def prefill_args(tokens: dict[str, int]) -> dict[str, object]:
    """A step's arguments, from how many tokens of each prompt it computes."""
    if not tokens:
        return {}
    longest = max(tokens, key=tokens.__getitem__)
    return {"prefills": len(tokens), "prefill_length": tokens[longest], "prefill_id": longest}


def queue_args(
    waiting: int, running: int, most: int, usage: float, limit: str
) -> dict[str, object]:
    """A step's arguments, if it leaves requests waiting. `limit` is why, unless it is `most`."""
    limit = "sequences" if running >= most else limit
    return {"limit": limit, "waiting": waiting, "running": running, "most": most, "kv": usage}


def note_pause(is_paused: bool) -> None:
    """While the engine is paused on purpose, no rule fires in the job's processes on this host."""
    _native.set_engine_paused(is_paused)
    counter("engine_paused", is_paused)
