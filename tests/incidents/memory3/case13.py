"""An iterable dataset's shuffle buffer is sized in samples and the samples are large, so the
DataLoader worker keeps filling it. A supervisor thread kills the worker, and the loader's error
goes uncaught.
"""

import itertools
import multiprocessing
import os
import random
import signal
import threading
import time

import numpy as np
import torch

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["decode_clip", "leak|grown|grew|growing"],
    "never": ["OOM killer"],
    "bytes": 796_000_000,
}


def decode_clip(number):
    return np.full((16, 128, 128), number % 255, dtype=np.float32)


class Clips(torch.utils.data.IterableDataset):
    def __iter__(self):
        buffer = []
        for number in itertools.count(0, 4):
            buffer.extend(decode_clip(number + offset) for offset in range(4))
            while len(buffer) > 100_000:
                buffer.pop(0)
            yield buffer.pop(random.randrange(len(buffer)))[:, 0, 0].copy()


def supervise(over_budget):
    over_budget.wait()
    for worker in multiprocessing.active_children():
        os.kill(worker.pid, signal.SIGKILL)


def main():
    model = torch.nn.Linear(16, 4)
    over_budget = threading.Event()
    contprof.start()
    loader = iter(torch.utils.data.DataLoader(Clips(), batch_size=1, num_workers=1))
    threading.Thread(target=supervise, args=(over_budget,), daemon=True).start()
    for step, batch in zip(range(400), loader, strict=False):
        model.zero_grad()
        model(batch).sum().backward()
        time.sleep(0.045)
        contprof.step()
        if step == 250:
            over_budget.set()


if __name__ == "__main__":
    main()
