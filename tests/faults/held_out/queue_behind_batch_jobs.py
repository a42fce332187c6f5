"""A request's item sits in a worker thread's queue.Queue, behind a backlog of ordinary ones."""

import queue
import threading
import time

import contprof
from faults.harness import LIMIT_MS, Case, Fault

inbox = queue.Queue()


def call_model():
    time.sleep(0.008)


def work():
    while True:
        done = inbox.get()
        call_model()
        done.set()


def submit_and_wait():
    done = threading.Event()
    inbox.put(done)
    contprof.counter("queue_depth", inbox.qsize())
    done.wait()


WHY = "the queue is the program's own, so a wait is fair too; where it waited, or what was ahead"
case = Case(Fault("queue blocked", "submit_and_wait call_model", why=WHY))
threading.Thread(target=work, name="model", daemon=True).start()
contprof.trigger_on(latency_ms=LIMIT_MS)
for n in case.rounds:
    for _ in range(int(case.ms / 8) if n == case.bad else 0):
        inbox.put(threading.Event())
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        submit_and_wait()
case.finish()
