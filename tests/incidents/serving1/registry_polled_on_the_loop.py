"""Starlette: a blocking client in a periodic task.

Mechanism: a task polls a model registry with a blocking socket. Once a new version is published
the registry is slow to answer, and no stream gets its first token.
Wanted: the first token was late because fetch_model_version blocked the event loop.
Settings: ttft_ms=350.
"""

import asyncio
import contextlib
import http.client
import itertools
import multiprocessing
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from contprof.asgi import Middleware

WANT = {"cause": ["event_loop"], "mentions": ["fetch_model_version"]}

REGISTRY = socket.create_server(("127.0.0.1", 0))


def fetch_model_version(address):
    with socket.create_connection(address) as link:
        return link.recv(16)


async def watch_versions(app):
    while True:
        with contextlib.suppress(OSError):
            app.state.version = fetch_model_version(app.state.registry)
        await asyncio.sleep(0.25)


@contextlib.asynccontextmanager
async def lifespan(app):
    watcher = asyncio.create_task(watch_versions(app))
    yield
    watcher.cancel()


async def tokens():
    await asyncio.sleep(0.06)
    for number in range(3):
        yield f"data: {number}\n\n"
        await asyncio.sleep(0.002)


async def chat(request):
    return StreamingResponse(tokens())


app = Starlette(routes=[Route("/chat", chat)], lifespan=lifespan)


def registry():
    for poll in itertools.count():
        with REGISTRY.accept()[0] as link:
            if poll == 8:
                time.sleep(1.1)
            link.sendall(b"v1" if poll < 8 else b"v2")


def call(port, path, headers=None):
    began = time.monotonic()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as link:
        link.request("GET", path, headers=headers or {})
        response = link.getresponse()
        response.read()
    assert response.status == 200, (path, response.status)
    return time.monotonic() - began


def clients(port):
    threading.Thread(target=registry, daemon=True).start()
    answers = []
    with ThreadPoolExecutor(8) as users:
        for _ in range(160):
            answers.append(users.submit(call, port, "/chat"))
            time.sleep(0.03)
    print(f"the slowest took {max(answer.result() for answer in answers):.2f} s")


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # The clients fork first, so that they are no part of the recording.
    load = multiprocessing.get_context("fork").Process(target=clients, args=(port,))
    load.start()
    app.state.registry = REGISTRY.getsockname()
    REGISTRY.close()
    app.add_middleware(Middleware, ttft_ms=350)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    load.join()
    server.should_exit = True
    thread.join()
    sys.exit(load.exitcode)


if __name__ == "__main__":
    main()
