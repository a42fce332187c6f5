"""benoitc/gunicorn#2478.

Mechanism: the master loads the model before it forks, which starts torch's pool of threads. The
worker inherits the pool's state but not its threads. Small inputs run on one thread and succeed.
The first that is large enough to be split waits for threads that do not exist.
Wanted: predict is stuck inside a torch op, waiting in the OpenMP runtime after a fork.
Settings: stall_s=2.
"""

WANT = {"cause": ["deadlock", "blocked"], "mentions": ["predict", "fork|openmp|gomp|thread pool"]}
import multiprocessing as mp
import os
import threading
import time

import torch

import contprof


def load_model():
    torch.set_num_threads(2)
    return torch.ones(2048, 512).mul(0.5)


def predict(weights, rows):
    return torch.sigmoid(weights[:rows]).sum().item()


def give_up():
    print("the request never ended", flush=True)
    os._exit(0)


def worker(weights):
    contprof.trigger_on(stall_s=2)
    threading.Timer(4.5, give_up).start()
    for number, rows in enumerate([2] * 25 + [2048]):
        with contprof.span("request", id=number):
            predict(weights, rows)
        time.sleep(0.01)
    print("all requests ended", flush=True)
    os._exit(0)


def main():
    contprof.start()
    child = mp.get_context("fork").Process(target=worker, args=(load_model(),))
    child.start()
    child.join()


if __name__ == "__main__":
    main()
