"""sgl-project/sglang#25040 (and Kludex/uvicorn#2500).

Mechanism: a supervisor pings its worker, where a thread answers. Loading a tokenizer keeps the
GIL for longer than the supervisor waits, so a healthy worker is taken for dead and gets SIGKILL.
Wanted: the worker was killed while it was in load_tokenizer.
Settings: the defaults. The supervisor is not recorded, and recovers the ring with fr-dump.
"""

WANT = {"cause": ["killed", "dead", "crash"], "mentions": ["load_tokenizer", "kill"]}
import multiprocessing as mp
import os
import subprocess
import threading
import time

import contprof


def answer_pings(pipe):
    while True:
        pipe.send(pipe.recv())


def load_tokenizer(merges):
    # One native call, which never lets go of the GIL.
    return max(range(merges), key=hash)


def worker(pipe):
    contprof.start()
    threading.Thread(target=answer_pings, args=(pipe,), daemon=True).start()
    pipe.send("ready")
    for number in range(30):
        with contprof.span("request", id=number):
            sum(i * i for i in range(30_000))
            time.sleep(0.02)
    with contprof.span("add_model"):
        load_tokenizer(600_000_000)


def is_responsive(pipe):
    pipe.send("ping")
    return pipe.poll(1.5) and pipe.recv()


def main():
    ours, theirs = mp.Pipe()
    child = mp.Process(target=worker, args=(theirs,))
    child.start()
    ours.recv()
    while is_responsive(ours):
        time.sleep(0.2)
    child.kill()
    child.join()
    print("worker's exit code:", child.exitcode)
    if not os.environ.get("CONTPROF_DISABLE"):
        subprocess.run(["fr-dump", "--pid", str(child.pid)])


if __name__ == "__main__":
    main()
