"""huggingface/datasets#5976.

Mechanism: something outside kills a worker of a multiprocessing pool in the middle of a shard.
The pool starts another worker but never repeats the task, so the map waits for ever.
Wanted: a worker was killed, in encode_shard, and map_dataset waits for its result.
Settings: stall_s=2. The parent survives, and recovers the worker's ring.
"""

WANT = {
    "cause": ["killed", "dead", "blocked", "crash"],
    "mentions": ["encode_shard|map_dataset", "kill|died|is dead|has ended|exited|is gone"],
}
import multiprocessing
import os
import subprocess
import threading
import time
import zlib

import contprof


def encode_shard(shard):
    rows = 5
    if shard == (25, 2):
        subprocess.Popen(["sh", "-c", f"sleep 0.3 && kill -KILL {os.getpid()}"])
        rows = 500
    checksum = 0
    for _ in range(rows):
        checksum = zlib.crc32(bytes(100_000), checksum)
        time.sleep(0.003)
    return checksum


def map_dataset(pool, split):
    pending = [pool.apply_async(encode_shard, [(split, shard)]) for shard in range(4)]
    return [result.get() for result in pending]


def give_up():
    contprof.stop()
    workers.terminate()
    os._exit(0)


contprof.trigger_on(stall_s=2)
workers = multiprocessing.Pool(2)
threading.Timer(8, give_up).start()
for number in range(26):
    with contprof.span("map", id=f"split{number}"):
        map_dataset(workers, number)
