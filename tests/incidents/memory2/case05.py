"""A telemetry library's own C thread, which has no Python stack, mallocs records for an upload
that never happens. The user asks for a dump.
"""

import ctypes
import subprocess
import tempfile
import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["native|libtelemetry", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fit_batch"],
    "bytes": 688_000_000,
}

SOURCE = r"""
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
static sem_t wake;
void *tm_pending;
static void *tm_loop(void *unused) {
    for (;;) {
        if (sem_wait(&wake)) continue;
        for (int i = 0; i < 280; i++) {
            void **record = malloc(8192);
            memset(record, i, 8192);
            record[0] = tm_pending;
            tm_pending = record;
        }
    }
    return unused;
}
void tm_open(void) { pthread_t t; sem_init(&wake, 0, 0); pthread_create(&t, 0, tm_loop, 0); }
void tm_tick(void) { sem_post(&wake); }
"""


def fit_batch(weights, rng):
    x = rng.random((2000, 128))
    return weights - 0.001 * x.T @ (x @ weights - x[:, 0]) / 2000


def build_library(name):
    with tempfile.TemporaryDirectory() as folder:
        source, target = f"{folder}/{name}.c", f"{folder}/lib{name}.so"
        with open(source, "w") as out:
            out.write(SOURCE)
        command = ["gcc", "-O1", "-shared", "-fPIC", "-pthread", source, "-o", target]
        subprocess.run(command, check=True)
        return ctypes.CDLL(target)


def main():
    lib = build_library("telemetry")
    contprof.start()
    lib.tm_open()
    weights, rng = np.zeros(128), np.random.default_rng(0)
    for _ in range(300):
        weights = fit_batch(weights, rng)
        lib.tm_tick()
        contprof.step()
        time.sleep(0.043)
    contprof.dump("operator request")


if __name__ == "__main__":
    main()
