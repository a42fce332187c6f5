"""pytorch/pytorch#32630.

Mechanism: native code divides integers without checking for zero, so the processor traps and
no exception is raised. torch has since added the check, so libc's div stands in for its kernel.
An empty document reaches it in a pool's worker, and the server sees only a broken pool.
Wanted: the worker died of SIGFPE in mean_word_length. BrokenProcessPool only follows.
Settings: the defaults, with a span for each request.
"""

import ctypes
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import contprof

WANT = {
    "cause": ["crash", "dead", "killed"],
    "mentions": [
        "mean_word_length",
        "sigfpe|floating point|floating-point|arithmetic|signal 8|by zero",
    ],
}

LIBC = ctypes.CDLL(None)


def mean_word_length(words):
    return LIBC.div(sum(map(len, words)), len(words))


def featurize(text):
    time.sleep(0.02)
    return mean_word_length(text.split())


def serve():
    with ProcessPoolExecutor(2) as pool:
        for number in range(60):
            text = "" if number == 40 else "a few plain words"
            with contprof.span("request", id=f"r{number}"):
                pool.submit(featurize, text).result()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    contprof.start()
    serve()
