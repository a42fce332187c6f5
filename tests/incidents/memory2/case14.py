"""A loader builds many heap buffers, frees nineteen in twenty, and the scattered survivors pin
the heap. The next phase uses large arrays that cannot reuse the holes. The user asks for a dump
when little is live but the resident size is large.
"""

import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["fragment"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 760_000_000,
}


def read_records(batch):
    return [b"%08d" % (batch * 200 + i) * 2000 for i in range(200)]


def select(records):
    return records[19::20]


def main():
    contprof.start()
    records = []
    for batch in range(250):
        records.extend(read_records(batch))
        contprof.step()
        time.sleep(0.028)
    records = select(records)
    for _ in range(70):
        np.full(5_000_000, len(records), dtype=np.float64).sum()
        contprof.step()
        time.sleep(0.08)
    contprof.dump("the records are gone but the memory is not")


if __name__ == "__main__":
    main()
