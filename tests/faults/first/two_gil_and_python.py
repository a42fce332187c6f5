"""One request validates a long list, and then waits while another thread raises a large power."""

import time

import contprof
from faults.harness import Case, Fault
from faults.service import answer, on_cue


def validate(count):
    seen = []
    for item in range(count):
        if item not in seen:
            seen.append(item)


def derive_key(exponent):
    return pow(3, (1 << exponent) - 1, (1 << 2203) - 1)


case = Case(Fault("python", "validate"), Fault("gil", "derive_key"))
count = case.size(validate, 2000, power=2)
exponent = case.size(derive_key, 2000, ms=680 - case.ms)
rotator = on_cue("key-rotation", lambda: derive_key(exponent))
contprof.start()
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        answer(case.random)
        if n == case.bad:
            with case.charge(0):
                validate(count)
            with case.charge(1):
                rotator.set()
                time.sleep(0.015)
contprof.dump()
case.finish()
