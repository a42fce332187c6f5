"""Futures from a thread pool are kept in a list after they are done, and each keeps its result.
An address-space limit ends it with an uncaught MemoryError.
"""

import hashlib
import resource
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["download_object", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 930_000_000,
}


def download_object(number):
    return hashlib.sha256(b"%d" % number).digest() * 50_000


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(time.sleep, [0.3, 0.3]))
        set_budget(resource.RLIMIT_AS, 800)
        futures, checksums = [], []
        for number in range(450):
            futures += [pool.submit(download_object, number * 2 + i) for i in range(2)]
            checksums += [zlib.crc32(future.result()) for future in futures[-2:]]
            contprof.step()
            time.sleep(0.046)


if __name__ == "__main__":
    main()
