"""An ingest job normally handles small blocks, then one small compressed upload is inflated
whole and held for a few seconds at over nine tenths of the limit, with the memory trigger
armed.
"""

import resource
import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["unpack_upload", "spike|at once|sudden"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 1_500_000_000,
}


def unpack_upload(runs):
    values, counts = runs
    return np.repeat(values, counts)


def next_upload(number):
    length = 187_500 if number == 250 else 200 + number % 50
    return np.arange(1000, dtype=np.float64), np.full(1000, length)


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    time.sleep(0.5)
    set_budget(resource.RLIMIT_DATA, 1530)
    contprof.trigger_on(memory=90)
    for number in range(280):
        column = unpack_upload(next_upload(number))
        for part in np.array_split(column, max(1, len(column) // 3_000_000)):
            part.sum()
            time.sleep(0.045)
        del column, part
        contprof.step()


if __name__ == "__main__":
    main()
