"""./dev soak [kills [COUNT] | memory [MINUTES]]"""

import random
import sys
import tempfile
from pathlib import Path

from support.sandbox import Sandbox


def run(module, *arguments):
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as box:
        process = box.launch(sys.executable, "-m", f"soak.{module}", *map(str, arguments))
        return process.wait(timeout_s=None).values


def kills(count=200):
    seed = random.randrange(1 << 32)
    values = run("kills", count, seed)
    print(f"seed {seed}: {values}")
    return not values["rings_left"]


def memory(minutes=30):
    values = run("memory", minutes)
    readings = values.pop("readings_mib")
    # Dumps grow until the window of 5 minutes is full, and so does the memory that writes them.
    settled = readings[24:] or readings
    print(values)
    print(f"RSS moved by {max(readings) - min(readings):.2f} MiB from the first minute on,")
    print(f"and by {max(settled) - min(settled):.2f} MiB from the fifth; the target is 2")
    return max(settled) - min(settled) < 2


PARTS = {"kills": kills, "memory": memory}
if len(sys.argv) > 3 or not set(sys.argv[1:2]) <= set(PARTS):
    sys.exit(f"usage: {__doc__}")
passed = [PARTS[name](*sys.argv[2:]) for name in sys.argv[1:2] or PARTS]
sys.exit(0 if all(passed) else 1)
