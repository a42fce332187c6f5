"""The threads that any real process has. None takes more than about a millisecond at a time."""

import json
import queue
import random
import threading
import time
import zlib


def send_heartbeats(rng):
    while True:
        time.sleep(rng.uniform(0.02, 0.06))
        json.dumps({f"gauge{n}": rng.random() for n in range(rng.randrange(50, 300))})


def ship_logs(rng):
    while True:
        time.sleep(rng.uniform(0.03, 0.1))
        zlib.compress(rng.randbytes(rng.randrange(2_000, 20_000)))


def expire_sessions(rng):
    """Leaves cycles, for small collections."""
    while True:
        time.sleep(rng.uniform(0.02, 0.08))
        for _ in range(rng.randrange(200, 900)):
            session = {}
            session["self"] = session


def wait_for_commands(_):
    queue.Queue().get()


def start(seed):
    rng = random.Random(seed)
    jobs = [send_heartbeats, ship_logs, expire_sessions] + [wait_for_commands] * rng.randint(1, 4)
    for n, job in enumerate(jobs):
        own = random.Random(rng.random())
        threading.Thread(target=job, args=(own,), name=f"agent-{n}", daemon=True).start()
