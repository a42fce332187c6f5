"""Caught exceptions are kept for a final report. Their tracebacks keep the frames and the
decoded images in them alive. The user asks for a dump.
"""

import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["decode_frame", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 708_000_000,
}


def decode_frame(number):
    return np.full((768, 1024, 3), number % 251, dtype=np.float32)


def check_header(number):
    if number % 4 == 3:
        raise ValueError(f"frame {number} has no timestamp")


def brightness(number):
    image = decode_frame(number)
    check_header(number)
    return float((image[::2, ::2] * 0.5).mean())


def main():
    contprof.start()
    failures, results = [], []
    for number in range(300):
        try:
            results.append(brightness(number))
        except ValueError as error:
            failures.append(error)
        contprof.step()
        time.sleep(0.042)
    contprof.dump("end of shard")


if __name__ == "__main__":
    main()
