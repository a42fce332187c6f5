"""python/cpython#126434.

Mechanism: a loop checks a multiprocessing.Event, which takes the event's lock for a moment.
A preemption signal lands in that moment, and its handler sets the same event on the same
thread. The lock is not reentrant. Notices repeat here until one lands there.
Wanted: on_preemption waits for a lock that its own thread holds in the interrupted is_set.
Settings: stall_s=2, with contprof.step().
"""

import multiprocessing
import os
import signal
import threading

import contprof

WANT = {
    "cause": ["deadlock", "blocked", "cycle"],
    "mentions": [
        "on_preemption",
        "is_set|signal handler|itself|own thread|same thread|reentr|re-entr",
    ],
}

save_wanted = multiprocessing.Event()


def on_preemption(number, frame):
    save_wanted.set()
    signal.setitimer(signal.ITIMER_REAL, 0.01)


def accumulate():
    total = 0
    for sample in range(10_000):
        total += sample * sample
        if save_wanted.is_set():
            total += 1
    return total


def train():
    for step in range(100_000):
        if step == 40:
            threading.Timer(6, os._exit, [0]).start()
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        accumulate()
        contprof.step()


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, on_preemption)
    contprof.trigger_on(stall_s=2)
    train()
