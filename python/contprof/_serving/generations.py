"""The requests in an inference server's front end: `request`, `ttft` and `itl`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from time import monotonic

from contprof._native import observe, span
from contprof._serving import http_requests
from contprof._serving.loop_lag import LoopLag
from contprof._serving.recorder import WarmUp
from contprof._serving.timed import Timed, ms

# An offline batch can be a million requests. Any beyond these become observations.
_MOST_SPANS = 512
_ADVANCE_EVERY_S = 0.05


class Generation:
    __slots__ = ("engine", "facts", "first_at", "ids", "last_at", "request", "tokens", "ttft")

    def __init__(self, ids: dict[str, object], request: Timed, ttft: Timed | None) -> None:
        self.ids = ids
        self.request = request
        self.ttft = ttft
        self.engine: _Engine | None = None  # once it streams tokens
        self.facts: dict[str, object] = {}
        self.tokens = 0
        self.first_at = self.last_at = 0.0


class _Engine:
    """One `itl` span stands for all that it decodes: a span for each token would flood the ring."""

    def __init__(self) -> None:
        self.decoding: dict[str, Generation] = {}
        self.batch_at = 0.0
        self._itl: span | None = None

    def begin_itl(self) -> None:
        if self.decoding and self._itl is None:
            oldest = next(iter(self.decoding.values()))
            self._itl = span("itl", **oldest.ids, requests=len(self.decoding)).__enter__()

    def end_itl(self) -> None:
        if self._itl is not None:
            self._itl.__exit__(None, None, None)
            self._itl = None


class Generations:
    """An `itl` span runs from one batch of an engine's outputs to its next.

    A request that waited longer, because it was left out of a batch, gives an observation.
    """

    def __init__(self, longest_warm_up_s: float) -> None:
        self.open: dict[str, Generation] = {}
        self.warm_up = WarmUp()
        self._longest_warm_up_s = longest_warm_up_s
        self._with_spans: dict[str, Generation] = {}
        self._engines: dict[int, _Engine] = defaultdict(_Engine)
        self._batches = 0
        self._advanced_at = 0.0
        self._loop_lag = LoopLag()

    def begin(
        self, key: str, request_id: str, age_s: float, streams: bool, **sizes: object
    ) -> None:
        """`key` is the engine's id for it, and `age_s` the time that went in preparing it."""
        if key in self.open:
            return
        self.warm_up.end_within(self._longest_warm_up_s)
        age_s = max(age_s, 0)
        arrival = http_requests.current.get()
        trace = {"traceparent": arrival.traceparent} if arrival and arrival.traceparent else {}
        client = {"request_id": arrival.id} if arrival else {}
        in_engine = {"engine_id": key} if key != request_id else {}
        queued_s = arrival.queued_s if arrival else 0
        before = {"tokenise_ms": ms(age_s), "proxy_ms": ms(queued_s) or None}
        began = monotonic() - age_s - queued_s
        as_span = len(self._with_spans) < _MOST_SPANS
        # An open span holds only its first arguments. People look for a request by its client's
        # ids, and a wait is followed by the engine's.
        ids: dict[str, object] = {"id": request_id, **in_engine, **trace}
        args: dict[str, object] = {"id": request_id, **client, **trace, **before, **in_engine}
        request = Timed("request", began, args | sizes, as_span)
        args = {"id": request_id, **before, **ids, **client}
        ttft = Timed("ttft", began, args, as_span) if streams else None
        self.open[key] = generation = Generation(ids, request, ttft)
        if as_span:
            self._with_spans[key] = generation
        self._loop_lag.requests = len(self.open)
        self._loop_lag.watch()

    def got_outputs(self, keys: Iterable[str], engine_index: int = 0) -> None:
        """These requests have new tokens. Call end() for those that are done, then carry_on()."""
        now = monotonic()
        engine = self._engines[engine_index]
        waited_since, longest_waiter = engine.batch_at, None
        engine.end_itl()
        for key in keys:
            if (generation := self.open.get(key)) is None:
                continue
            if not generation.last_at:
                self._got_first_output(key, generation, engine, now)
            elif generation.last_at < waited_since and generation.engine is not None:
                waited_since, longest_waiter = generation.last_at, generation
            generation.last_at = now
        if longest_waiter is not None:
            observe("itl", ms(now - waited_since), **longest_waiter.ids)
        engine.batch_at = now
        self._batches += 1
        if self._batches == 2:  # a prefill and a decode have run
            self.warm_up.end()

    @staticmethod
    def _got_first_output(key: str, generation: Generation, engine: _Engine, now: float) -> None:
        generation.first_at = now
        if generation.ttft is not None:
            generation.facts["ttft_ms"] = ms(now - generation.ttft.began)
            generation.ttft.end()
            generation.ttft, generation.engine = None, engine
            engine.decoding[key] = generation

    def carry_on(self) -> None:
        for engine in self._engines.values():
            engine.begin_itl()
        self.engine_advanced()

    def engine_advanced(self) -> None:
        """A request that is queued behind a working engine is not stalled."""
        now = monotonic()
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
        self._loop_lag.requests = len(self.open)
        if (engine := generation.engine) is not None:
            generation.facts["decode_ms"] = ms(generation.last_at - generation.first_at)
            del engine.decoding[key]
            if not engine.decoding:
                engine.end_itl()
        if generation.ttft is not None:
            generation.ttft.end()
        if generation.first_at:
            self.warm_up.end()
        generation.request.end(output_tokens=generation.tokens, finish=reason, **generation.facts)

    def end_all(self, reason: str) -> None:
        for key in list(self.open):
            self.end(key, reason)
