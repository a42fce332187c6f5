"""Runs in a child process: does the observer work with this torch, and see what it should?"""

from __future__ import annotations

import collections
import importlib
import resource
import sys
import tempfile
import threading

import contprof
from contprof import _native

_ROUNDS = 50


def main() -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    torch = importlib.import_module("torch")

    def work() -> None:
        for _ in range(_ROUNDS):
            with torch.autograd.profiler.record_function("trial"):
                torch.ones(2, requires_grad=True).sin().sum().backward()

    with tempfile.TemporaryDirectory() as folder:
        contprof.start(buffer="2MiB", ring_dir=folder, sample_hz=0, torch="trust")
    work()
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    seen = collections.Counter(_native.finished_events())
    contprof.stop()
    work()

    expected = [("annotation", "trial"), ("op", "aten::sin"), ("op", "SinBackward0")]
    if any(seen[event] != 2 * _ROUNDS for event in expected):
        return 1
    print("passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
