"""An asyncio chat server frees a conversation's attention cache only when the reply finishes,
so every client that hangs up leaves one behind. A supervisor kills the server.
"""

import asyncio
import subprocess
import sys
import time

import torch

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["reserve_kv_cache", "leak|grown|grew|growing"],
    "never": ["OOM killer"],
    "bytes": 755_000_000,
}


CACHES = {}


def reserve_kv_cache(layers, tokens):
    return [torch.full((2, tokens, 128), 0.01) for _ in range(layers)]


async def reply(conversation):
    CACHES[conversation] = reserve_kv_cache(6, 1024)
    for position in range(1, 6):
        for keys, values in CACHES[conversation]:
            (keys[:position] @ values[0]).softmax(0)
        await asyncio.sleep(0.01)
    del CACHES[conversation]


async def accept_clients():
    for wave in range(180):
        tasks = [asyncio.create_task(reply((wave, seat))) for seat in range(3)]
        await asyncio.sleep(0)
        if wave % 3:
            tasks[0].cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.sleep(0.01)
        contprof.step()


def serve():
    contprof.start()
    asyncio.run(accept_clients())
    print("over budget", flush=True)
    time.sleep(5)


def main():
    if "--child" in sys.argv:
        serve()
        return
    child = subprocess.Popen([sys.executable, __file__, "--child"], stdout=subprocess.PIPE)
    child.stdout.readline()
    child.kill()
    child.wait()


if __name__ == "__main__":
    main()
