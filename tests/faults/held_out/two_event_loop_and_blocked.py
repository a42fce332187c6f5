"""A request awaits a slow upstream, and later is held up by another task's blocking call."""

import asyncio
import time

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer_async


async def call_upstream(ms):
    await asyncio.sleep(ms / 1e3)


async def rotate_logs():
    time.sleep((680 - case.ms) / 1e3)


async def main():
    for n in case.rounds:
        with case.timed(n), contprof.span("request", id=f"r{n}"):
            await answer_async(case.random)
            if n == case.bad:
                with case.charge(0):
                    await call_upstream(case.ms)
                cue.set()
                with case.charge(1):
                    await asyncio.sleep(0.002)


async def housekeeping():
    await cue.wait()
    await rotate_logs()


async def both():
    await asyncio.gather(housekeeping(), main())


case = Case(Fault("blocked", "call_upstream"), Fault("event_loop", "rotate_logs"))
cue = asyncio.Event()
contprof.trigger_on(latency_ms=LIMIT_MS)
asyncio.run(both())
case.finish()
