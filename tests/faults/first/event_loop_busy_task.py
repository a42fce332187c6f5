"""A background task with no span rebuilds an index without yielding."""

import asyncio

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer_async


def rebuild_index(words):
    index = {}
    for n in range(words):
        index[n % 1000] = str(n)


async def refresh(cue):
    await cue.wait()
    rebuild_index(words)


async def main():
    cue = asyncio.Event()
    refresher = asyncio.create_task(refresh(cue))
    for n in case.rounds:
        with case.timed(n), contprof.span("request", id=f"r{n}"):
            if n == case.bad:
                cue.set()
            await answer_async(case.random)
    await refresher


case = Case(Fault("event_loop", "rebuild_index"))
words = case.size(rebuild_index, 200_000)
contprof.trigger_on(latency_ms=LIMIT_MS)
asyncio.run(main())
case.finish()
