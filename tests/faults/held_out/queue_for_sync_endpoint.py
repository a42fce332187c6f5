"""FastAPI runs plain functions in a limited pool, which downloads have filled."""

import asyncio
import time

import anyio.to_thread
from fastapi import FastAPI

import contprof
from contprof.asgi import Middleware
from faults.harness import Case, Fault
from faults.service import answer, asgi_get

app = FastAPI()


@app.get("/download")
def download():
    time.sleep(case.ms / 1e3 / 6)


@app.get("/answer")
def view():
    return answer(case.random)


async def main():
    anyio.to_thread.current_default_thread_limiter().total_tokens = 2
    await asgi_get(app, "/answer", "warm-up")
    served = Middleware(app)
    for n in case.rounds:
        burst = range(12 if n == case.bad else 0)
        downloads = asyncio.gather(*(asgi_get(served, "/download", f"d{k}") for k in burst))
        await asyncio.sleep(0.005)
        with case.timed(n):
            await asgi_get(served, "/answer", f"r{n}")
        await downloads


case = Case(Fault("queue", why="it waits in the framework, before any of the user's code runs"))
asyncio.run(main())
contprof.dump()
case.finish(request=f"r{case.bad}")
