"""wandb/wandb#11615.

Mechanism: files are downloaded on a thread pool, and a large file hands its parts to the same
pool. With as many large files as threads, every thread waits for parts that none is free to run.
Wanted: all of the pool's threads wait in download_in_parts, for work queued on that pool.
Settings: stall_s=2.
"""

WANT = {
    "cause": ["deadlock", "blocked", "queue", "cycle"],
    "mentions": ["download_in_parts", "pool|executor|future"],
}
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import contprof

transfers = ThreadPoolExecutor(4, thread_name_prefix="transfer")


def fetch_range():
    time.sleep(0.005)
    return bytes(1024)


def download_in_parts(count):
    parts = [transfers.submit(fetch_range) for _ in range(count)]
    return b"".join([part.result() for part in parts])


def download_file(size):
    time.sleep(0.01)  # Asks where the file is stored.
    return download_in_parts(size) if size > 1 else fetch_range()


def download_artifact(sizes):
    return sum(map(len, transfers.map(download_file, sizes)))


contprof.trigger_on(stall_s=2)
threading.Timer(7, os._exit, [0]).start()
for number, manifest in enumerate([[1, 1, 4, 1]] * 30 + [[6] * 8]):
    with contprof.span("download", id=f"a{number}"):
        download_artifact(manifest)
