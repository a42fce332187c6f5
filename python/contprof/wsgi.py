"""A span for each request to a WSGI application."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from contprof._serving.arrival import Arrival, wsgi_headers
from contprof._serving.exchange import Exchange
from contprof._serving.middleware import Base

__all__ = ["Middleware"]

_Write = Callable[[bytes], object]


class Middleware(Base[Callable[..., Iterable[bytes]]]):
    """`app = Middleware(app)`. It starts the recorder.

    `long_lived` lists routes or paths, with wildcards, that no rule should judge. `route` takes
    a method and a path and returns the route, for a framework that contprof does not know.
    Other arguments are those of `contprof.start()`.
    """

    def __call__(
        self, environ: dict[str, Any], start_response: Callable[..., _Write]
    ) -> Iterable[bytes]:
        if not self._is_recording():
            return self.app(environ, start_response)
        exchange = self._begin(
            environ.get("REQUEST_METHOD", ""),
            environ.get("PATH_INFO") or "/",
            Arrival(wsgi_headers(environ)),
        )

        def start_and_watch(status: str, headers: Any, *more: Any, **named: Any) -> _Write:
            write = start_response(status, headers, *more, **named)
            _respond(exchange, status, headers)

            def write_and_watch(chunk: bytes) -> object:
                exchange.has_chunk()
                result = write(chunk)
                exchange.sent_chunk()
                return result

            return write_and_watch

        try:
            body = self.app(environ, start_and_watch)
        except BaseException as error:
            exchange.end(error)
            raise
        if _is_file(body, environ):
            exchange.is_not_a_stream()
            return _end_on_close(body, exchange)
        is_sized = isinstance(body, Sized)
        if is_sized or getattr(body, "streaming", None) is False:  # the latter is Django's
            exchange.is_not_a_stream()
        return (_SizedBody if is_sized else _Body)(body, exchange)


def _respond(exchange: Exchange, status: str, headers: Any) -> None:
    code = str(status)[:3]
    named = {name.lower(): value for name, value in headers}
    exchange.respond(
        int(code) if code.isdecimal() else 0, "content-length" in named, named.get("x-request-id")
    )


def _is_file(body: object, environ: dict[str, Any]) -> bool:
    wrapper = environ.get("wsgi.file_wrapper")
    if isinstance(wrapper, type):
        return isinstance(body, wrapper)
    return wrapper is not None and hasattr(body, "fileno")  # a function that returns the file


def _end_on_close(body: Any, exchange: Exchange) -> Iterable[bytes]:
    """The server must get the very object, or it will not use sendfile()."""
    close = getattr(body, "close", None)

    def close_and_end() -> None:
        try:
            if close is not None:
                close()
        finally:
            exchange.end()

    exchange.has_chunk()
    try:
        body.close = close_and_end
    except AttributeError:
        exchange.end()
    return body  # type: ignore[no-any-return]


class _Body:
    def __init__(self, body: Any, exchange: Exchange) -> None:
        self._body = body
        self._exchange = exchange

    def __iter__(self) -> Iterator[bytes]:
        exchange = self._exchange
        try:
            for chunk in self._body:
                if chunk:
                    exchange.has_chunk()
                yield chunk
                exchange.sent_chunk()
        except GeneratorExit:
            raise
        except BaseException as error:
            exchange.end(error)
            raise
        exchange.end()

    def close(self) -> None:
        self._exchange.note(disconnected=True)  # counts only if the body is unfinished
        self._exchange.end()
        if hasattr(self._body, "close"):
            self._body.close()


class _SizedBody(_Body):
    """Servers work out Content-Length from a body of one part."""

    def __len__(self) -> int:
        return len(self._body)
