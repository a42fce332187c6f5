"""benoitc/gunicorn#2797.

Mechanism: a browser connects ahead of need and sends nothing. The synchronous worker blocks in
recv and misses its heartbeat, so the master sends SIGABRT, which here has its default action.
Wanted: the worker got SIGABRT while it was waiting in read_request, and did not fail by itself.
Settings: the defaults.
"""

WANT = {
    "cause": ["crash", "killed", "dead", "blocked"],
    "mentions": [
        "read_request",
        "SIGABRT|abort",
        "sent|socket|recv|blocked|waiting|another process|parent",
    ],
}
import multiprocessing as mp
import os
import resource
import select
import signal
import socket
import time

import contprof


def read_request(connection):
    return connection.recv(4096)


def worker(listener, heartbeat):
    contprof.start()
    while True:
        heartbeat.value = time.monotonic()
        if select.select([listener], [], [], 0.2)[0]:
            connection, _ = listener.accept()
            with connection, contprof.span("request"):
                read_request(connection)
                connection.sendall(b"%d" % sum(range(200_000)))


def abort_when_silent(child, heartbeat):
    while time.monotonic() - heartbeat.value < 2:
        time.sleep(0.1)
    os.kill(child.pid, signal.SIGABRT)


def main():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    contprof.start()
    listener = socket.create_server(("127.0.0.1", 0))
    heartbeat = mp.RawValue("d", time.monotonic())
    child = mp.Process(target=worker, args=(listener, heartbeat), daemon=True)
    child.start()
    for _ in range(30):
        with socket.create_connection(listener.getsockname()) as client:
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            client.recv(4096)
        time.sleep(0.02)
    with socket.create_connection(listener.getsockname()):
        abort_when_silent(child, heartbeat)
        child.join()
    print("worker's exit code:", child.exitcode)


if __name__ == "__main__":
    main()
