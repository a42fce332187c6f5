"""Collection was off while a cache filled. One task turns it on, and pays for all of it."""

import asyncio
import gc

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer_async


def resume_collection():
    gc.enable()
    return [[] for _ in range(10)]


def fill_cache(count):
    gc.disable()
    nodes = [[] for _ in range(count)]
    for node, other in zip(nodes, case.random.choices(nodes, k=count), strict=True):
        node.append(other)
    return nodes


async def main():
    for n in case.rounds:
        with case.timed(n), contprof.span("request", id=f"r{n}"):
            await answer_async(case.random)
            if n == case.bad:
                resume_collection()


case = Case(Fault("gc", "resume_collection"))
cache = fill_cache(int(case.ms * 3000))
contprof.trigger_on(latency_ms=LIMIT_MS)
asyncio.run(main())
case.finish()
