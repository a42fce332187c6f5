"""A bounded LRU cache of map tiles fills during the first half of the run and then stays level
while entries turn over. The user asks for a dump.
"""

import functools
import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["draw_tile", "level|plateau"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 629_000_000,
}


@functools.lru_cache(maxsize=600)
def draw_tile(key):
    return np.full((512, 512), key, dtype=np.float32)


def compose(keys):
    return np.hstack([draw_tile(key)[::4, ::4] for key in keys]).mean()


def main():
    contprof.start()
    for request in range(380):
        compose(range(request * 3, request * 3 + 6))
        contprof.step()
        time.sleep(0.044)
    contprof.dump("is this a problem?")


if __name__ == "__main__":
    main()
