"""A record writer formats each batch through libc's open_memstream and closes the stream, but
never frees the buffer that closing hands over. The memory trigger is armed.
"""

import ctypes
import random
import resource
import time
import zlib
from pathlib import Path

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["pack_records|memstream|native|malloc", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
}


LIBC = ctypes.CDLL(None)
LIBC.open_memstream.restype = ctypes.c_void_p
LIBC.fwrite.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_void_p]
LIBC.fclose.argtypes = [ctypes.c_void_p]


def pack_records(record, count):
    buffer, length = ctypes.c_void_p(), ctypes.c_size_t()
    stream = LIBC.open_memstream(ctypes.byref(buffer), ctypes.byref(length))
    if not stream:
        raise MemoryError("open_memstream")
    for _ in range(count):
        LIBC.fwrite(record, 1, len(record), stream)
    LIBC.fclose(stream)
    return ctypes.string_at(buffer, length.value)


def allow_more(megabytes):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    ceiling = int(fields["VmData"].split()[0]) * 1024 + megabytes * 10**6
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))


def main():
    record = random.randbytes(4000)
    contprof.start()
    time.sleep(0.5)
    allow_more(830)
    contprof.trigger_on(memory=90)
    for _ in range(270):
        with contprof.span("export"):
            for _ in range(12):
                zlib.crc32(pack_records(record, 60))
        time.sleep(0.045)
        contprof.step()
    time.sleep(1.5)


if __name__ == "__main__":
    main()
