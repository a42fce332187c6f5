"""Another route's handler makes a blocking call on the loop, which holds up a chat request."""

import asyncio
import time

from fastapi import FastAPI

import contprof
from contprof.asgi import Middleware
from faults.harness import Case, Fault
from faults.service import answer_async, asgi_get

app = FastAPI()


def write_audit_log():
    time.sleep(case.ms / 1e3)


@app.get("/admin")
async def admin():
    write_audit_log()


@app.get("/chat")
async def chat():
    return await answer_async(case.random)


async def client(served, n):
    with case.timed(n):
        await asgi_get(served, "/chat", f"r{n}")


async def main():
    await asgi_get(app, "/chat", "warm-up")
    served = Middleware(app)
    for n in case.rounds:
        others = [asgi_get(served, "/admin", "admin")] if n == case.bad else []
        await asyncio.gather(client(served, n), *others)


case = Case(Fault("event_loop", "write_audit_log"))
asyncio.run(main())
contprof.dump()
case.finish(request=f"r{case.bad}")
