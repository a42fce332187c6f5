"""A request alternates between polling a store and checking what it got, ten times over."""

import time

import contprof
from faults.harness import Case, Fault
from faults.service import answer


def poll_store(ms):
    time.sleep(ms / 1e3)


def check_records(count):
    total = 0
    for record in range(count):
        total ^= hash((record, total))


case = Case(Fault("blocked", "poll_store"), Fault("python", "check_records"))
count = case.size(check_records, 100_000, ms=(750 - case.ms) / 10)
contprof.start()
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        answer(case.random)
        for _ in range(10 if n == case.bad else 0):
            with case.charge(0):
                poll_store(case.ms / 10)
            with case.charge(1):
                check_records(count)
contprof.dump()
case.finish()
