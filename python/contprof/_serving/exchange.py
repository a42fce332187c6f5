"""One HTTP request and its response, under ASGI or WSGI."""

from __future__ import annotations

from time import monotonic

from contprof._native import mark, observe, span
from contprof._serving.timed import Timed, ms

NO_ROUTE = "(no route)"
_LONGEST_ID = 128
_WITHOUT_BODY = (204, 304)


class Exchange:
    def __init__(self, method: str, route: str | None, request_id: str, long_lived: bool) -> None:
        self.route = route
        self.is_over = False
        self._method = method
        self._id = request_id[:_LONGEST_ID]
        self._began = monotonic()
        self._facts: dict[str, object] = {}
        self._span: span | None = None
        self._ttft: Timed | None = None
        self._streams = False
        self._chunks = 0
        self._waiting_since = self._longest_wait = 0.0
        if long_lived:
            mark(self._name(), id=self._id, state="open")
        else:
            self._span = span(self._name(), id=self._id).__enter__()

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
        if response_id and response_id[:_LONGEST_ID] != self._id:
            self._facts["response_id"] = response_id[:_LONGEST_ID]
        if self._span is None or has_length or status in _WITHOUT_BODY or self._streams:
            return
        self._streams = True
        self._span.annotate(**self._facts)
        self._facts.clear()
        self._ttft = Timed("ttft", self._began, {"id": self._id})

    def is_not_a_stream(self) -> None:
        """The whole body came at once, though its length was not declared."""
        if self._ttft is not None:
            self._ttft.drop()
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
            observe("itl", ms(wait), id=self._id)

    def sent_chunk(self) -> None:
        """The server has taken it. The time since has_chunk() was the client's."""
        self._waiting_since = monotonic()
        self.advance()

    def _end_ttft(self) -> None:
        if self._ttft is not None:
            self._ttft.end()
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
