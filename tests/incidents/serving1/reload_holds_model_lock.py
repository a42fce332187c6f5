"""Django: a lock guards the model during a reload.

Mechanism: a thread swaps in new weights, and holds the model's lock while it fetches them from
slow storage. A prediction makes no progress until it is done.
Wanted: the prediction waited for the lock, whose holder was in read_checkpoint, under
swap_weights.
Settings: stall_s=1.
"""

import contextlib
import hashlib
import http.client
import logging
import multiprocessing
import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from django import urls
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from werkzeug.serving import make_server

from contprof.wsgi import Middleware

WANT = {"cause": ["blocked", "queue"], "mentions": ["read_checkpoint|swap_weights"]}

LOCK = threading.Lock()
WEIGHTS = {"shards": [b"initial"]}


def read_checkpoint():
    shards = []
    for _ in range(8):
        time.sleep(0.25)  # stands in for a network file system
        shards.append(os.urandom(1024))
    return shards


def swap_weights():
    with LOCK:
        WEIGHTS["shards"] = read_checkpoint()


def deploy(request):
    threading.Thread(target=swap_weights).start()
    return JsonResponse({"accepted": True})


def predict(request):
    with LOCK:
        score = hashlib.pbkdf2_hmac("sha256", b"row", WEIGHTS["shards"][0], 40_000)[0]
    return JsonResponse({"score": score})


urlpatterns = [urls.path("predict", predict), urls.path("deploy", deploy)]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"])
app = get_wsgi_application()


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
        call(port, "/predict")
    with ThreadPoolExecutor(1) as users:
        answers = [users.submit(call, port, "/predict") for _ in range(70)]
        time.sleep(0.25)
        call(port, "/deploy")
    print(f"the slowest took {max(answer.result() for answer in answers):.2f} s")


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # The clients fork first, so that they are no part of the recording.
    load = multiprocessing.get_context("fork").Process(target=clients, args=(port,))
    load.start()
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    recorded = Middleware(app, stall_s=1)
    server = make_server("127.0.0.1", port, recorded, threaded=True, fd=listener.fileno())
    threading.Thread(target=server.serve_forever).start()
    load.join()
    server.shutdown()
    sys.exit(load.exitcode)


if __name__ == "__main__":
    main()
