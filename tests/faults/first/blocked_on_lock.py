"""A reloader holds the settings' lock while it waits for a slow disk."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import contprof
from faults.harness import Case, Fault
from faults.service import answer, on_cue

lock, taken = threading.Lock(), threading.Event()


def reload_settings():
    with lock:
        taken.set()
        time.sleep(case.ms / 1e3)


def read_settings():
    with lock:
        return {"temperature": 1}


def serve(n):
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        if n == case.bad:
            reloader.set()
            taken.wait()
        read_settings()
        answer(case.random)


case = Case(Fault("blocked", "read_settings reload_settings", why="the waiter, or the holder"))
reloader = on_cue("reloader", reload_settings)
contprof.start()
with ThreadPoolExecutor(3) as pool:
    for n in case.rounds:
        pool.submit(serve, n).result()
contprof.dump()
case.finish()
