"""Under a real server, a login hashes its password on the loop, in C and without the GIL."""

import asyncio
import hashlib
import http.client
import socket
import threading

import uvicorn
from fastapi import FastAPI

import contprof
from contprof.asgi import Middleware
from faults.harness import Case, Fault
from faults.service import answer_async

app = FastAPI()


def hash_password(rounds):
    return hashlib.pbkdf2_hmac("sha256", b"password", b"salt", rounds).hex()


@app.get("/login")
async def login():
    await is_chatting.wait()
    return hash_password(rounds)


@app.get("/chat/{n}")
async def chat(n: int):
    with case.timed(n):
        if n == case.bad:
            is_chatting.set()
        return await answer_async(case.random)


def send(path, request_id):
    connection = http.client.HTTPConnection(*listener.getsockname())
    connection.request("GET", path, headers={"X-Request-Id": request_id})
    return connection


def run_clients():
    try:
        for n in case.rounds:
            logins = [send("/login", "login")] if n == case.bad else []
            for connection in [send(f"/chat/{n}", f"r{n}"), *logins]:
                connection.getresponse().read()
                connection.close()
    finally:
        server.should_exit = True


case = Case(Fault("event_loop", "hash_password"))
rounds = case.size(hash_password, 20_000)
is_chatting = asyncio.Event()
app.add_middleware(Middleware)
listener = socket.create_server(("127.0.0.1", 0))
server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
threading.Thread(target=run_clients, name="clients").start()
server.run([listener])
contprof.dump()
case.finish(request=f"r{case.bad}")
