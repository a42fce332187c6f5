"""Hundreds of callbacks of a millisecond each are ahead of a request's wake-up."""

import asyncio

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer_async


def notify_subscriber(fields=10_000):
    size = 0
    for field in range(fields):
        size += len(str(field))


async def main():
    for n in case.rounds:
        if n == case.bad:
            for _ in range(subscribers):
                asyncio.get_running_loop().call_soon(notify_subscriber)
        with case.timed(n), contprof.span("request", id=f"r{n}"):
            await answer_async(case.random)


case = Case(Fault("event_loop", "notify_subscriber"))
subscribers = case.size(notify_subscriber, 200_000) // 10_000
contprof.trigger_on(latency_ms=LIMIT_MS)
asyncio.run(main())
case.finish()
