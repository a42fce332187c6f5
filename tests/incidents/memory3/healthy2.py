"""An asyncio service keeps each answer for three seconds, so its cache fills at first and then
follows the traffic up and down.
"""

import asyncio
import itertools
import resource
import time
from pathlib import Path

import numpy as np

import contprof

WANT = {"dumps": 0}


async def answer(cache, request):
    cache[request] = np.full(200_000, request, dtype=np.float32)
    asyncio.get_running_loop().call_later(3, cache.pop, request)
    await asyncio.sleep(0.05)


async def traffic():
    cache, requests = {}, itertools.count()
    for tick in range(280):
        arrivals = itertools.islice(requests, 5 if tick // 70 % 2 else 3)
        await asyncio.gather(*(answer(cache, request) for request in arrivals))
        contprof.step()


def allow_more(megabytes):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    ceiling = int(fields["VmSize"].split()[0]) * 1024 + megabytes * 10**6
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (ceiling, hard))


def main():
    contprof.start()
    time.sleep(0.5)
    allow_more(1000)
    contprof.trigger_on(memory=90)
    asyncio.run(traffic())


if __name__ == "__main__":
    main()
