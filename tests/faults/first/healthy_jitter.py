"""Requests whose waits vary by a third either way."""

import time

import contprof
from faults.harness import Case
from faults.service import answer

case = Case(rounds=60)
contprof.start()
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        time.sleep(case.random.uniform(0.012, 0.024))
        answer(case.random)
contprof.dump()
case.finish()
