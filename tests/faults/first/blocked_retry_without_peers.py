"""The only request of a run sleeps between retries."""

import time

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer


def connect_with_retries(ms):
    for attempt in range(3):
        time.sleep(ms / 7e3 * 2**attempt)


case = Case(Fault("blocked", "connect_with_retries"), rounds=1)
contprof.trigger_on(latency_ms=LIMIT_MS)
with case.timed(case.bad), contprof.span("request", id="only"):
    answer(case.random)
    with case.charge():
        connect_with_retries(case.ms)
case.finish()
