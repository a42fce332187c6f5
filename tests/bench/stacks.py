"""What a look at native stacks costs, with torch loaded and a thread that waits inside it.

The same dumps are made with and without looks.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from support.dump_file import read_dump

DUMPS = 20


def rss_kib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4


def child(mode, threads, folder):
    import torch

    import contprof

    def wait_in_backward():
        x = torch.ones(1, requires_grad=True)
        x.register_hook(lambda gradient: threading.Event().wait())
        x.sum().backward()

    contprof.start(native_stacks=mode, dump_dir=folder, buffer="128MiB")
    for target in [wait_in_backward] + [threading.Event().wait] * (threads - 1):
        threading.Thread(target=target, daemon=True).start()
    time.sleep(5)
    before, dumps = rss_kib(), []
    for _ in range(DUMPS):
        time.sleep(0.15)
        start = time.perf_counter()
        path = contprof.dump()
        dumps.append((time.perf_counter() - start, rss_kib() - before))
    looks = read_dump(path).select("native_stack")
    print(json.dumps({"dumps": dumps, "stacks": len(looks)}), flush=True)


def measure(mode, threads):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, mode, str(threads), folder]
        result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    seconds, grown = zip(*result["dumps"], strict=True)
    print(
        f"{threads:5} threads, native_stacks={mode:8} a dump takes"
        f" {statistics.median(seconds) * 1e3:6.1f} ms; RSS {grown[0]:+6} KiB after one,"
        f" {grown[-1]:+6} after {DUMPS}; {result['stacks']} stacks"
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        child(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    else:
        for count in (4, 1000):
            measure("off", count)
            measure("blocked", count)
