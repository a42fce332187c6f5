"""dask/distributed#2942.

Mechanism: a task on a worker's thread calls a native library whose wrapper does not release the
GIL. The event loop cannot run meanwhile, so a peer's small request for data takes as long.
Wanted: the request waited for the GIL, which run_solver held on another thread.
Settings: latency_ms=300 on the span "get_data".
"""

WANT = {"cause": ["gil"], "mentions": ["run_solver", "gil"]}
import asyncio
import ctypes
import os
import time

import contprof

LIBRARY = ctypes.PyDLL(None)


def run_solver(records):
    size = ctypes.c_size_t
    LIBRARY.qsort(records, size(len(records) // 8), size(8), LIBRARY.strcmp)


def execute_task(records):
    time.sleep(0.005)
    run_solver(records)


async def get_data(number):
    began = time.monotonic()
    with contprof.span("get_data", id=number):
        for _ in range(4):
            await asyncio.sleep(0.005)
    return time.monotonic() - began


async def main():
    small = ctypes.create_string_buffer(os.urandom(8 * 1_000))
    large = ctypes.create_string_buffer(os.urandom(8 * 4_000_000))
    contprof.trigger_on(latency_ms=300, span="get_data")
    durations = []
    for number in range(90):
        task = asyncio.to_thread(execute_task, large if number == 30 else small)
        duration, _ = await asyncio.gather(get_data(number), task)
        durations.append((round(duration, 3), number))
    print("slowest requests:", sorted(durations)[-2:])


if __name__ == "__main__":
    asyncio.run(main())
