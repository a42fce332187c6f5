"""After flat training, the export step widens the whole embedding table to float64 in one go. A
second copy for the upload does not fit, and the MemoryError goes uncaught.
"""

import resource
import time
import zlib
from pathlib import Path

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["widen_table", "spike|at once|sudden"],
    "never": ["OOM killer", "fragmentation", "shared memory"],
    "bytes": 819_000_000,
}


def widen_table(table):
    return table.astype(np.float64)


def export(table):
    wide = widen_table(table)
    for block in np.array_split(wide, 30):
        block /= np.abs(block[0]).max()
        time.sleep(0.03)
    return zlib.crc32(wide.tobytes())


def allow_more(megabytes):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    ceiling = int(fields["VmSize"].split()[0]) * 1024 + megabytes * 10**6
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (ceiling, hard))


def main():
    rng = np.random.default_rng(18)
    table = np.full((800_000, 128), 0.1, dtype=np.float16)
    contprof.start()
    time.sleep(0.5)
    allow_more(1200)
    for _ in range(230):
        with contprof.span("train"):
            table[rng.integers(len(table), size=512)] *= np.float16(0.99)
            time.sleep(0.045)
        contprof.step()
    with contprof.span("export"):
        export(table)


if __name__ == "__main__":
    main()
