"""mlflow/mlflow#1537.

Mechanism: a server's supervisor kills a worker whose heartbeat is older than a fixed limit. The
worker beats only between requests, and loading a large ensemble takes longer than the limit.
Wanted: the worker was killed while it was in load_ensemble.
Settings: the defaults. The supervisor survives, and recovers the worker's ring.
"""

WANT = {"cause": ["killed", "dead", "crash"], "mentions": ["load_ensemble", "kill|signal 9"]}
import multiprocessing
import pickle
import time
from pathlib import Path

import contprof

WORKER_TIMEOUT_S = 2


def load_ensemble(members):
    size = 0
    for _ in range(members):
        size += len(pickle.loads(Path("member.pkl").read_bytes()))
        time.sleep(0.01)  # The store is remote.
    return size


def serve(heartbeat):
    contprof.start()
    models = {}
    for number, members in enumerate([3] * 40 + [800]):
        heartbeat.value = time.monotonic()
        with contprof.span("request", id=f"r{number}"):
            if members not in models:
                models[members] = load_ensemble(members)
            time.sleep(0.015)


def supervise():
    heartbeat = multiprocessing.RawValue("d", time.monotonic())
    worker = multiprocessing.Process(target=serve, args=[heartbeat], name="worker")
    worker.start()
    while time.monotonic() - heartbeat.value < WORKER_TIMEOUT_S:
        time.sleep(0.1)
    worker.kill()
    worker.join()
    print("exit status", worker.exitcode)
    time.sleep(4)


Path("member.pkl").write_bytes(pickle.dumps([(i, i / 7) for i in range(20_000)]))
contprof.start()
supervise()
