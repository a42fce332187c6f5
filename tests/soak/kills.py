"""Kills a busy process at a random moment, and checks what its ring gives."""

import itertools
import json
import mmap
import os
import random
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import torch

import contprof
from support.child import report, wait_for
from support.dump_file import UNFINISHED, read_dump

THREADS = 4
FR_DUMP = Path(sys.executable).with_name("fr-dump")


def work(thread, done):
    """Ops run without the GIL, so several threads can be in mid-append at the kill."""
    tensor = torch.ones(8)
    with contprof.span("worker", thread=thread):
        for n in range(1, 1 << 60):
            with contprof.span("item", thread=thread, n=n):
                for _ in range(5):
                    tensor.add_(1)
            struct.pack_into("q", done, 8 * thread, n)


def victim(done):
    contprof.start(buffer="2MiB")
    for thread in range(THREADS):
        threading.Thread(target=work, args=(thread, done)).start()
    threading.Event().wait()


def check(dump, done):
    """Each item that a thread saw end is there, with no hole in the time that the dump claims."""
    assert dump.trigger["recovered"]
    held_ns = min(dump.footer["coverage"]["held_s"].values()) * 1e9
    complete_since = dump.header["end_ns"] - held_ns
    assert all(0 < e.start_ns <= e.end_ns <= dump.header["end_ns"] for e in dump.events)
    assert all(e.name.startswith("aten::") for e in dump.select("op"))
    for thread, last_done in enumerate(done):
        items = [e for e in dump.select("span", "item") if e.args["thread"] == thread]
        numbers = [e.args["n"] for e in items if e.end_ns > complete_since]
        assert all(b == a + 1 for a, b in itertools.pairwise(numbers))
        if last_done:
            assert last_done <= items[-1].args["n"] <= last_done + 1
            (worker,) = (e for e in dump.select("span", "worker") if e.args["thread"] == thread)
            assert worker.flags & UNFINISHED
    return len(dump.events)


def kill_once(rng, folder):
    done = mmap.mmap(-1, 8 * THREADS)
    if (pid := os.fork()) == 0:
        victim(done)
    # One kill in five comes while the ring is being made.
    is_early = rng.random() < 0.2
    if not is_early:
        wait_for(lambda: any(done[:]))
    time.sleep(rng.uniform(0, 0.02 if is_early else 0.4))
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)

    last_done = struct.unpack(f"{THREADS}q", done)
    command = [FR_DUMP, "--pid", str(pid), "--json"]
    environment = os.environ | {"CONTPROF_DUMP_DIR": folder}
    result = subprocess.run(command, capture_output=True, env=environment, check=False)
    if result.returncode != 0:
        assert not any(last_done), result.stderr
        return None  # it had no ring yet
    path = Path(json.loads(result.stdout)["file"])
    events = check(read_dump(path), last_done)
    path.unlink()
    return events


def main(kills, seed):
    rng = random.Random(seed)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        results = [kill_once(rng, folder) for _ in range(kills)]
    contprof.start(buffer="1MiB")
    contprof.stop()
    recovered = [events for events in results if events is not None]
    report(kills=kills, recovered=len(recovered), events=sum(recovered))
    report(rings_left=os.listdir(os.environ["CONTPROF_RING_DIR"]))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
