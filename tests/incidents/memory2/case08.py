"""Each batch is staged in a new named shared-memory segment that stays open and is not unlinked
until shutdown. The user asks for a dump.
"""

import time
from multiprocessing import shared_memory

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["shared memory|/dev/shm|shared-memory", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 720_000_000,
}


def stage(batch):
    segment = shared_memory.SharedMemory(create=True, size=batch.nbytes)
    np.ndarray(batch.shape, batch.dtype, segment.buf)[:] = batch
    return segment


def main():
    contprof.start()
    rng, segments = np.random.default_rng(0), []
    try:
        for _ in range(240):
            segments.append(stage(rng.random((750, 1000), dtype=np.float32)))
            contprof.step()
            time.sleep(0.052)
        contprof.dump("operator request")
        time.sleep(1)
    finally:
        for segment in segments:
            segment.close()
            segment.unlink()


if __name__ == "__main__":
    main()
