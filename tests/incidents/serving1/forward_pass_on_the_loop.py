"""FastAPI: torch ops in an async handler.

Mechanism: an async handler runs an encoder directly. That goes unnoticed until a client sends many
documents, and another client's stream of tokens stands still.
Wanted: the stream was held up because encode_documents occupied the event loop.
Settings: itl_ms=300.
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

WANT = {"cause": ["event_loop"], "mentions": ["encode_documents"]}

app = FastAPI()
ENCODER = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True).eval()


def encode_documents(count):
    with torch.inference_mode():
        return [ENCODER(torch.randn(4, 256, 256)).mean().item() for _ in range(count)]


@app.get("/embed")
async def embed(count: int):
    return encode_documents(count)


async def tokens():
    for number in range(8):
        await asyncio.sleep(0.01)
        yield f"data: {number}\n\n"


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
    call(port, "/embed?count=1")
    for _ in range(15):
        call(port, "/chat")
    with ThreadPoolExecutor(2) as users:
        answers = [users.submit(call, port, "/chat") for _ in range(24)]
        time.sleep(0.25)
        call(port, "/embed?count=45")
    print(f"the slowest took {max(answer.result() for answer in answers):.2f} s")


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # The clients fork first, so that they are no part of the recording.
    load = multiprocessing.get_context("fork").Process(target=clients, args=(port,))
    load.start()
    app.add_middleware(Middleware, itl_ms=300)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    load.join()
    server.should_exit = True
    thread.join()
    sys.exit(load.exitcode)


if __name__ == "__main__":
    main()
