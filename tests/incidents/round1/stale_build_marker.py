"""pytorch/pytorch#189245.

Mechanism: whoever builds an extension creates a marker file, and others poll until it goes.
An earlier run was killed while building, so the marker stays, and the trainer polls for ever
when it first needs that extension.
Wanted: load_extension sleeps in a loop, waiting on the file fused_loss.lock.
Settings: stall_s=2, with contprof.step(). The earlier run is not recorded.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import contprof

WANT = {
    "cause": ["blocked", "dead"],
    "mentions": ["load_extension", "fused_loss.lock|poll|sleep|exists"],
}


def load_extension(name, build):
    marker = Path(f"{name}.lock")
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        while os.path.exists(marker):
            time.sleep(0.1)
    else:
        build()
        marker.unlink()


def train():
    load_extension("fused_norm", lambda: time.sleep(0.2))
    for step in range(60):
        if step == 40:
            threading.Timer(5, os._exit, [0]).start()
            load_extension("fused_loss", lambda: time.sleep(0.2))
        sum(i * i for i in range(200_000))
        contprof.step()


if __name__ == "__main__":
    if sys.argv[1:]:
        load_extension("fused_loss", lambda: signal.raise_signal(signal.SIGKILL))
    else:
        subprocess.run([sys.executable, __file__, "earlier"])
        contprof.trigger_on(stall_s=2)
        train()
