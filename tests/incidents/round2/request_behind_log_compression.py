"""Delgan/loguru#243.

Mechanism: the log is compressed at rotation, by whichever thread wrote the last record and under
the sink's lock. A background thread crosses the size limit, and a request waits to log one line.
Wanted: the request waited for the sink, which another thread held while in compress_old_log.
Settings: latency_ms=300 on the span "request".
"""

WANT = {"cause": ["blocked", "queue"], "mentions": ["emit_line", "compress_old_log|bz2"]}
import bz2
import os
import random
import threading
import time
from pathlib import Path

import contprof

LOG, ROTATE_AT = Path("engine.log"), 10_000_000
sink_guard = threading.Lock()


def compress_old_log():
    with bz2.open("engine.log.1.bz2", "wb") as archive:
        archive.write(LOG.read_bytes())
    os.remove(LOG)


def emit_line(text):
    with sink_guard:
        with LOG.open("a") as sink:
            print(text, file=sink)
        if LOG.stat().st_size > ROTATE_AT:
            compress_old_log()


def report_statistics():
    while True:
        time.sleep(0.25)
        emit_line("queue=0 " * 2500)


def handle(number):
    time.sleep(0.015)
    emit_line(f"served {number}")


LOG.write_text(random.randbytes((ROTATE_AT - 70_000) // 2).hex())
contprof.trigger_on(latency_ms=300, span="request")
threading.Thread(target=report_statistics, name="statistics", daemon=True).start()
for request in range(120):
    with contprof.span("request", id=f"r{request}"):
        handle(request)
time.sleep(1.5)
