"""A stream parser appends to one bytearray and only moves its read offset, never dropping what
it has consumed. The buffer grows by realloc under a data limit with the memory trigger armed.
"""

import resource
import time
import zlib

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["feed_bytes", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
}


class Parser:
    def __init__(self):
        self.buffer, self.offset = bytearray(), 0

    def feed_bytes(self, data):
        self.buffer += data

    def messages(self):
        while len(self.buffer) - self.offset >= 50_000:
            self.offset += 50_000
            yield self.buffer[self.offset - 50_000 : self.offset]


def receive(number):
    return number.to_bytes(4, "big") * 600_000


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    time.sleep(0.5)
    set_budget(resource.RLIMIT_DATA, 900)
    contprof.trigger_on(memory=90)
    parser = Parser()
    try:
        for number in range(360):
            parser.feed_bytes(receive(number))
            sum(zlib.crc32(message) for message in parser.messages())
            contprof.step()
            time.sleep(0.042)
    except MemoryError:
        parser.buffer.clear()


if __name__ == "__main__":
    main()
