"""A request makes many short reads, and after each waits for two threads that parse in Python."""

import threading
import time

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.service import TEXT


class Indexer(threading.Thread):
    def run(self):
        cue.wait()
        self.count_words(time.monotonic() + case.ms / 1e3)

    def count_words(self, end):
        counts = {}
        while time.monotonic() < end and not served.is_set():
            for word in TEXT.split():
                counts[word] = counts.get(word, 0) + 1


def read_chunks():
    for _ in range(70):
        time.sleep(0.0001)


case = Case(Fault("gil", "count_words"))
cue, served = threading.Event(), threading.Event()
contprof.trigger_on(latency_ms=LIMIT_MS)
for _ in range(2):
    Indexer(daemon=True).start()
for n in case.rounds:
    with case.timed(n), contprof.span("request", id=f"r{n}"):
        if n == case.bad:
            cue.set()
        read_chunks()
    if n == case.bad:
        served.set()
case.finish()
