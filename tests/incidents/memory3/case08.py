"""A stream of augmented batches is made endless with itertools.cycle, which saves every batch
it hands out. It ends in an uncaught MemoryError.
"""

import itertools
import resource
import time
from pathlib import Path

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["augment_images", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 945_000_000,
}


def augment_images(images, rng):
    return images * np.float32(rng.uniform(0.8, 1.2))


def batches(rng):
    images = rng.random((24, 3, 112, 112), dtype=np.float32)
    for _ in range(5000):
        yield augment_images(images, rng), rng.integers(10, size=24)


def allow_more(megabytes):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    ceiling = int(fields["VmData"].split()[0]) * 1024 + megabytes * 10**6
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))


def main():
    rng = np.random.default_rng(8)
    contprof.start()
    time.sleep(0.5)
    allow_more(950)
    means = np.zeros(10)
    endless = itertools.cycle(batches(rng))
    for images, labels in itertools.islice(endless, 400):
        with contprof.span("fit"):
            means[labels] = images.mean(axis=(1, 2, 3))
            time.sleep(0.045)
        contprof.step()


if __name__ == "__main__":
    main()
