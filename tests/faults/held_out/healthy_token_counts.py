"""Requests take as long as their token counts say, from 10 ms to 200."""

import time

import contprof
from faults.harness import Case
from faults.service import tokenize


def generate(tokens):
    for _ in range(tokens // 8):
        time.sleep(0.003)
        tokenize(2)


case = Case(rounds=50)
contprof.start()
for n in case.rounds:
    tokens = case.random.randint(480, 512) if n % 7 == 3 else case.random.randint(24, 64)
    with case.timed(n, like=tokens > 100), contprof.span("request", id=f"r{n}", tokens=tokens):
        generate(tokens)
contprof.dump()
case.finish()
