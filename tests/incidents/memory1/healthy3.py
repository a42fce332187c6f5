"""A bounded cache with random keys fills ever more slowly and stops well below the limit."""

import functools
import random
import resource
import time

import numpy as np

import contprof

WANT = {"dumps": 0}


@functools.lru_cache(maxsize=900)
def features(key):
    return np.full(65_536, key, dtype=np.float64)


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    set_budget(resource.RLIMIT_AS, 1100)
    contprof.trigger_on(memory=90)
    rng = random.Random(3)
    for _ in range(320):
        sum(features(rng.randrange(1000))[:100].sum() for _ in range(10))
        contprof.step()
        time.sleep(0.045)


if __name__ == "__main__":
    main()
