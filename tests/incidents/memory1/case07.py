"""A tiny slice of each recording is kept, and as a NumPy view it keeps the whole base array
alive. The process ends by SIGKILL.
"""

import os
import signal
import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["read_recording", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 1_120_000_000,
}


def read_recording(rng):
    return rng.random(1_000_000, dtype=np.float32)


def preview(wave):
    return wave[:64]


def spectrum(wave):
    return np.abs(np.fft.rfft(wave[:65536]))


def main():
    contprof.start()
    rng = np.random.default_rng(1)
    index = []
    for _ in range(280):
        wave = read_recording(rng)
        index.append((preview(wave), int(spectrum(wave).argmax())))
        contprof.step()
        time.sleep(0.043)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
