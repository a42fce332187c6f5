"""Delgan/loguru#390.

Mechanism: a SIGCHLD handler writes to the log. Once the signal arrives while the main thread is
writing a record, so the handler waits for a lock that its own thread holds.
Wanted: on_child_exit interrupted write_record, and the thread waits for itself.
Settings: stall_s=2.
"""

WANT = {
    "cause": ["deadlock", "blocked", "cycle"],
    "mentions": [
        "on_child_exit",
        "deadlock|itself|its own|same thread|already h|reentr|re-entr|signal handler|holds",
    ],
}
import os
import signal
import subprocess
import threading
import time

import contprof

sink_guard = threading.Lock()


def write_record(*lines):
    with sink_guard, open("service.log", "a") as sink:
        for line in lines:
            print(line, file=sink, flush=True)
            time.sleep(0.002)  # A slow disk.


def on_child_exit(number, frame):
    write_record("a helper has ended")


def handle(number):
    helper = subprocess.Popen(["sleep", "0.03"])
    if number == 30:
        write_record(*(f"detail {line}" for line in range(400)))
    helper.wait()
    write_record(f"request {number} is done")


def give_up():
    os.wait()
    os._exit(0)


contprof.trigger_on(stall_s=2)
signal.signal(signal.SIGCHLD, on_child_exit)
threading.Timer(8, give_up).start()
for request in range(31):
    with contprof.span("request", id=f"r{request}"):
        handle(request)
