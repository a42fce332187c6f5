"""Requests that overlap on an event loop with time to spare."""

import asyncio

import contprof
from faults.harness import Case
from faults.service import answer_async


async def client(n):
    await asyncio.sleep(n * 0.01)
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        await asyncio.sleep(0.02)
        await answer_async(case.random)


async def main():
    await asyncio.gather(*(client(n) for n in case.rounds))


case = Case(rounds=100)
contprof.start()
asyncio.run(main())
contprof.dump()
case.finish()
