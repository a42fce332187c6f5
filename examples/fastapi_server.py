"""A FastAPI server that streams tokens from a transformer in a worker process.

The model has distilgpt2's layers and random weights, so nothing is downloaded.

    pip install fastapi uvicorn prometheus_client torch transformers
    CONTPROF_TTFT_MS=1000 uvicorn --app-dir examples fastapi_server:app

    curl 'localhost:8000/generate?prompt=hello'
    curl 'localhost:8000/generate?prompt=pneumonoultramicroscopicsi!'    # takes seconds
    fr-dump
"""

import asyncio
import contextlib
import functools
import multiprocessing
import re
import uuid
from concurrent.futures import ProcessPoolExecutor

import prometheus_client
from fastapi import FastAPI, Query, Response
from fastapi.responses import StreamingResponse

import contprof
from contprof.asgi import Middleware

# In the worker.

caches = {}


@functools.cache
def model():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    config = GPT2Config(n_layer=6, vocab_size=256, bos_token_id=None, eos_token_id=None)
    return GPT2LMHeadModel(config).eval()


def start_worker():
    contprof.start()  # it inherits the server's job, so a trigger in either dumps both
    with contprof.expect_slow():
        model()
        step("warm-up", b"hello")
        forget("warm-up")


def passes_content_filter(text):
    # The bug: this pattern backtracks exponentially on a long word with no space after it.
    return re.fullmatch(rb"(\w+\s?)+", text) is not None


def step(key, new_bytes):
    import torch

    with contprof.span("engine_step", tokens=len(new_bytes)):
        passes_content_filter(new_bytes)
        output = model()(torch.tensor([list(new_bytes)]), past_key_values=caches.get(key))
        caches[key] = output.past_key_values
        return bytes([output.logits[0, -1].argmax()])


def forget(key):
    caches.pop(key, None)


# In the server.


@contextlib.asynccontextmanager
async def lifespan(app):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, start_worker) as app.state.worker:
        await asyncio.wrap_future(app.state.worker.submit(forget, None))  # until it is ready
        yield


app = FastAPI(lifespan=lifespan)
app.add_middleware(Middleware)


async def tokens(new_bytes, count):
    key = uuid.uuid4()
    try:
        for _ in range(count):
            new_bytes = await asyncio.wrap_future(app.state.worker.submit(step, key, new_bytes))
            yield f"{new_bytes[0]}\n"
    finally:
        app.state.worker.submit(forget, key)


@app.get("/generate")
async def generate(
    prompt: str = Query(min_length=1, max_length=200), max_tokens: int = Query(8, ge=1, le=200)
):
    return StreamingResponse(tokens(prompt.encode(), max_tokens), media_type="text/plain")


@app.get("/metrics")
async def metrics():
    text = prometheus_client.generate_latest()
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)
