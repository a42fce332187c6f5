"""FastAPI: the model is in a worker process, behind a pipe.

Mechanism: the engine takes new prompts between steps of decoding. One client's long prompt takes
it a second, and another client's next token is late.
Wanted: the stream waited for the engine's process, which was in prefill_prompt.
Settings: itl_ms=350.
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

import torch
import uvicorn
from fastapi import FastAPI
from starlette.responses import StreamingResponse

import contprof
from contprof.asgi import Middleware

WANT = {"cause": ["queue", "op"], "mentions": ["prefill_prompt"]}

STREAMS = {}
NUMBERS = itertools.count()


def prefill_prompt(layer, length):
    hidden = torch.randn(1, length, 256)
    for _ in range(6):
        hidden = layer(hidden)
    return hidden[:, -1:]


def decode_token(layer, hidden):
    for _ in range(24):
        hidden = layer(hidden)
    return hidden


def engine(pipe):
    contprof.start()
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True).eval()
    running = {}
    with torch.inference_mode():
        decode_token(layer, prefill_prompt(layer, 8))
        pipe.send("ready")
        while True:
            while not running or pipe.poll():
                if (job := pipe.recv()) is None:
                    return
                number, length, count = job
                running[number] = prefill_prompt(layer, length), count
            for number, (hidden, left) in list(running.items()):
                running[number] = decode_token(layer, hidden), left - 1
                pipe.send((number, left - 1))
                if left == 1:
                    del running[number]


def dispatch(pipe):
    number, left = pipe.recv()
    STREAMS[number].put_nowait(left)


@contextlib.asynccontextmanager
async def lifespan(app):
    pipe, other = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=engine, args=(other,))
    worker.start()
    pipe.recv()
    app.state.pipe = pipe
    asyncio.get_running_loop().add_reader(pipe.fileno(), dispatch, pipe)
    yield
    asyncio.get_running_loop().remove_reader(pipe.fileno())
    pipe.send(None)
    worker.join()


app = FastAPI(lifespan=lifespan)


async def tokens(length, count):
    number = next(NUMBERS)
    STREAMS[number] = asyncio.Queue()
    app.state.pipe.send((number, length, count))
    for _ in range(count):
        yield f"data: {await STREAMS[number].get()}\n\n"
    del STREAMS[number]


@app.get("/generate")
async def generate(length: int = 16, count: int = 8):
    return StreamingResponse(tokens(length, count))


def call(port, path, headers=None):
    began = time.monotonic()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as link:
        link.request("GET", path, headers=headers or {})
        response = link.getresponse()
        response.read()
    assert response.status == 200, (path, response.status)
    return time.monotonic() - began


def clients(port):
    for _ in range(12):
        call(port, "/generate")
    with ThreadPoolExecutor(1) as user:
        stream = user.submit(call, port, "/generate?count=60")
        time.sleep(0.1)
        call(port, "/generate?length=2600&count=2")
    print(f"the stream took {stream.result():.2f} s")
    for _ in range(12):
        call(port, "/generate")


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # The clients fork first, so that they are no part of the recording.
    load = multiprocessing.get_context("fork").Process(target=clients, args=(port,))
    load.start()
    app.add_middleware(Middleware, itl_ms=350)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", loop="asyncio"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    load.join()
    server.should_exit = True
    thread.join()
    sys.exit(load.exitcode)


if __name__ == "__main__":
    main()
