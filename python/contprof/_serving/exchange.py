"""One HTTP request and its response, under ASGI or WSGI."""

from __future__ import annotations

from time import monotonic

from contprof._native import mark, observe, span
from contprof._serving.arrival import LONGEST_ID, Arrival
from contprof._serving.timed import ms, span_since

NO_ROUTE = "(no route)"
_WITHOUT_BODY = (204, 304)


class Exchange:
    def __init__(self, method: str, route: str | None, arrival: Arrival, long_lived: bool) -> None:
        self.route = route
        self.is_over = False
        self._method = method
        self._id = arrival.id
        self._began = monotonic() - arrival.queued_s
        self._trace = {"traceparent": arrival.traceparent} if arrival.traceparent else {}
        self._queue = {"queue_ms": ms(arrival.queued_s)} if arrival.queued_s else {}
        self._facts: dict[str, object] = {}
        self._span: span | None = None
        self._ttft: span | None = None
        self._streams = False
        self._chunks = 0
        self._headers_s = self._waiting_since = self._longest_wait = 0.0
        if long_lived:
            mark(self._name(), id=self._id, state="open")
        else:
            self._span = span_since(
                arrival.queued_s, self._name(), id=self._id, **self._queue, **self._trace
            )

    def _name(self) -> str:
        return f"{self._method} {self.route or NO_ROUTE}"

    def set_route(self, route: str) -> None:
        self.route = route
        if self._span is not None:
            self._span.rename(self._name())

    def note(self, **facts: object) -> None:
        self._facts.update(facts)

    def advance(self) -> None:
        if self._span is not None:
            self._span.advance()

    def respond(self, status: int, has_length: bool, response_id: str | None) -> None:
        self._facts["status"] = status
        if response_id and response_id[:LONGEST_ID] != self._id:
            self._facts["response_id"] = response_id[:LONGEST_ID]
        if self._span is None or has_length or status in _WITHOUT_BODY or self._streams:
            return
        self._streams = True
        self._span.annotate(**self._facts)
        self._facts.clear()
        self._ttft = span("ttft", id=self._id, **self._queue, **self._trace).__enter__()
        self._headers_s = monotonic() - self._began

    def is_not_a_stream(self) -> None:
        """The whole body came at once, though its length was not declared."""
        if self._ttft is not None:
            self._ttft.__exit__(None, None, None)
            self._ttft, self._streams = None, False

    def has_chunk(self) -> None:
        """The application has made a part of the body."""
        self._chunks += 1
        if self._chunks == 1:
            self._facts["first_byte_ms"] = ms(monotonic() - self._began)
            self._end_ttft()
        elif self._streams and (wait := monotonic() - self._waiting_since) > self._longest_wait:
            # A limit that any wait breaks is broken by one that sets a record, and those are few.
            self._longest_wait = wait
            observe("itl", ms(wait), id=self._id, **self._trace)

    def sent_chunk(self) -> None:
        """The server has taken it. The time since has_chunk() was the client's."""
        self._waiting_since = monotonic()
        self.advance()

    def _end_ttft(self) -> None:
        if self._ttft is not None:
            # Only now is it known to be a stream, whose wait began with the request.
            self._ttft._backdate(self._headers_s)
            self._ttft.__exit__(None, None, None)
            self._ttft = None

    def end(self, error: BaseException | None = None) -> None:
        if self.is_over:
            return
        self.is_over = True
        self._end_ttft()
        facts = self._facts
        if self._chunks:
            facts["last_byte_ms"] = ms(monotonic() - self._began)
        if self._chunks > 1:
            facts["chunks"] = self._chunks
        if error is not None:
            facts["raised"] = type(error).__name__
            if isinstance(error, Exception) and not self._streams:
                facts.setdefault("status", 500)  # which the server now sends
        if self._span is None:
            mark(self._name(), id=self._id, state="closed", **facts)
        else:
            self._span.annotate(**facts)
            self._span.__exit__(None, None, None)
