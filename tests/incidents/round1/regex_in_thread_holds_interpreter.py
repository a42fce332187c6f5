"""python/cpython#67878.

Mechanism: a regular expression keeps the GIL for as long as it matches. An asyncio server
hands its audit to a thread to stay responsive. One entry makes the pattern backtrack, and an
unrelated request stands still meanwhile.
Wanted: the request waited for the GIL, which another thread held in redact_entry.
Settings: latency_ms=400, with a span for each request.
"""

import asyncio
import re

import contprof

WANT = {"cause": ["gil"], "mentions": ["redact_entry", "gil|interpreter lock"]}

ADDRESS = re.compile(r"(\w+\.?)+@\w+")


def redact_entry(entry):
    return ADDRESS.sub("<address>", entry)


async def audit(entry):
    await asyncio.sleep(0.005)
    await asyncio.to_thread(redact_entry, entry)


async def answer():
    for _ in range(4):
        await asyncio.sleep(0.005)
        sum(range(20_000))


async def serve():
    audits = []
    for number in range(55):
        entry = "k" * 24 if number == 40 else "from ann@example"
        audits.append(asyncio.create_task(audit(entry)))
        with contprof.span("request", id=f"r{number}"):
            await answer()
    await asyncio.gather(*audits)
    await asyncio.sleep(1.5)


if __name__ == "__main__":
    contprof.trigger_on(latency_ms=400)
    asyncio.run(serve())
