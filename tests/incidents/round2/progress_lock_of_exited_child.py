"""tqdm/tqdm#1500.

Mechanism: progress bars share one lock between processes. A child leaves without any clean-up
while its monitor thread holds the lock, so the parent's next bar waits for good.
Wanted: draw_progress waits on a lock between processes, whose holder has gone.
Settings: stall_s=2, with contprof.step().
"""

WANT = {
    "cause": ["blocked", "dead", "deadlock"],
    "mentions": [
        "draw_progress",
        "semaphore|semlock|sem_wait|synchronize.py|multiprocessing|refresh_bars"
        "|exited|has ended|died",
    ],
}
import multiprocessing
import os
import threading
import time

import contprof

terminal = multiprocessing.RLock()


def draw_progress(done):
    with terminal, open("progress.txt", "w") as bar:
        bar.write("#" * done)


def refresh_bars(refreshing):
    with terminal:
        refreshing.set()
        time.sleep(0.5)


def export_samples():
    for done in range(10):
        time.sleep(0.02)
        draw_progress(done)
    refreshing = threading.Event()
    threading.Thread(target=refresh_bars, args=[refreshing], name="monitor", daemon=True).start()
    refreshing.wait()
    time.sleep(0.1)
    os._exit(0)


def train():
    for step in range(300):
        time.sleep(0.015)
        if step == 30:
            multiprocessing.Process(target=export_samples, name="exporter").start()
        draw_progress(step)
        contprof.step()


def give_up():
    multiprocessing.active_children()
    os._exit(0)


contprof.trigger_on(stall_s=2)
threading.Timer(7, give_up).start()
train()
