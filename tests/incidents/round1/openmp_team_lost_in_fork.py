"""pytorch/pytorch#58962 (also #17199).

Mechanism: the parent has run a parallel op, so OpenMP has a team of threads. A forked worker
inherits the bookkeeping but not the threads. Small inputs run serially. The first one that is
large enough to be split waits for the missing threads for ever.
Wanted: the worker is stuck in an op under rescale_image, in OpenMP, after a fork.
Settings: stall_s=2, with a span for each request. torch has two threads.
"""

import multiprocessing
import os
import threading
import time

import numpy as np
import torch

import contprof

WANT = {"cause": ["blocked", "deadlock", "op"], "mentions": ["rescale_image", "openmp|gomp|fork"]}


def rescale_image(side):
    pixels = torch.from_numpy(np.ones((side, side), np.float32))
    return float((pixels * 0.5)[0, 0])


def work(connection):
    while True:
        side = connection.recv()
        time.sleep(0.02)
        connection.send(rescale_image(side))


def give_up(worker):
    worker.kill()
    os._exit(0)


def serve():
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.Process(target=work, args=(theirs,), daemon=True)
    worker.start()
    for number in range(31):
        if number == 30:
            threading.Timer(5, give_up, [worker]).start()
        with contprof.span("request", id=f"r{number}"):
            ours.send(1024 if number == 30 else 64)
            ours.recv()
            print("answered", number, flush=True)


if __name__ == "__main__":
    torch.set_num_threads(2)
    contprof.trigger_on(stall_s=2)
    torch.ones(1024, 1024).mul(2)
    serve()
