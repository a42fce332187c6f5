"""A tokenizer caches the pieces of every word it sees. That is harmless until the corpus turns
from prose to hashes, and the cache then grows to an uncaught MemoryError.
"""

import random
import resource
import time
from pathlib import Path

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["split_word", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 450_000_000,
}


class Tokenizer:
    def __init__(self):
        self.cache = {}

    def split_word(self, word):
        return tuple([word[at : at + 2] for at in range(0, len(word), 2)])

    def count(self, words):
        total = 0
        for word in words:
            if word not in self.cache:
                self.cache[word] = self.split_word(word)
            total += len(self.cache[word])
        return total


def documents():
    for _ in range(80):
        yield [f"word{random.randrange(3000)}" for _ in range(800)]
    for _ in range(600):
        yield [random.randbytes(32).hex() for _ in range(800)]


def allow_more(megabytes):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    ceiling = int(fields["VmSize"].split()[0]) * 1024 + megabytes * 10**6
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (ceiling, hard))


def main():
    contprof.start()
    time.sleep(0.5)
    allow_more(450)
    tokenizer = Tokenizer()
    for words in documents():
        with contprof.span("tokenize"):
            tokenizer.count(words)
        time.sleep(0.04)
        contprof.step()


if __name__ == "__main__":
    main()
