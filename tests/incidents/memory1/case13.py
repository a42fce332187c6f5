"""Each request starts an asyncio task that waits for an acknowledgement that never comes, and
keeps its body. The process ends by SIGKILL.
"""

import asyncio
import os
import signal
import zlib

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["assemble_body", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 720_000_000,
}


def assemble_body(number):
    return number.to_bytes(8, "little") * 25_000


async def deliver(number, acknowledged):
    body = assemble_body(number)
    checksum = zlib.crc32(body)
    await acknowledged.wait()
    return checksum, len(body)


async def serve():
    acknowledged, tasks = asyncio.Event(), set()
    for tick in range(300):
        for i in range(12):
            task = asyncio.create_task(deliver(tick * 12 + i, acknowledged))
            tasks.add(task)
            task.add_done_callback(tasks.discard)
        await asyncio.sleep(0.046)
        contprof.step()
    os.kill(os.getpid(), signal.SIGKILL)


def main():
    contprof.start()
    asyncio.run(serve())


if __name__ == "__main__":
    main()
