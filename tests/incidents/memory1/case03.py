"""An unbounded lru_cache on a method keeps every per-request object and its table alive, until
an address-space limit raises an uncaught MemoryError.
"""

import functools
import json
import resource
import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["prepare_table", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 1_040_000_000,
}


def prepare_table(seed):
    return np.random.default_rng(seed).random((640, 640))


class Session:
    def __init__(self, seed):
        self.table = prepare_table(seed)

    @functools.lru_cache(maxsize=None)  # noqa: B019, UP033
    def score(self, column):
        return float(self.table[:, column].mean())


def serve(number):
    session = Session(number)
    return json.dumps({"id": number, "scores": [session.score(c) for c in range(4)]})


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    prepare_table(0)
    contprof.start()
    time.sleep(0.5)
    set_budget(resource.RLIMIT_AS, 1000)
    for number in range(450):
        serve(number)
        contprof.step()
        time.sleep(0.042)


if __name__ == "__main__":
    main()
