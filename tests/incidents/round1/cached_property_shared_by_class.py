"""python/cpython#87634.

Mechanism: before Python 3.12, a cached_property has one lock for all instances of its class.
A background thread fills the property of one slow tenant, and a request for an unrelated tenant
waits for it.
Wanted: the request waited for a lock, which the thread "warmer" held in download_vocabulary.
Settings: latency_ms=600, with a span for each request. Needs Python 3.11 or older.
"""

import functools
import threading
import time

import contprof

WANT = {
    "cause": ["blocked", "queue"],
    "mentions": ["warm_up|warmer|download_vocabulary", " lock|rlock|mutex|__get__|cached_property"],
}


def download_vocabulary(seconds):
    time.sleep(seconds)
    return {"hello": 1}


class Tenant:
    def __init__(self, archived):
        self.archived = archived

    @functools.cached_property
    def vocabulary(self):
        return download_vocabulary(1.5) if self.archived else {"hello": 1}


def warm_up():
    return Tenant(archived=True).vocabulary


def encode_prompt():
    time.sleep(0.02)
    return Tenant(archived=False).vocabulary["hello"]


if __name__ == "__main__":
    contprof.trigger_on(latency_ms=600)
    for number in range(55):
        if number == 40:
            threading.Thread(target=warm_up, name="warmer").start()
        with contprof.span("request", id=f"r{number}"):
            encode_prompt()
    time.sleep(1.5)
