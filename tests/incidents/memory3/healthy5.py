"""A server warms up on three ever larger batch sizes and keeps a buffer for each. It then
serves with a bounded history of small records.
"""

import collections
import random
import resource
import time
from pathlib import Path

import numpy as np

import contprof

WANT = {"dumps": 0}


def allow_more(megabytes):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    ceiling = int(fields["VmSize"].split()[0]) * 1024 + megabytes * 10**6
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (ceiling, hard))


def main():
    contprof.start()
    time.sleep(0.5)
    allow_more(1200)
    contprof.trigger_on(memory=90)
    buffers = {}
    for size in (64, 128, 256):
        with contprof.span("warm-up"):
            buffers[size] = np.ones((size, 3, 224, 224), dtype=np.float32)
            time.sleep(0.8)
    history = collections.deque(maxlen=40_000)
    for step in range(240):
        size = random.choice(list(buffers))
        scores = buffers[size][:, 0, 0].sum(axis=1).tolist()
        history.extend({"step": step, "score": score} for score in scores * 3)
        time.sleep(0.045)
        contprof.step()


if __name__ == "__main__":
    main()
