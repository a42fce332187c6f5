"""python/cpython#82265.

Mechanism: a worker of multiprocessing.Pool is killed with a task in hand. The pool starts
another, but never repeats or fails the task, so map waits for ever beside idle workers.
Wanted: a worker died in tokenize_shard, and prepare_batch waits for its result.
Settings: stall_s=2, with contprof.step().
"""

import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

import contprof

WANT = {
    "cause": ["dead", "killed"],
    "mentions": ["tokenize_shard|prepare_batch", "killed|died|sigkill|is dead|gone|exited"],
}


def tokenize_shard(shard):
    if shard == 121:
        Path("busy.tmp").write_text(str(os.getpid()))
        os.rename("busy.tmp", "busy.pid")
        time.sleep(3)
    time.sleep(0.01)
    return [shard] * 100


def prepare_batch(pool, step):
    return pool.map(tokenize_shard, range(step * 4, step * 4 + 4), chunksize=1)


def act_as_operator():
    busy = Path("busy.pid")
    while not busy.exists():
        time.sleep(0.05)
    time.sleep(0.2)
    os.kill(int(busy.read_text()), signal.SIGKILL)
    busy.unlink()


def give_up(pool):
    pool.terminate()
    os._exit(0)


def train(pool):
    for step in range(60):
        if step == 30:
            threading.Thread(target=act_as_operator, daemon=True).start()
            threading.Timer(6, give_up, [pool]).start()
        sum(map(sum, prepare_batch(pool, step)))
        contprof.step()


if __name__ == "__main__":
    contprof.trigger_on(stall_s=2)
    train(multiprocessing.Pool(2))
