"""python/cpython#84897.

Mechanism: a server maps its table of embeddings. An export job writes a smaller table to the
same path, which cuts the file short under the mapping. The next read past its new end faults.
Wanted: SIGBUS in fetch_vectors, on the mapped file embeddings.npy, which has shrunk.
Settings: the defaults, with a span for each request.
"""

import resource
import subprocess
import sys
import time

import numpy as np

import contprof

WANT = {
    "cause": ["crash", "dead"],
    "mentions": [
        "fetch_vectors",
        "sigbus|bus error",
        "embeddings.npy|truncat|shrunk|shrank|shorten|cut short|mapped file",
    ],
}


def export_table(rows):
    np.save("embeddings.npy", np.ones((rows, 64), np.float32))


def fetch_vectors(table, first):
    return np.array(table[first : first + 8])


def serve():
    table = np.load("embeddings.npy", mmap_mode="r")
    for number in range(60):
        if number == 40:
            subprocess.run([sys.executable, __file__, "export"], check=True)
        with contprof.span("request", id=f"r{number}"):
            fetch_vectors(table, number * 300).mean()
            time.sleep(0.02)


if __name__ == "__main__":
    if sys.argv[1:]:
        export_table(1000)
    else:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        export_table(20_000)
        contprof.start()
        serve()
