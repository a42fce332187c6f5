"""An asyncio server and its recorder are confined to one CPU, which other programs flood."""

import asyncio
import zlib

import contprof
from faults.harness import Case, Fault
from faults.neighbours import Neighbours, pin


def compress_reply(times):
    for _ in range(times):
        zlib.compress(reply)


async def main():
    for n in case.rounds:
        with case.timed(n), contprof.span("request", id=f"r{n}"):
            await asyncio.sleep(0.002)
            if n == case.bad:
                neighbours.spin(case.ms)
            compress_reply(times)


case = Case(Fault("cpu_starved", why="no function of this program is guilty"), rounds=30)
reply = case.random.randbytes(200_000)
times = case.size(compress_reply, 2, ms=40)
neighbours = Neighbours(10)
pin()
contprof.start()
asyncio.run(main())
contprof.dump()
case.finish()
