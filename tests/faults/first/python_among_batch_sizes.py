"""A large batch also runs difflib. Its peers are the other large batches, not the many small."""

import difflib
import time

import contprof
from faults.harness import Case, Fault
from faults.service import TEXT


def drop_near_duplicates(pairs):
    for _ in range(pairs):
        difflib.SequenceMatcher(None, TEXT[:150], TEXT[7:157]).ratio()


def run_batch(size):
    time.sleep(0.004 * size)


case = Case(Fault("python", "drop_near_duplicates"), rounds=40)
pairs = case.size(drop_near_duplicates, 50)
contprof.start()
for n in case.rounds:
    size = 32 if n % 5 == case.bad % 5 else case.random.choice([1, 2])
    with case.timed(n, like=size), contprof.span("batch", batch_size=size, tokens=size * 16):
        run_batch(size)
        if n == case.bad:
            drop_near_duplicates(pairs)
contprof.dump()
case.finish()
