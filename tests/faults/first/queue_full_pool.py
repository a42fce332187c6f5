"""A request's job waits for a thread of a pool that a burst of exports has filled."""

import time
from concurrent.futures import ThreadPoolExecutor

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer


def export_report():
    time.sleep(case.ms / 1e3 / 10)


def run_in_pool():
    return pool.submit(answer, case.random).result()


WHY = "where it waited, or what was ahead of it"
case = Case(Fault("queue", "run_in_pool export_report", why=WHY))
pool = ThreadPoolExecutor(2)
contprof.trigger_on(latency_ms=LIMIT_MS)
for n in case.rounds:
    if n == case.bad:
        for _ in range(20):
            pool.submit(export_report)
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        run_in_pool()
case.finish()
