"""Other programs on the same CPU. They are not recorded, and end with this one."""

import os
import subprocess
import sys

CPU = max(os.sched_getaffinity(0))
_SPIN = """
import sys, time
print(flush=True)
for line in sys.stdin:
    end = time.monotonic() + float(line)
    while time.monotonic() < end:
        pass
"""


def pin(pid=0):
    """By default, the calling thread and those that it starts from now on."""
    os.sched_setaffinity(pid, {CPU})


class Neighbours:
    def __init__(self, count):
        command = [sys.executable, "-I", "-S", "-c", _SPIN]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._processes = [subprocess.Popen(command, **pipes) for _ in range(count)]
        for process in self._processes:
            process.stdout.readline()
            pin(process.pid)

    def spin(self, ms):
        for process in self._processes:
            process.stdin.write(f"{ms / 1e3}\n".encode())
