"""A span for each request to an ASGI application, and the event loop's lag."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from contprof._serving.arrival import Arrival, asgi_headers
from contprof._serving.exchange import Exchange
from contprof._serving.loop_lag import LoopLag
from contprof._serving.middleware import Base

__all__ = ["Middleware"]

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]

_BODIES = ("http.response.body", "http.response.pathsend", "http.response.zerocopysend")
_loop_lag = LoopLag()


class Middleware(Base[Callable[..., Awaitable[None]]]):
    """`app.add_middleware(Middleware)`, or `app = Middleware(app)`. It starts the recorder.

    `long_lived` lists routes or paths, with wildcards, that no rule should judge. `route` takes
    a method and a path and returns the route, for a framework that contprof does not know.
    Other arguments are those of `contprof.start()`.
    """

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        if not self._is_recording():
            await self.app(scope, receive, send)
        elif scope["type"] == "http":
            await self._serve(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self._live(scope, receive, send)
        else:
            self._warm_up.end()
            await self.app(scope, receive, send)

    async def _live(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        async def send_and_watch(message: _Message) -> None:
            self._warm_up.end()  # start-up is over, or has failed
            await send(message)

        self._warm_up.begin()
        try:
            await self.app(scope, receive, send_and_watch)
        finally:
            self._warm_up.end()

    async def _serve(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        arrival = Arrival(asgi_headers(scope.get("headers")))
        exchange = self._begin(scope.get("method", ""), _path(scope), arrival)

        async def receive_and_watch() -> _Message:
            message = await receive()
            if message["type"] == "http.disconnect":
                exchange.note(disconnected=True)
            else:
                exchange.advance()
            return message

        async def send_and_watch(message: _Message) -> None:
            kind = message.get("type")
            if kind not in _BODIES or exchange.is_over:
                if kind == "http.response.start" and not exchange.is_over:
                    _respond(exchange, scope, message)
                return await send(message)
            is_last = not message.get("more_body")
            if is_last:
                exchange.is_not_a_stream()
            if message.get("body") or kind != "http.response.body":
                exchange.has_chunk()
            await send(message)
            # What the application does after the last byte keeps no client waiting.
            return exchange.end() if is_last else exchange.sent_chunk()

        _loop_lag.requests += 1
        _loop_lag.watch()
        try:
            await self.app(scope, receive_and_watch, send_and_watch)
        except BaseException as error:
            exchange.end(error)
            raise
        finally:
            _loop_lag.requests -= 1
            exchange.end()


def _path(scope: _Message) -> str:
    path: str = scope.get("path", "")
    root = scope.get("root_path")
    return path[len(root) :] if root and path.startswith(f"{root}/") else path


def _respond(exchange: Exchange, scope: _Message, message: _Message) -> None:
    if exchange.route is None and isinstance(path := getattr(scope.get("route"), "path", 0), str):
        exchange.set_route(path)  # Starlette, behind middleware that we could not see through
    headers = message.get("headers", ())
    has_length = not isinstance(headers, (list, tuple)) or any(
        name.lower() == b"content-length" for name, _ in headers
    )
    exchange.respond(
        message.get("status", 0), has_length, asgi_headers(headers).get("x-request-id")
    )
