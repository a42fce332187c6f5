"""FastAPI: a dynamic batcher has no cap on a batch's size.

Mechanism: a task gathers rows for 5 ms and runs them in a thread. A bulk client, which no rule
judges, makes one huge batch, and a request of one row waits for it.
Wanted: the small request waited for the batcher, which ran a far bigger input in score_batch.
Settings: latency_ms=400, long_lived=["/bulk"].
"""

import asyncio
import contextlib
import http.client
import multiprocessing
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import uvicorn
from fastapi import FastAPI

from contprof.asgi import Middleware

WANT = {"cause": ["queue", "op"], "mentions": ["score_batch"]}

MODEL = torch.nn.Sequential(*(torch.nn.Linear(768, 768) for _ in range(8))).eval()
INBOX = asyncio.Queue()


def score_batch(sizes):
    with torch.inference_mode():
        scores = MODEL(torch.randn(sum(sizes), 768))
        return [part.mean().item() for part in scores.split(sizes)]


async def batcher():
    while True:
        batch = [await INBOX.get()]
        await asyncio.sleep(0.005)
        while not INBOX.empty():
            batch.append(INBOX.get_nowait())
        scores = await asyncio.to_thread(score_batch, [rows for rows, _ in batch])
        for (_, answer), score in zip(batch, scores, strict=True):
            answer.set_result(score)


@contextlib.asynccontextmanager
async def lifespan(app):
    score_batch([1])
    task = asyncio.create_task(batcher())
    yield
    task.cancel()


app = FastAPI(lifespan=lifespan)


async def submit(rows):
    answer = asyncio.get_running_loop().create_future()
    INBOX.put_nowait((rows, answer))
    return await answer


@app.get("/rank")
async def rank():
    return {"score": await submit(1)}


@app.get("/bulk")
async def bulk(rows: int):
    return {"score": await submit(rows)}


def call(port, path, headers=None):
    began = time.monotonic()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as link:
        link.request("GET", path, headers=headers or {})
        response = link.getresponse()
        response.read()
    assert response.status == 200, (path, response.status)
    return time.monotonic() - began


def clients(port):
    for _ in range(40):
        call(port, "/rank")
    with ThreadPoolExecutor(1) as users:
        answers = [users.submit(call, port, "/rank") for _ in range(100)]
        time.sleep(0.25)
        call(port, "/bulk?rows=10000")
    print(f"the slowest took {max(answer.result() for answer in answers):.2f} s")


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # The clients fork first, so that they are no part of the recording.
    load = multiprocessing.get_context("fork").Process(target=clients, args=(port,))
    load.start()
    app.add_middleware(Middleware, latency_ms=400, long_lived=["/bulk"])
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    load.join()
    server.should_exit = True
    thread.join()
    sys.exit(load.exitcode)


if __name__ == "__main__":
    main()
