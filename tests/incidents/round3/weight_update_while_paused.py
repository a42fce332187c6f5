"""sgl-project/sglang#22290.

Mechanism: requests hold the read side of an asyncio lock. Generation is paused for a weight
update, so they stop with it held. The update wants the write side, and only resumes them after.
Wanted: update_weights waits for the lock, or the requests wait in wait_until_resumed.
Settings: stall_s=2.
"""

WANT = {
    "cause": ["deadlock", "blocked", "cycle"],
    "mentions": [
        "update_weights|acquire_write|wait_until_resumed",
        "locks.py|condition|asyncio.event|await|acquire|deadlock",
    ],
}
import asyncio
import contextlib

import contprof


class ModelLock:
    def __init__(self):
        self.readers = 0
        self.changed = asyncio.Condition()

    @contextlib.asynccontextmanager
    async def reading(self):
        self.readers += 1
        try:
            yield
        finally:
            async with self.changed:
                self.readers -= 1
                self.changed.notify_all()

    async def acquire_write(self):
        async with self.changed:
            await self.changed.wait_for(lambda: self.readers == 0)


class Server:
    def __init__(self):
        self.lock = ModelLock()
        self.running = asyncio.Event()
        self.running.set()
        self.version = 0

    async def wait_until_resumed(self):
        await self.running.wait()

    async def generate(self, number):
        with contprof.span("request", id=number) as span:
            async with self.lock.reading():
                for _ in range(10):
                    await self.wait_until_resumed()
                    await asyncio.sleep(0.005)
                    span.advance()

    async def update_weights(self):
        with contprof.span("weight_sync"):
            self.running.clear()
            try:
                await self.lock.acquire_write()
                self.version += 1
            finally:
                self.running.set()


async def main():
    contprof.trigger_on(stall_s=2)
    server = Server()
    for turn in range(8):
        await asyncio.gather(*(server.generate(3 * turn + i) for i in range(3)))
        await server.update_weights()
    requests = [asyncio.create_task(server.generate(24 + i)) for i in range(3)]
    await asyncio.sleep(0.015)
    try:
        await asyncio.wait_for(server.update_weights(), 6)
    except asyncio.TimeoutError:
        print("the update never got the lock")
    await asyncio.gather(*requests)


if __name__ == "__main__":
    asyncio.run(main())
