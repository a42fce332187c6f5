"""mlflow/mlflow#7422 (explained in #8296).

Mechanism: a thread that finds no free connection waits on a condition, but giving one back does
not notify it. The first download with more threads than connections never ends.
Wanted: a thread waits in borrow_connection on a condition that nobody signals, and is joined.
Settings: stall_s=2.
"""

WANT = {
    "cause": ["blocked", "deadlock", "queue"],
    "mentions": ["borrow_connection", "condition|notif|signal|wake|wait (threading.py"],
}
import os
import threading
import time

import contprof

idle, available = ["first", "second", "third"], threading.Condition()


def borrow_connection():
    with available:
        while not idle:
            available.wait()
        return idle.pop()


def copy_folder(seconds):
    connection = borrow_connection()
    try:
        time.sleep(seconds)
    finally:
        idle.append(connection)


def download_run(folders):
    threads = [threading.Thread(target=copy_folder, args=[seconds]) for seconds in folders]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


contprof.trigger_on(stall_s=2)
threading.Timer(7, os._exit, [0]).start()
for number, run in enumerate([[0.02] * 3] * 30 + [[0.15] * 5]):
    with contprof.span("download", id=f"run{number}"):
        download_run(run)
