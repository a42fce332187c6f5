"""Flask: one chunk of a stream is late.

Mechanism: when the model begins a tool call, the generator needs masks of the tokens that the
tool's schema allows. They are cached, but one request has a new and large schema.
Wanted: the late chunk's own thread was running Python in build_token_masks.
Settings: itl_ms=300.
"""

import contextlib
import http.client
import logging
import multiprocessing
import socket
import sys
import threading
import time

from flask import Flask
from werkzeug.serving import make_server

from contprof.wsgi import Middleware

WANT = {"cause": ["python"], "mentions": ["build_token_masks"]}

app = Flask(__name__)
VOCABULARY = [f"{number:x}" for number in range(30_000)]
MASKS = {}


def build_token_masks(fields):
    masks = []
    for field in range(fields):
        key = f"{field:x}_value"
        allowed = set()
        for number, token in enumerate(VOCABULARY):
            if key.startswith(token) or token.startswith(key):
                allowed.add(number)
        masks.append(allowed)
    return masks


def tokens(fields):
    for position in range(8):
        time.sleep(0.008)  # a remote model
        if position == 4 and fields not in MASKS:
            MASKS[fields] = build_token_masks(fields)
        yield f"data: {position}\n\n"


@app.get("/chat/<int:fields>")
def chat(fields):
    return app.response_class(tokens(fields), mimetype="text/event-stream")


def call(port, path, headers=None):
    began = time.monotonic()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as link:
        link.request("GET", path, headers=headers or {})
        response = link.getresponse()
        response.read()
    assert response.status == 200, (path, response.status)
    return time.monotonic() - began


def clients(port):
    for _ in range(22):
        call(port, "/chat/2")
    print(f"the new schema took {call(port, '/chat/240'):.2f} s")
    for _ in range(18):
        call(port, "/chat/2")


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # The clients fork first, so that they are no part of the recording.
    load = multiprocessing.get_context("fork").Process(target=clients, args=(port,))
    load.start()
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    recorded = Middleware(app, itl_ms=300)
    server = make_server("127.0.0.1", port, recorded, threaded=True, fd=listener.fileno())
    threading.Thread(target=server.serve_forever).start()
    load.join()
    server.shutdown()
    sys.exit(load.exitcode)


if __name__ == "__main__":
    main()
