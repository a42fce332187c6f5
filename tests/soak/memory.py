"""Serves for a long time with streaming and repeated dumps, and watches its own memory."""

import itertools
import re
import signal
import sys
import threading
import time
from pathlib import Path

import torch

import contprof
from support.child import report

# Readings begin then, and come every 10 s.
WARM_UP_S = 60


def rss_mib():
    """Without the pages of files, which the kernel drops and reads again as it likes."""
    status = Path("/proc/self/status").read_text()
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))) / 1024


def request(n, model):
    with contprof.span("request", id=n), contprof.span(f"tenant {n}"):
        for _ in range(20):
            model(torch.ones(4, 32))
        time.sleep(0.3 if n % 500 == 0 else 0.01)
    contprof.counter("served", n)


def main(minutes):
    torch.set_num_threads(1)
    contprof.start(buffer="32MiB", stream_dir="stream", stream_max="64MiB", dump_max="64MiB")
    contprof.trigger_on(latency_ms=200, stall_s=30, span="request", after_s=0, cooldown_s=0)
    is_recorded = contprof.stats()["running"]
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU()).requires_grad_(False)
    began, readings = time.monotonic(), []
    for n in itertools.count(1):
        thread = threading.Thread(target=request, args=(n, model))
        thread.start()
        thread.join()
        if is_recorded and n % 700 == 0:
            contprof.dump() if n % 1400 else signal.raise_signal(signal.SIGUSR2)
        elapsed_s = time.monotonic() - began - WARM_UP_S
        if elapsed_s >= 10 * len(readings):
            readings.append(rss_mib())
        if elapsed_s >= 60 * minutes:
            break
    report(requests=n, readings_mib=readings)
    if is_recorded:
        stats = contprof.stats()
        report(dumps=stats["dumps"]["written"], stream_dropped=stats["lost"]["stream_dropped"])


if __name__ == "__main__":
    main(float(sys.argv[1]))
