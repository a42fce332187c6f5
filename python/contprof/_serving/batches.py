"""What changes from one step of an engine to the next.

A batch has hundreds of requests and a step takes milliseconds, so nothing more can be afforded.
"""

from __future__ import annotations

from collections.abc import KeysView
from time import monotonic

from contprof._native import counter, mark

_REPEAT_S = 5


class Batch:
    def __init__(self) -> None:
        self._first_steps: dict[str, int] = {}
        self._step = 0

    def is_now(self, request_ids: KeysView[str], step: int) -> list[str]:
        """Marks who has left and who has joined. Returns the latter."""
        members, last_step, self._step = self._first_steps, self._step, step
        if members.keys() == request_ids:
            return []
        for gone in members.keys() - request_ids:
            mark("left_batch", id=gone, first_step=members.pop(gone), last_step=last_step)
        joined = [request_id for request_id in request_ids if request_id not in members]
        for request_id in joined:
            members[request_id] = step
            mark("joined_batch", id=request_id, first_step=step)
        return joined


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
