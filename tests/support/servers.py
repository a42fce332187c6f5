"""Servers on loopback, and clients for them."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from support.child import PATIENCE_S, wait_for

HOST = "127.0.0.1"
EXAMPLES = Path(__file__).parents[2] / "examples"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


class Server:
    """Runs a Python module. "PORT" in an argument stands for a free port."""

    def __init__(self, box, module: str, *arguments, env: dict | None = None):
        self.port = free_port()
        words = [str(word).replace("PORT", str(self.port)) for word in arguments]
        self.process = box.launch(sys.executable, "-m", module, *words, env=env)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def wait_until_up(self, path: str, timeout_s: float = PATIENCE_S) -> Server:
        def answers():
            assert self.process.popen.poll() is None, self.output
            with contextlib.suppress(ConnectionError):
                return self.request(path).status == 200
            threading.Event().wait(0.1)

        wait_for(answers, timeout_s)
        return self

    @property
    def output(self) -> str:
        result = self.process.so_far()
        return result.stdout + result.stderr

    def children(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children(recursive=True)

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE_S)

    def request(self, path: str, body=None, method: str | None = None, **headers) -> Reply:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if body is not None:
            body, headers["Content-Type"] = json.dumps(body), "application/json"
        with contextlib.closing(self.connect()) as connection:
            connection.request(method or ("POST" if body else "GET"), path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def metrics(self) -> dict[str, float]:
        lines = self.request("/metrics").body.decode().splitlines()
        ours = (line.rsplit(" ", 1) for line in lines if line.startswith("contprof_"))
        return {name: float(value) for name, value in ours}

    def stop(self):
        self.process.popen.terminate()
        return self.process.wait(status=None)


def uvicorn(box, app: str, *arguments, env: dict | None = None) -> Server:
    return Server(box, "uvicorn", app, "--host", HOST, "--port", "PORT", *arguments, env=env)


def gunicorn(box, app: str, *arguments, env: dict | None = None) -> Server:
    env = {"HOME": box.folder, "XDG_RUNTIME_DIR": box.folder} | (env or {})  # its control socket
    # Run with -m, it could not execute itself again.
    (box.folder / "run_gunicorn.py").write_text("from gunicorn.app.wsgiapp import run; run()")
    return Server(box, "run_gunicorn", app, "--bind", f"{HOST}:PORT", *arguments, env=env)


def example_server(box, env: dict | None = None) -> Server:
    return uvicorn(box, "fastapi_server:app", "--app-dir", EXAMPLES, "--no-access-log", env=env)


@contextlib.contextmanager
def load(send, clients: int):
    """Calls `send` over and over from several threads. Yields the list of its replies."""
    replies, done = [], threading.Event()

    def client():
        while not done.is_set():
            replies.append(send())

    with ThreadPoolExecutor(clients) as pool:
        futures = [pool.submit(client) for _ in range(clients)]
        try:
            yield replies
        finally:
            done.set()
        for future in futures:
            future.result()
    assert {reply.status for reply in replies} == {200}
