"""FastAPI: a tokenizer in an async background task.

Mechanism: after an upload has been answered, a background task tokenizes the document in Python.
It is a coroutine, so it runs on the loop, and the requests in flight wait.
Wanted: the request was held up because merge_pairs, under count_tokens, occupied the event loop.
Settings: latency_ms=350.
"""

import asyncio
import contextlib
import http.client
import itertools
import multiprocessing
import random
import socket
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from fastapi import BackgroundTasks, FastAPI

from contprof.asgi import Middleware

WANT = {"cause": ["event_loop"], "mentions": ["merge_pairs|count_tokens"]}

app = FastAPI()
USAGE = []


def merge_pairs(symbols, merges):
    for new in range(256, 256 + merges):
        pairs = Counter(itertools.pairwise(symbols))
        best = max(pairs, key=pairs.get)
        merged = []
        for symbol in symbols:
            if merged and (merged[-1], symbol) == best:
                merged[-1] = new
            else:
                merged.append(symbol)
        symbols = merged
    return symbols


async def count_tokens(length):
    USAGE.append(len(merge_pairs(random.choices(range(97, 123), k=length), 60)))


@app.get("/upload")
async def upload(length: int, tasks: BackgroundTasks):
    tasks.add_task(count_tokens, length)
    return {"accepted": True}


@app.get("/classify")
async def classify():
    await asyncio.sleep(0.04)  # a remote model
    return {"label": "positive"}


def call(port, path, headers=None):
    began = time.monotonic()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as link:
        link.request("GET", path, headers=headers or {})
        response = link.getresponse()
        response.read()
    assert response.status == 200, (path, response.status)
    return time.monotonic() - began


def clients(port):
    for _ in range(25):
        call(port, "/classify")
    with ThreadPoolExecutor(3) as users:
        answers = [users.submit(call, port, "/classify") for _ in range(90)]
        time.sleep(0.25)
        call(port, "/upload?length=100000")
    print(f"the slowest took {max(answer.result() for answer in answers):.2f} s")


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # The clients fork first, so that they are no part of the recording.
    load = multiprocessing.get_context("fork").Process(target=clients, args=(port,))
    load.start()
    app.add_middleware(Middleware, latency_ms=350)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", loop="asyncio"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    load.join()
    server.should_exit = True
    thread.join()
    sys.exit(load.exitcode)


if __name__ == "__main__":
    main()
