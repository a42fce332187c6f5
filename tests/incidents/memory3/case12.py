"""A C kernel library caches a workspace for every input shape, and audio clips of any length
make nearly every shape new. A supervisor kills the process.
"""

import ctypes
import random
import subprocess
import sys
import tempfile
import time

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["run_convolution|create_plan|libkernels|native|malloc", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 790_000_000,
}


SOURCE = """
#include <stdlib.h>
static float *plans[65536];
static float *create_plan(int frames) {
    size_t count = (size_t)frames * 32;
    float *plan = aligned_alloc(64, count * sizeof(float));
    if (!plan) abort();
    for (size_t i = 0; i < count; i++) plan[i] = 1.0f + i % 13;
    return plan;
}
int convolve(int frames) {
    if (!plans[frames]) plans[frames] = create_plan(frames);
    float total = 0;
    for (int i = 0; i < frames; i++) total += plans[frames][i * 32];
    return (int)total;
}
"""


def build_kernels():
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/libkernels.so"
        command = ["gcc", "-O1", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        return ctypes.CDLL(library)


def run_convolution(kernels, frames):
    return kernels.convolve(frames)


def serve():
    kernels = build_kernels()
    rng = random.Random(12)
    contprof.start()
    for _ in range(260):
        for _ in range(2):
            run_convolution(kernels, rng.randrange(4000, 20000))
        time.sleep(0.045)
        contprof.step()
    print("over budget", flush=True)
    time.sleep(5)


def main():
    if "--child" in sys.argv:
        serve()
        return
    child = subprocess.Popen([sys.executable, __file__, "--child"], stdout=subprocess.PIPE)
    child.stdout.readline()
    child.kill()
    child.wait()


if __name__ == "__main__":
    main()
