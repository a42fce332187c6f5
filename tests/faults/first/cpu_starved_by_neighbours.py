"""Other programs take the CPU that the serving thread is pinned to."""

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.neighbours import Neighbours, pin
from faults.service import tokenize

case = Case(Fault("cpu_starved", why="no function of this program is guilty"), rounds=30)
neighbours = Neighbours(14)
repeats = case.size(tokenize, 100, ms=35)
contprof.trigger_on(latency_ms=LIMIT_MS)
pin()
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        if n == case.bad:
            neighbours.spin(case.ms)
        tokenize(repeats)
case.finish()
