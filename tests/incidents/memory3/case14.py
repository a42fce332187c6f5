"""Pool.imap has no back pressure, so the shards that two workers prepare pile up in the slower
parent. The user asks for a dump.
"""

import multiprocessing
import time
import zlib

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["_handle_results|recv", "leak|grown|grew|growing"],
    "never": ["OOM killer"],
    "bytes": 690_000_000,
}


def prepare_shard(number):
    time.sleep(0.06)
    return bytes([number % 251]) * 3_000_000


def main():
    contprof.start()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for number, shard in enumerate(pool.imap(prepare_shard, range(340))):
            with contprof.span("train"):
                zlib.crc32(shard)
                time.sleep(0.14)
            contprof.step()
            if number == 89:
                contprof.dump()
                break


if __name__ == "__main__":
    main()
