"""A metrics thread sorts its samples, in one call that never lets go of the GIL."""

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer, on_cue


def flush(count):
    return sorted(samples * count)[-1]


case = Case(Fault("gil", "flush"))
samples = [case.random.random() for _ in range(50_000)]
copies = case.size(flush, 8)
exporter = on_cue("metrics", lambda: flush(copies))
contprof.trigger_on(latency_ms=LIMIT_MS)
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        if n == case.bad:
            exporter.set()
        answer(case.random)
case.finish()
