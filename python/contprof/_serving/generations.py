"""The requests in an inference server's front end: `request`, `ttft` and `itl`."""

from __future__ import annotations

from collections.abc import Iterable
from time import monotonic

from contprof._native import observe, span
from contprof._serving.loop_lag import LoopLag
from contprof._serving.recorder import WarmUp
from contprof._serving.timed import Timed, ms

# An offline batch can be a million requests. Any beyond these become observations.
_MOST_SPANS = 512
_ADVANCE_EVERY_S = 0.05
_SUSPICIOUS_SILENCE_S = 2


class Generation:
    __slots__ = ("facts", "first_at", "id", "last_at", "request", "streams", "tokens", "ttft")

    def __init__(self, request_id: str, request: Timed, ttft: Timed | None) -> None:
        self.id = request_id
        self.request = request
        self.ttft = ttft
        self.streams = ttft is not None
        self.facts: dict[str, object] = {}
        self.tokens = 0
        self.first_at = self.last_at = 0.0


class Generations:
    """One `itl` span stands for all that are decoding: a span for each token would flood the ring.

    It runs from one batch of outputs to the next. A request that waited longer, because it was
    left out of a batch, gives an observation.
    """

    def __init__(self, longest_warm_up_s: float) -> None:
        self.open: dict[str, Generation] = {}
        self.warm_up = WarmUp()
        self._longest_warm_up_s = longest_warm_up_s
        self._with_spans: dict[str, Generation] = {}
        self._decoding: dict[str, Generation] = {}
        self._itl: span | None = None
        self._batches = 0
        self._batch_at = self._advanced_at = 0.0
        self._silent_since: float | None = None  # the engine, while it has work
        self._loop_lag = LoopLag()

    @property
    def engine_seems_well(self) -> bool:
        since = self._silent_since
        return since is None or monotonic() - since < _SUSPICIOUS_SILENCE_S

    def begin(self, key: str, request_id: str, age_s: float, streams: bool, **args: object) -> None:
        if key in self.open:
            return
        self.warm_up.end_within(self._longest_warm_up_s)
        self._silent_since = self._silent_since or monotonic()
        began = monotonic() - max(age_s, 0)
        as_span = len(self._with_spans) < _MOST_SPANS
        request = Timed("request", began, {"id": request_id, **args}, as_span)
        ttft = Timed("ttft", began, {"id": request_id}, as_span) if streams else None
        self.open[key] = generation = Generation(request_id, request, ttft)
        if as_span:
            self._with_spans[key] = generation
        self._loop_lag.requests = len(self.open)
        self._loop_lag.watch()

    def got_outputs(self, keys: Iterable[str]) -> None:
        """These requests have new tokens. Call end() for those that are done, then carry_on()."""
        now = monotonic()
        waited_since, longest_waiter = self._batch_at, None
        self._end_itl()
        for key in keys:
            if (generation := self.open.get(key)) is None:
                continue
            if not generation.last_at:
                self._got_first_output(key, generation, now)
            elif generation.last_at < waited_since and generation.streams:
                waited_since, longest_waiter = generation.last_at, generation
            generation.last_at = now
        if longest_waiter is not None:
            observe("itl", ms(now - waited_since), id=longest_waiter.id)
        self._batch_at = now
        self._batches += 1
        if self._batches == 2:  # a prefill and a decode have run
            self.warm_up.end()

    def _got_first_output(self, key: str, generation: Generation, now: float) -> None:
        generation.first_at = now
        if generation.ttft is not None:
            generation.facts["ttft_ms"] = ms(now - generation.ttft.began)
            generation.ttft.end()
            generation.ttft = None
            self._decoding[key] = generation

    def carry_on(self) -> None:
        if self._decoding and self._itl is None:
            oldest = next(iter(self._decoding.values()))
            self._itl = span("itl", id=oldest.id, requests=len(self._decoding)).__enter__()
        self.engine_advanced()

    def engine_advanced(self) -> None:
        """A request that is queued behind a working engine is not stalled."""
        now = monotonic()
        self._silent_since = now if self.open else None
        if now - self._advanced_at < _ADVANCE_EVERY_S:
            return
        self._advanced_at = now
        for generation in self._with_spans.values():
            generation.request.advance()
            if generation.ttft is not None:
                generation.ttft.advance()

    def end(self, key: str, reason: str) -> None:
        if (generation := self.open.pop(key, None)) is None:
            return
        self._with_spans.pop(key, None)
        self._decoding.pop(key, None)
        self._loop_lag.requests = len(self.open)
        if not self._decoding:
            self._end_itl()
        if generation.ttft is not None:
            generation.ttft.end()
        if generation.first_at:
            if generation.streams:
                generation.facts["decode_ms"] = ms(generation.last_at - generation.first_at)
            self.warm_up.end()
        generation.request.end(output_tokens=generation.tokens, finish=reason, **generation.facts)

    def end_all(self, reason: str) -> None:
        for key in list(self.open):
            self.end(key, reason)

    def _end_itl(self) -> None:
        if self._itl is not None:
            self._itl.__exit__(None, None, None)
            self._itl = None
