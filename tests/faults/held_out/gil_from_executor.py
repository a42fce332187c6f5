"""A job sent to a thread so as to spare the loop keeps the GIL all through json.dumps."""

import asyncio
import json

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer_async


def serialize_state(rows):
    return len(json.dumps([row] * rows))


async def main():
    for n in case.rounds:
        with case.timed(n), contprof.span("request", id=f"r{n}"):
            if n == case.bad:
                saving = asyncio.create_task(asyncio.to_thread(serialize_state, rows))
            await answer_async(case.random)
    await saving


case = Case(Fault("gil", "serialize_state"))
row = [case.random.random() for _ in range(100)]
rows = case.size(serialize_state, 300)
contprof.trigger_on(latency_ms=LIMIT_MS)
asyncio.run(main())
case.finish()
