"""benoitc/gunicorn#2564 (and #2667, #2816).

Mechanism: the master logs from its SIGCHLD handler. A worker ends while the master is inside a
slow write to the same buffered stream, which refuses to be entered twice. The master dies.
Wanted: a RuntimeError from the logging in on_child_exit, the signal handler.
Settings: the defaults.
"""

WANT = {"cause": ["crash"], "mentions": ["on_child_exit", "RuntimeError|reentran"]}
import os
import signal
import subprocess
import threading
import time

import contprof

READ_END, WRITE_END = os.pipe()
LOG = os.fdopen(WRITE_END, "wb")


def collect_logs():
    while os.read(READ_END, 4096):
        time.sleep(0.01)


def log(text):
    LOG.write(text.encode() + b"\n")
    LOG.flush()


def on_child_exit(signum, frame):
    pid, status = os.waitpid(-1, os.WNOHANG)
    log(f"worker {pid} has gone, with status {status}")


def reload_settings():
    old_worker = subprocess.Popen(["sleep", "0.4"])
    log("\n".join(f"option_{i} = default" for i in range(40_000)))
    return old_worker


def main():
    contprof.start()
    threading.Thread(target=collect_logs, daemon=True).start()
    signal.signal(signal.SIGCHLD, on_child_exit)
    for turn in range(30):
        with contprof.span("manage_workers"):
            log(f"turn {turn}: all is well")
            time.sleep(0.02)
    with contprof.span("reload"):
        reload_settings()


if __name__ == "__main__":
    main()
