"""Runs job.py under `contprof run --auto`, and judges what that leaves."""

import contextlib
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

from support.dump_file import read_values

JOB = Path(__file__).with_name("job.py")
LOOPS = ("trainer", "lightning", "accelerate", "ddp", "fsdp")
# The kind of dump, and what its first finding has to say.
WANTED = {
    "hang_step": ("stall", "wait_for_lease"),
    "hang_evaluation": ("stall", "wait_for_lease"),
    "hang_checkpoint": ("stall", "wait_for_lease"),
    "hang_epoch": ("stall", "wait_for_lease"),
    "shift": ("slowdown", "upload_metrics"),
    "drift": ("slowdown", "upload_metrics"),
    "nan": ("nonfinite", "became NaN"),
    "slow_rank": ("slowdown", "rank 1 .*upload_metrics"),
    "uneven": ("slowdown", "uneven batches"),
}


def launch(box, loop, *flags, rule="--auto"):
    program = [JOB, loop, *flags]
    if loop in ("ddp", "fsdp"):
        program = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", *program]
    env = {"CONTPROF_BUFFER": "32MiB", "OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo"}
    command = ["-m", "contprof", "run", *rule.split(), "--", sys.executable, *program]
    return box.launch(sys.executable, *map(str, command), env=env)


def triggers(box):
    return [next(iter(read_values(dump).values()))["trigger"] for dump in box.dumps()]


def finish(box, process, timeout_s):
    """Waits for the end, or for 3 s after a stall. It gives the triggers up to then."""
    deadline = time.monotonic() + timeout_s
    while process.popen.poll() is None and time.monotonic() < deadline:
        time.sleep(0.2)
        if any("stall" in dump.name for dump in box.dumps()):
            deadline = min(deadline, time.monotonic() + 3)
    found = triggers(box)
    # torchrun gives each rank a group of its own. Stopped first, none dumps another's death.
    pids = [int(ring.name.split("-")[1]) for ring in box.ring_dir.glob("contprof-*")]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    return found


def misses(box, found, fault):
    """What is wrong with the dumps of a job that had this fault."""
    kind, words = WANTED[fault]
    own = [(one["kind"], one["reason"]) for one in found if one["kind"] != "peer"]
    if len({one["incident"] for one in found}) != 1 or own[0][0] != kind:
        return [f"it left {own}"]
    answer = json.loads(box.fr_dump(box.dump_dir, "--explain", "--json").stdout)
    first = (answer["findings"] or [answer])[0]["summary"]
    return [] if re.search(words, first) else [f"it says: {first}"]
