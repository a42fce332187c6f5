"""python/cpython#73983 (explained again in #91594).

Mechanism: the parent joins a child before it reads the child's result from a queue. A small
result fits in the pipe. A large one does not, so the child cannot exit until the parent reads.
Wanted: score_in_child waits for a child whose queue thread is stuck writing to a full pipe.
Settings: stall_s=2, with a span for each job.
"""

import multiprocessing
import os
import threading
import time

import contprof

WANT = {
    "cause": ["deadlock", "blocked", "cycle", "queue"],
    "mentions": ["score_in_child", "pipe|_feed|queuefeeder|_send"],
}


def predict(rows, results):
    time.sleep(0.02)
    results.put([row / 7 for row in range(rows)])


def score_in_child(rows):
    results = multiprocessing.Queue()
    child = multiprocessing.Process(target=predict, args=(rows, results))
    child.start()
    child.join()
    return results.get()


def give_up():
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(0)


if __name__ == "__main__":
    contprof.trigger_on(stall_s=2)
    for number in range(21):
        if number == 20:
            threading.Timer(5, give_up).start()
        with contprof.span("job", id=f"j{number}"):
            score_in_child(100_000 if number == 20 else 500)
