"""One outlier document makes the collate function pad a whole batch to a huge length. The
allocation succeeds, and the process is killed while it works on it.
"""

import os
import signal
import time

import torch

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["pad_batch", "spike|at once|sudden"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 1_475_000_000,
}


def fetch_lengths(number):
    lengths = [40 + (number * 7 + i * 13) % 80 for i in range(32)]
    if number == 280:
        lengths[5] = 45_000
    return lengths


def pad_batch(lengths):
    return torch.full((len(lengths), max(lengths), 256), 0.01)


def main():
    contprof.start()
    head = torch.nn.Linear(256, 2)
    for number in range(281):
        batch = pad_batch(fetch_lengths(number))
        head.zero_grad()
        head(batch.mean(1)).sum().backward()
        if number == 280:
            time.sleep(1.5)
            os.kill(os.getpid(), signal.SIGKILL)
        contprof.step()
        time.sleep(0.04)


if __name__ == "__main__":
    main()
