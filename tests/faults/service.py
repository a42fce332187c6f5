"""The healthy parts of a service, and clients that call one without a socket."""

import asyncio
import gc
import random
import threading
import time
from wsgiref.util import setup_testing_defaults

TEXT = "the quick brown fox jumps over the lazy dog " * 20


def tokenize(repeats):
    """About 0.1 ms for each repeat."""
    total = 0
    for _ in range(repeats):
        for word in TEXT.split():
            for letter in word:
                total += ord(letter)
    return total


def look_up_cache(rng):
    time.sleep(rng.uniform(0.002, 0.005))


def answer(rng):
    look_up_cache(rng)
    return tokenize(rng.randrange(30, 60))


async def answer_async(rng):
    await asyncio.sleep(rng.uniform(0.003, 0.006))
    return tokenize(rng.randrange(15, 30))


def on_cue(name, job):
    """A thread that runs `job` once the returned event is set."""
    cue = threading.Event()

    def run():
        cue.wait()
        job()

    threading.Thread(target=run, name=name, daemon=True).start()
    return cue


def object_graph(ms):
    """Live objects that make a full collection take about `ms`."""
    graph = []
    gc.disable()
    took_ms = 0
    while took_ms < 0.85 * ms:
        wanted = len(graph) * min(3, ms / took_ms) if graph else 100_000 * ms / 300
        nodes = [[] for _ in range(int(wanted) - len(graph))]
        for node, other in zip(nodes, random.choices(nodes, k=len(nodes)), strict=True):
            node.append(other)
        graph += nodes
        start = time.thread_time()
        gc.collect()
        took_ms = (time.thread_time() - start) * 1e3
    gc.enable()
    return graph


def wsgi_get(app, path, request_id):
    environ = {"PATH_INFO": path, "HTTP_X_REQUEST_ID": request_id}
    setup_testing_defaults(environ)
    statuses = []
    body = app(environ, lambda status, *_: statuses.append(status))
    list(body)
    body.close()
    assert statuses == ["200 OK"], statuses


async def asgi_get(app, path, request_id):
    scope = {"type": "http", "method": "GET", "path": path, "query_string": b""}
    scope["headers"] = [(b"x-request-id", request_id.encode())]

    async def receive():
        return {"type": "http.request", "body": b""}

    async def send(message):
        assert message.get("status", 200) == 200, message

    await app(scope, receive, send)
