"""One request drops a model and calls gc.collect(), in a process with a large heap."""

import gc

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer, object_graph


def unload_adapter():
    gc.collect()


case = Case(Fault("gc", "unload_adapter"))
index = object_graph(case.ms)
contprof.trigger_on(latency_ms=LIMIT_MS)
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        answer(case.random)
        if n == case.bad:
            unload_adapter()
case.finish()
