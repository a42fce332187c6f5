"""A burst fills an engine's queue. Requests carry the arguments that the vLLM plugin gives."""

import queue
import threading
import time
from concurrent.futures import Future

import contprof
from faults.harness import LIMIT_MS, Case, Fault

waiting = queue.Queue()


def run_engine():
    while True:
        arrived, reply = waiting.get()
        queue_ms = (time.perf_counter() - arrived) * 1e3
        contprof.counter("queue_depth", waiting.qsize())
        with contprof.span("engine_step", batch_size=1, tokens=8):
            time.sleep(0.01)
        reply.set_result(queue_ms)


def enqueue():
    reply = Future()
    waiting.put((time.perf_counter(), reply))
    return reply


def generate(n):
    with contprof.span("request", id=f"r{n}", prompt_tokens=8) as span:
        span.annotate(queue_ms=enqueue().result(), output_tokens=1)


case = Case(Fault("queue", why="every step ahead of it was healthy, so no function is guilty"))
contprof.trigger_on(latency_ms=LIMIT_MS, span="request")
threading.Thread(target=run_engine, name="engine", daemon=True).start()
for n in case.rounds:
    if n == case.bad:
        for _ in range(int(case.ms / 10)):
            enqueue()
    with case.timed(n):
        generate(n)
case.finish()
