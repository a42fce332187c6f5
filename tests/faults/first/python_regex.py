"""A filter's regular expression is quadratic in one prompt's run of spaces."""

import re

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import TEXT, answer


def has_trailing_space(prompt):
    return re.search(r"\s+$", prompt)


case = Case(Fault("python", "has_trailing_space"))
spaces = case.size(lambda n: has_trailing_space(" " * n + "x"), 2000, power=2)
contprof.trigger_on(latency_ms=LIMIT_MS)
for n in case.rounds:
    prompt = " " * spaces + "x" if n == case.bad else TEXT
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        has_trailing_space(prompt)
        answer(case.random)
case.finish()
