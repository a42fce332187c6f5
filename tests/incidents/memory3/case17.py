"""A dynamic batcher takes whatever is queued and has no largest size. A client's retry storm
becomes one huge batch, and a supervisor kills the server while it works on it.
"""

import asyncio
import subprocess
import sys
import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["decode_batch", "spike|at once|sudden"],
    "never": ["OOM killer", "fragmentation", "shared memory"],
    "bytes": 1_204_000_000,
}


def decode_batch(requests):
    pixels = np.empty((len(requests), 3, 224, 224), dtype=np.float32)
    for row, request in enumerate(requests):
        pixels[row] = request % 255
    return pixels


async def clients(inbox):
    for tick in range(251):
        for request in range(2000 if tick == 250 else 2 + tick % 5):
            inbox.put_nowait(request)
        await asyncio.sleep(0.045)


async def batcher(inbox):
    while True:
        requests = [await inbox.get()]
        requests += [inbox.get_nowait() for _ in range(inbox.qsize())]
        pixels = decode_batch(requests)
        for row in range(len(pixels)):
            pixels[row].mean()
            time.sleep(0.003)
            if row == 400:
                print("over budget", flush=True)
        del pixels
        contprof.step()


async def run_server():
    inbox = asyncio.Queue()
    await asyncio.gather(clients(inbox), asyncio.wait_for(batcher(inbox), 22))


def serve():
    contprof.start()
    asyncio.run(run_server())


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
