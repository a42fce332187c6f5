"""An asyncio gateway gives each connection a zlib compressor and never forgets closed
connections, so zlib's own state piles up. The user asks for a dump.
"""

import asyncio
import json
import random
import zlib

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["open_compressor|zlib|libz|native|malloc", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 525_000_000,
}


CONNECTIONS = {}


def open_compressor(primer):
    compressor = zlib.compressobj(1, zlib.DEFLATED, 15, 9)
    compressor.compress(primer)
    return compressor


async def stream_embedding(client, primer):
    CONNECTIONS[client] = open_compressor(primer)
    await asyncio.sleep(0.04)
    body = json.dumps([client / 7] * 64).encode()
    return CONNECTIONS[client].compress(body) + CONNECTIONS[client].flush(zlib.Z_SYNC_FLUSH)


async def gateway():
    primer = random.randbytes(66_000)
    for first in range(0, 1320, 6):
        await asyncio.gather(*(stream_embedding(first + seat, primer) for seat in range(6)))
        contprof.step()
    contprof.dump()


def main():
    contprof.start()
    asyncio.run(gateway())


if __name__ == "__main__":
    main()
