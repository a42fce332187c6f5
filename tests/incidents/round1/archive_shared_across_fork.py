"""numpy/numpy#18124.

Mechanism: an .npz archive is opened before the readers are forked, so they share one file
offset. One reader alone is fine. With two, each moves the offset under the other and reads
bytes that make no sense. The parent then gives up, as a reader has failed.
Wanted: a reader died in read_clip, inside zipfile. The parent's error only follows.
Settings: the defaults, with a span for each pass and each clip.
"""

import multiprocessing
import time

import numpy as np

import contprof

WANT = {
    "cause": ["crash", "dead"],
    "mentions": ["read_clip", "zipfile|zlib|eoferror|offset|shared"],
}


def read_clip(archive, name):
    return archive[name]


def scan(archive, names, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for name in names:
            with contprof.span("clip"):
                read_clip(archive, name).mean()


def run_pass(archive, count, seconds):
    readers = [
        multiprocessing.Process(target=scan, args=(archive, archive.files[i::count], seconds))
        for i in range(count)
    ]
    with contprof.span("pass", readers=count):
        for reader in readers:
            reader.start()
        for reader in readers:
            reader.join()
        if any(reader.exitcode for reader in readers):
            raise RuntimeError("a reader failed")


if __name__ == "__main__":
    np.savez("clips.npz", **{f"clip{i}": np.full(50_000, i, np.float32) for i in range(16)})
    contprof.start()
    clips = np.load("clips.npz")
    run_pass(clips, 1, 0.7)
    for _ in range(4):
        run_pass(clips, 2, 2)
