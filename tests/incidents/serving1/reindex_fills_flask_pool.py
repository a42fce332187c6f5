"""Flask: a ThreadPoolExecutor is shared with bulk work.

Mechanism: handlers hand inference to two threads. A reindex returns at once and leaves its shards
on the same threads, so a search waits for its turn.
Wanted: the search was queued for the pool, whose threads were in embed_shard.
Settings: latency_ms=400.
"""

import contextlib
import http.client
import logging
import multiprocessing
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from flask import Flask
from werkzeug.serving import make_server

from contprof.wsgi import Middleware

WANT = {"cause": ["queue"], "mentions": ["embed_shard"]}

app = Flask(__name__)
POOL = ThreadPoolExecutor(2)
MODEL = torch.nn.Sequential(torch.nn.Linear(512, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 512))


def embed_query():
    with torch.inference_mode():
        return MODEL(torch.randn(64, 512)).norm().item()


def embed_shard():
    with torch.inference_mode():
        return [MODEL(torch.randn(512, 512)).mean(0) for _ in range(8)]


@app.get("/reindex")
def reindex():
    for _ in range(10):
        POOL.submit(embed_shard)
    return {"accepted": True}


@app.get("/search")
def search():
    return {"score": POOL.submit(embed_query).result()}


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
        call(port, "/search")
    with ThreadPoolExecutor(1) as users:
        answers = [users.submit(call, port, "/search") for _ in range(120)]
        time.sleep(0.25)
        call(port, "/reindex")
    print(f"the slowest took {max(answer.result() for answer in answers):.2f} s")


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # The clients fork first, so that they are no part of the recording.
    load = multiprocessing.get_context("fork").Process(target=clients, args=(port,))
    load.start()
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    recorded = Middleware(app, latency_ms=400)
    server = make_server("127.0.0.1", port, recorded, threaded=True, fd=listener.fileno())
    threading.Thread(target=server.serve_forever).start()
    load.join()
    server.shutdown()
    sys.exit(load.exitcode)


if __name__ == "__main__":
    main()
