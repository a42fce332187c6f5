"""A corpus sorted by length is read bucket by bucket and one line in thirty is kept. The
survivors pin every pool of Python's small-object allocator, and the next bucket's longer lines
cannot use the holes, so the process grows while little is live. The user asks for a dump.
"""

import time

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["fragment"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 605_000_000,
}


def read_lines(width, count):
    return [b"%08d" % i + b"x" * (width - 8) for i in range(count)]


def subsample(lines):
    return lines[::30]


def main():
    contprof.start()
    kept = []
    for bucket in range(26):
        width, lines = 72 + bucket * 16, []
        for _ in range(12):
            lines += read_lines(width, 2_000_000 // (width + 40))
            contprof.step()
            time.sleep(0.04)
        kept += subsample(lines)
    del lines
    contprof.dump("resident size looks too big")


if __name__ == "__main__":
    main()
