"""FastAPI: AnyIO's 40 threads are all taken.

Mechanism: sync background tasks share a pool with sync handlers. A burst of webhooks to a slow
receiver takes every thread, and a quick prediction waits for one.
Wanted: the request was queued for the pool, whose threads were in deliver_webhook.
Settings: latency_ms=400.
"""

import contextlib
import hashlib
import http.client
import multiprocessing
import socket
import sys
import threading
import time

import uvicorn
from fastapi import BackgroundTasks, FastAPI

from contprof.asgi import Middleware

WANT = {"cause": ["queue"], "mentions": ["deliver_webhook"]}

app = FastAPI()


def deliver_webhook(receiver):
    time.sleep(1.6 if receiver == "overseas" else 0.005)  # stands in for a blocking POST


@app.get("/notify")
async def notify(receiver: str, tasks: BackgroundTasks):
    tasks.add_task(deliver_webhook, receiver)
    return {"accepted": True}


@app.get("/predict")
def predict():
    return {"score": hashlib.pbkdf2_hmac("sha256", b"row", b"weights", 30_000)[0]}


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
        call(port, "/predict")
        call(port, "/notify?receiver=local")
    for _ in range(48):
        call(port, "/notify?receiver=overseas")
    print(f"the next prediction took {call(port, '/predict'):.2f} s")
    for _ in range(30):
        call(port, "/predict")
        time.sleep(0.03)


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
