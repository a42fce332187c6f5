"""A C codec maps an anonymous scratch area for each clip and unmaps only its first page, having
been given the wrong length. The process ends by SIGKILL.
"""

import collections
import ctypes
import os
import signal
import subprocess
import tempfile
import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["native|libclipcodec|transcode_clip", "leak|grown|grew|growing"],
    "never": ["OOM killer"],
    "bytes": 942_000_000,
}

SOURCE = r"""
#include <string.h>
#include <sys/mman.h>
int cc_run(int kib, int fill) {
    size_t n = (size_t)kib * 1024;
    unsigned char *p = mmap(0, n, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (p == MAP_FAILED) return -1;
    memset(p, fill, n);
    int result = p[n / 2];
    munmap(p, kib);
    return result;
}
"""


def transcode_clip(lib, number):
    return lib.cc_run(3072, number % 200)


def thumbnail(level):
    return np.full((360, 640, 3), level, dtype=np.float32).mean(axis=2)


def build_library(name):
    with tempfile.TemporaryDirectory() as folder:
        source, target = f"{folder}/{name}.c", f"{folder}/lib{name}.so"
        with open(source, "w") as out:
            out.write(SOURCE)
        command = ["gcc", "-O1", "-shared", "-fPIC", "-pthread", source, "-o", target]
        subprocess.run(command, check=True)
        return ctypes.CDLL(target)


def main():
    lib = build_library("clipcodec")
    contprof.start()
    recent = collections.deque(maxlen=8)
    for number in range(300):
        recent.append(thumbnail(transcode_clip(lib, number)))
        contprof.step()
        time.sleep(0.038)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
