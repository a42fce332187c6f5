"""A logging MemoryHandler has no target, so flushing never empties it and every long debug
string stays. A supervising parent kills the service with SIGKILL.
"""

import logging
import logging.handlers
import subprocess
import sys
import time

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["render_payload", "leak|grown|grew|growing"],
    "never": ["OOM killer", "fragmentation"],
    "bytes": 576_000_000,
}

LOG = logging.getLogger("service")


def render_payload(values):
    return ("|".join(map(str, values)) + "\n") * 100


def answer(number):
    values = [100000 + (number * i) % 899999 for i in range(86)]
    LOG.debug("request %d: %s", number, render_payload(values))
    return sum(values)


def service():
    contprof.start()
    LOG.setLevel(logging.DEBUG)
    LOG.addHandler(logging.handlers.MemoryHandler(100))
    for batch in range(300):
        for i in range(32):
            answer(batch * 32 + i)
        contprof.step()
        time.sleep(0.043)
    print("stalled", flush=True)
    time.sleep(5)


def main():
    if sys.argv[1:] == ["service"]:
        service()
        return
    with subprocess.Popen([sys.executable, __file__, "service"], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.kill()


if __name__ == "__main__":
    main()
