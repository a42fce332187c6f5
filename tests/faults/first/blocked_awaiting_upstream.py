"""A FastAPI handler awaits a slow upstream, while the loop serves others on time."""

import asyncio

from fastapi import FastAPI

from contprof.asgi import Middleware
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import answer_async, asgi_get

app = FastAPI()


async def fetch_profile(user):
    await asyncio.sleep(case.ms / 1e3 if user == case.bad else 0.002)


@app.get("/users/{user}")
async def greet(user: int):
    await fetch_profile(user)
    return await answer_async(case.random)


async def client(served, n):
    await asyncio.sleep(n * 0.012)
    with case.timed(n):
        await asgi_get(served, f"/users/{n}", f"r{n}")


async def main():
    await asgi_get(app, "/users/0", "warm-up")
    served = Middleware(app, latency_ms=LIMIT_MS)
    await asyncio.gather(*(client(served, n) for n in case.rounds))


case = Case(Fault("blocked", "fetch_profile"), rounds=90)
asyncio.run(main())
case.finish()
