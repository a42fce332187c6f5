"""One request both collects garbage and waits for a slow store."""

import gc
import time

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer, object_graph


def free_buffers():
    gc.collect()


def save_result(ms):
    time.sleep(ms / 1e3)


case = Case(Fault("gc", "free_buffers"), Fault("blocked", "save_result"))
index = object_graph(220)
contprof.trigger_on(latency_ms=LIMIT_MS)
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        answer(case.random)
        if n == case.bad:
            with case.charge(0):
                free_buffers()
            with case.charge(1):
                save_result(case.ms)
case.finish()
