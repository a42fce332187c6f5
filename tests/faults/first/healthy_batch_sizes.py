"""A few large batches take thirty times as long as the many small ones, as they should."""

import time

import contprof
from faults.harness import Case
from faults.service import tokenize


def run_batch(size):
    for _ in range(size):
        time.sleep(0.004)
        tokenize(5)


case = Case(rounds=60)
contprof.start()
for n in case.rounds:
    size = 32 if n % 8 == 5 else case.random.choice([1, 1, 2, 4])
    with case.timed(n, like=size), contprof.span("batch", batch_size=size, tokens=size * 16):
        run_batch(size)
contprof.dump()
case.finish()
