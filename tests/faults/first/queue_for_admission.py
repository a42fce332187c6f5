"""A request waits its turn at an asyncio semaphore, behind a burst of healthy ones."""

import asyncio

import contprof
from faults.harness import LIMIT_MS, Case, Fault


async def admit_and_run(slots):
    async with slots:
        await asyncio.sleep(0.01)


async def client(slots, n):
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        await admit_and_run(slots)


async def main():
    slots = asyncio.Semaphore(2)
    for n in case.rounds:
        burst = int(case.ms / 5) if n == case.bad else 0
        await asyncio.gather(*(admit_and_run(slots) for _ in range(burst)), client(slots, n))


case = Case(Fault("queue blocked", "admit_and_run", why="a semaphore is both a queue and a lock"))
contprof.trigger_on(latency_ms=LIMIT_MS)
asyncio.run(main())
case.finish()
