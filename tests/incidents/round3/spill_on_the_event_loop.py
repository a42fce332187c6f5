"""dask/distributed#1276.

Mechanism: when a worker's store is over its limit, the coroutine that adds a value compresses
older ones and writes them to disk, on the event loop's own thread. Other requests stand still.
Wanted: the request was held up because spill_to_disk occupied the event loop.
Settings: latency_ms=300 on the span "request".
"""

WANT = {"cause": ["event_loop"], "mentions": ["spill_to_disk"]}
import asyncio
import gzip
import os
import time

import contprof

LIMIT = 32


def spill_to_disk(store):
    while len(store) > LIMIT // 4:
        key, value = store.popitem()
        with gzip.open(f"spilled-{key}.gz", "wb") as file:
            file.write(value)


async def receive_results():
    store = {}
    for key in range(LIMIT + 8):
        await asyncio.sleep(0.03)
        store[key] = os.urandom(1 << 20)
        if len(store) > LIMIT:
            spill_to_disk(store)


async def answer_peer(number):
    began = time.monotonic()
    with contprof.span("request", id=number):
        for _ in range(4):
            await asyncio.sleep(0.005)
    return round(time.monotonic() - began, 3), number


async def main():
    contprof.trigger_on(latency_ms=300, span="request")
    receiver = asyncio.create_task(receive_results())
    durations = [await answer_peer(number) for number in range(130)]
    await receiver
    print("slowest requests:", sorted(durations)[-2:])


if __name__ == "__main__":
    asyncio.run(main())
