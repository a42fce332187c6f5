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
    moved = max(readings) - min(readings)
    print(values)
    print("RSS by minute, in MiB:", *(f"{reading:.1f}" for reading in readings[::6]))
    print(f"RSS moved by {moved:.2f} MiB from the first minute on; the target is 2")
    return moved < 2


PARTS = {"kills": kills, "memory": memory}
if len(sys.argv) > 3 or not set(sys.argv[1:2]) <= set(PARTS):
    sys.exit(f"usage: {__doc__}")
passed = [PARTS[name](*sys.argv[2:]) for name in sys.argv[1:2] or PARTS]
sys.exit(0 if all(passed) else 1)
