"""./dev soak [kills [COUNT] | memory [MINUTES]]"""

import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.sandbox import Sandbox


def run(module, *arguments, env=None):
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as box:
        process = box.launch(sys.executable, "-m", f"soak.{module}", *map(str, arguments), env=env)
        return process.wait(timeout_s=None).values


def kills(count=200):
    seed = random.randrange(1 << 32)
    values = run("kills", count, seed)
    print(f"seed {seed}: {values}")
    return not values["rings_left"]


def memory(minutes=30):
    """The program grows by itself with each thread, so the same runs unrecorded beside it."""
    with ThreadPoolExecutor() as pool:
        unrecorded = pool.submit(run, "memory", minutes, env={"CONTPROF_DISABLE": 1})
        values, bare = run("memory", minutes), unrecorded.result()
    readings, bare_readings = values.pop("readings_mib"), bare["readings_mib"]
    added = [one - other for one, other in zip(readings, bare_readings, strict=False)]
    print(values, f"and {bare['requests']} requests unrecorded")
    for label, series in [("RSS", readings), ("unrecorded", bare_readings), ("added", added)]:
        print(f"{label} by minute, in MiB:", *(f"{reading:.1f}" for reading in series[::6]))
    moved = max(added) - min(added)
    print(f"What is added moved by {moved:.2f} MiB from the first minute on; the target is 2")
    return moved < 2


PARTS = {"kills": kills, "memory": memory}
if len(sys.argv) > 3 or not set(sys.argv[1:2]) <= set(PARTS):
    sys.exit(f"usage: {__doc__}")
passed = [PARTS[name](*sys.argv[2:]) for name in sys.argv[1:2] or PARTS]
sys.exit(0 if all(passed) else 1)
