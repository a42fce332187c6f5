"""FastAPI: a semaphore lets one request use the model.

Mechanism: a long summary, which does not stream, holds the semaphore while its thread computes. A
chat waits for it before its first token, with the loop idle.
Wanted: the chat waited for the semaphore, whose holder was in summarize_document.
Settings: ttft_ms=400.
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
from starlette.responses import StreamingResponse

from contprof.asgi import Middleware

WANT = {"cause": ["queue", "blocked"], "mentions": ["summarize_document|write_summary"]}

app = FastAPI()
MODEL = torch.nn.GRU(256, 512).eval()
SLOT = asyncio.Semaphore(1)


def reply():
    with torch.inference_mode():
        return MODEL(torch.randn(16, 1, 256))[1].flatten()[:4].tolist()


def summarize_document(pages):
    state = None
    with torch.inference_mode():
        for _ in range(pages):
            state = MODEL(torch.randn(200, 1, 256), state)[1]
    return state.sum().item()


@app.get("/digest")
async def write_summary(pages: int):
    async with SLOT:
        return {"text": await asyncio.to_thread(summarize_document, pages)}


async def tokens():
    async with SLOT:
        words = await asyncio.to_thread(reply)
    for word in words:
        yield f"data: {word}\n\n"
        await asyncio.sleep(0.005)


@app.get("/chat")
async def chat():
    return StreamingResponse(tokens())


def call(port, path, headers=None):
    began = time.monotonic()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as link:
        link.request("GET", path, headers=headers or {})
        response = link.getresponse()
        response.read()
    assert response.status == 200, (path, response.status)
    return time.monotonic() - began


def clients(port):
    for _ in range(30):
        call(port, "/chat")
    with ThreadPoolExecutor(1) as users:
        answers = [users.submit(call, port, "/chat") for _ in range(50)]
        time.sleep(0.25)
        call(port, "/digest?pages=40")
    print(f"the slowest took {max(answer.result() for answer in answers):.2f} s")


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # The clients fork first, so that they are no part of the recording.
    load = multiprocessing.get_context("fork").Process(target=clients, args=(port,))
    load.start()
    app.add_middleware(Middleware, ttft_ms=400)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    load.join()
    server.should_exit = True
    thread.join()
    sys.exit(load.exitcode)


if __name__ == "__main__":
    main()
