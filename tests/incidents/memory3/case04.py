"""A model server labels its latency histograms with the user's id, so two handler threads add
new series for ever. The user asks for a dump.
"""

import queue
import random
import threading
import time

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["new_series", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 410_000_000,
}


SERIES = {}
BOUNDS = [0.001 * 1.5**power for power in range(20)]


def new_series(labels):
    return {"labels": dict(labels), "buckets": [[bound, 0] for bound in BOUNDS], "sum": 0.0}


def observe(seconds, **labels):
    key = tuple(labels.values())
    if key not in SERIES:
        SERIES[key] = new_series(labels)
    SERIES[key]["sum"] += seconds


def handle(batches):
    while True:
        for user in batches.get():
            observe(random.random(), route="/predict", user=f"user-{user}")
        batches.task_done()


def main():
    contprof.start()
    batches = queue.Queue()
    for _ in range(2):
        threading.Thread(target=handle, args=(batches,), daemon=True).start()
    for first in range(0, 168_000, 700):
        batches.put(range(first, first + 350))
        batches.put(range(first + 350, first + 700))
        batches.join()
        time.sleep(0.04)
        contprof.step()
    contprof.dump()


if __name__ == "__main__":
    main()
