"""What streaming costs: its thread's CPU time beside the program's, bytes, and memory."""

import os
import tempfile
import time
from pathlib import Path

import torch

import contprof

ROUNDS = 6
OPS_PER_ROUND = 500_000


def stream_cpu_s():
    tasks = Path("/proc/self/task").iterdir()
    (task,) = (task for task in tasks if (task / "comm").read_text() == "contprof-stream\n")
    return int((task / "schedstat").read_text().split()[0]) / 1e9


def resident_mib():
    """Without the ring, which is shared memory."""
    pages = [int(field) for field in Path("/proc/self/statm").read_text().split()]
    return (pages[1] - pages[2]) * os.sysconf("SC_PAGESIZE") / 2**20


def main():
    torch.set_num_threads(1)
    x = torch.zeros(1)
    with tempfile.TemporaryDirectory() as folder:
        contprof.start(stream_dir=folder, stream_max="4MiB")
        resident, began = [], time.thread_time()
        for _ in range(ROUNDS):
            for _ in range(OPS_PER_ROUND):
                x.add_(x)
            resident.append(resident_mib())
        program_s, stream_s = time.thread_time() - began, stream_cpu_s()
        stream = contprof.stats()["stream"]
        contprof.stop()
    events = stream["events"]
    print(f"stream thread: {stream_s / events * 1e9:.0f} ns an event,", end=" ")
    print(f"{stream_s / program_s:.1%} of the program's CPU time")
    print(f"{stream['bytes'] / events:.1f} B an event, {stream['dropped']} dropped,", end=" ")
    print(f"{stream['files_deleted']} files deleted")
    print("private memory after each round, MiB:", *(f"{mib:.1f}" for mib in resident))


if __name__ == "__main__":
    main()
