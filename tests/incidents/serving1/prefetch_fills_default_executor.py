"""FastAPI: asyncio's default executor is full.

Mechanism: a prefetch hands a whole album of downloads to asyncio.to_thread. The model runs through
to_thread too, and its short job waits behind them.
Wanted: the request was queued for the executor, whose threads were in download_image.
Settings: latency_ms=400.
"""

import asyncio
import contextlib
import http.client
import multiprocessing
import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import uvicorn
from fastapi import FastAPI

from contprof.asgi import Middleware

WANT = {"cause": ["queue"], "mentions": ["download_image"]}

app = FastAPI()
MODEL = torch.nn.Conv2d(3, 16, 3).eval()
THREADS = min(32, os.cpu_count() + 4)  # the default executor's
PENDING = set()


def download_image(number):
    time.sleep(0.3 + number % 5 * 0.02)  # stands in for an object store
    return bytes(1024)


def detect_objects():
    with torch.inference_mode():
        return MODEL(torch.randn(1, 3, 224, 224)).max().item()


@app.get("/prefetch")
async def prefetch():
    for number in range(4 * THREADS):
        task = asyncio.create_task(asyncio.to_thread(download_image, number))
        PENDING.add(task)
        task.add_done_callback(PENDING.discard)
    return {"accepted": True}


@app.get("/detect")
async def detect():
    await asyncio.sleep(0.015)  # a check of the quota
    return {"score": await asyncio.to_thread(detect_objects)}


def call(port, path, headers=None):
    began = time.monotonic()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as link:
        link.request("GET", path, headers=headers or {})
        response = link.getresponse()
        response.read()
    assert response.status == 200, (path, response.status)
    return time.monotonic() - began


def clients(port):
    for _ in range(35):
        call(port, "/detect")
    with ThreadPoolExecutor(1) as users:
        answers = [users.submit(call, port, "/detect") for _ in range(60)]
        time.sleep(0.25)
        call(port, "/prefetch")
    print(f"the slowest took {max(answer.result() for answer in answers):.2f} s")


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # The clients fork first, so that they are no part of the recording.
    load = multiprocessing.get_context("fork").Process(target=clients, args=(port,))
    load.start()
    app.add_middleware(Middleware, latency_ms=400)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    load.join()
    server.should_exit = True
    thread.join()
    sys.exit(load.exitcode)


if __name__ == "__main__":
    main()
