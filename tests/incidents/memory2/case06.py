"""A function in a forked pool worker has a mutable default argument that gathers every job's
array. The parent finally kills the worker with SIGKILL.
"""

import multiprocessing
import os
import signal
import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["simulate_paths", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 840_000_000,
}


def simulate_paths(seed):
    return np.random.default_rng(seed).random((1000, 350))


def price(seed, runs=[]):  # noqa: B006
    runs.append(simulate_paths(seed))
    return os.getpid(), float(runs[-1].mean())


def main():
    contprof.start()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        prices = []
        for seed in range(300):
            worker, value = pool.apply(price, (seed,))
            prices.append(value)
            contprof.step()
            time.sleep(0.042)
        pool.apply_async(time.sleep, (10,))
        time.sleep(0.3)
        os.kill(worker, signal.SIGKILL)
        time.sleep(2)


if __name__ == "__main__":
    main()
