"""Plain WSGI: every thread of the server is taken.

Mechanism: the server has two threads, and two exports hold both. A prediction waits before the
application sees it, and is then quick. Only the proxy's X-Request-Start, which the client sets
here, shows the wait.
Wanted: the request was queued before the application, while the threads were in
export_predictions.
Settings: latency_ms=400, long_lived=["/download"].
"""

import contextlib
import hashlib
import http.client
import multiprocessing
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from contprof.wsgi import Middleware

WANT = {"cause": ["queue"], "mentions": ["export_predictions"]}


class Server(WSGIServer):
    threads = ThreadPoolExecutor(2)

    def process_request(self, request, address):
        self.threads.submit(self.answer, request, address)

    def answer(self, request, address):
        try:
            self.finish_request(request, address)
        finally:
            self.shutdown_request(request)


class Quiet(WSGIRequestHandler):
    def log_message(self, *args):
        pass


def export_predictions():
    pages = []
    for page in range(26):
        time.sleep(0.05)  # stands in for a database's cursor
        pages.append(f"{page},0.5\n")
    return "".join(pages).encode()


def predict():
    return hashlib.pbkdf2_hmac("sha256", b"row", b"weights", 30_000)


def app(environ, start_response):
    body = export_predictions() if environ["PATH_INFO"] == "/download" else predict()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


def route(method, path):
    return path


def proxied(port, path):
    return call(port, path, {"X-Request-Start": f"t={time.time():.3f}"})  # as nginx writes it


def call(port, path, headers=None):
    began = time.monotonic()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as link:
        link.request("GET", path, headers=headers or {})
        response = link.getresponse()
        response.read()
    assert response.status == 200, (path, response.status)
    return time.monotonic() - began


def clients(port):
    call(port, "/predict")  # the probe that puts the server in the proxy's rotation
    for _ in range(40):
        proxied(port, "/predict")
    with ThreadPoolExecutor(2) as users:
        for _ in range(2):
            users.submit(proxied, port, "/download")
        time.sleep(0.1)
        print(f"the next prediction took {proxied(port, '/predict'):.2f} s")
    for _ in range(30):
        proxied(port, "/predict")
        time.sleep(0.03)


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # The clients fork first, so that they are no part of the recording.
    load = multiprocessing.get_context("fork").Process(target=clients, args=(port,))
    load.start()
    server = Server(("127.0.0.1", port), Quiet, bind_and_activate=False)
    server.socket.close()
    server.socket, server.server_name, server.server_port = listener, "127.0.0.1", port
    server.setup_environ()
    server.set_app(Middleware(app, route=route, latency_ms=400, long_lived=["/download"]))
    threading.Thread(target=server.serve_forever).start()
    load.join()
    server.shutdown()
    sys.exit(load.exitcode)


if __name__ == "__main__":
    main()
