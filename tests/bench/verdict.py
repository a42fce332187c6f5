"""Time and memory of `fr-dump DIR --explain` on up to 1,024 generated dumps of a hung job.

Each dump is a whole file: 256 collectives in each of three groups, a minute of hang after five of
overview, and 20 MB of detail. The bytes of the overview and the detail are made once for all,
and the detail repeats after 16 blocks.
"""

import argparse
import json
import math
import os
import random
import subprocess
import tempfile
from pathlib import Path

from support.dump_file import Event, Frame
from support.dump_writer import pack_blocks, write_dump
from support.made_up_job import MAIN, MS, Call, Job, S, Work, hang, with_fault
from support.sandbox import FR_DUMP

MB = 10**6
WIDTH = 8
STEPS = 260
CULPRIT = 77
PID = 1000
LIBRARY = "/usr/lib/python3.12/site-packages/torch/nn/modules/module.py"


def hung_job(size):
    groups = {f"tp{n}": list(range(n * WIDTH, (n + 1) * WIDTH)) for n in range(size // WIDTH)}
    groups |= {f"dp{n}": list(range(n, size, WIDTH)) for n in range(WIDTH)}

    def step_of(rank):
        return [
            Work(1100),
            Call(group=f"tp{rank // WIDTH}"),
            Call(group=f"dp{rank % WIDTH}"),
            Call(),
        ]

    return Job(size, with_fault(CULPRIT, hang, step_of, STEPS - 1), groups, STEPS)


def overview(end_ns):
    """100 samples a second of stacks 30 deep, and 500 long ops, for five minutes."""
    rng = random.Random(1)
    layers = [Frame(f"forward{n}", LIBRARY, n) for n in range(200)]
    stacks = [(MAIN, *layers[:24], *rng.sample(layers, 5)) for _ in range(300)]
    for at in range(end_ns - 300 * S, end_ns, 10 * MS):
        yield Event("overview", "sample", "", PID, 8, at, at + 10 * MS, 1, {}, rng.choice(stacks))
        for start in range(at, at + 10 * MS, 2 * MS):
            name, end = f"aten::op{rng.randrange(40)}", start + rng.randrange(MS, 2 * MS)
            yield Event("overview", "op", name, PID, 0, start, end, 0, {}, ())


def detail(end_ns, size):
    rng = random.Random(2)
    names = [f"aten::op{n}" for n in range(200)]
    blocks = []
    for _ in range(16):
        events = []
        for _ in range(8192):
            start = end_ns - rng.randrange(500, 9000)
            events.append(
                Event("detail", "op", rng.choice(names), PID, 0, start, end_ns, 0, {}, ())
            )
            end_ns = start - rng.randrange(3000)
        blocks += pack_blocks(events[::-1])
    return blocks[::-1] * math.ceil(size / sum(len(block.frame) for block in blocks))


def write_job(job, folder, filler):
    end_ns = job.last_ns + 61 * S
    for rank in range(job.size):
        # As in containers, each process has the same pid.
        events = [event._replace(tid=PID) for event in job.events(rank, end_ns)]
        calls = pack_blocks(event for event in events if event.lane != "overview")
        blocks = [*calls, *filler["overview"], *pack_blocks(events[-1:]), *filler["detail"]]
        header = job.header(rank, end_ns) | {"pid": PID, "threads": [[PID, "MainThread"]]}
        with write_dump(folder / f"node{rank // WIDTH}", header, blocks).open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(folder):
    """GNU time is small, unlike this process, whose size a child's peak would start from."""
    command = ["/usr/bin/time", "-f", "%e %U %S %M", FR_DUMP, folder, "--explain", "--json"]
    result = subprocess.run(command, capture_output=True, check=True, text=True)
    (finding,) = json.loads(result.stdout)["findings"]
    assert (finding["rank"], finding["where"]["function"]) == (CULPRIT, "load_batch"), finding
    wall, user, system, kib = map(float, result.stderr.split())
    return wall, user + system, kib / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[128, 256, 512, 1024])
    parser.add_argument("--detail-mb", type=float, default=20)
    parser.add_argument("--folder", help="needs room for the largest job; default: $TMPDIR")
    options = parser.parse_args()
    # The filler ends before any of the jobs hangs.
    jobs_end_ns = hung_job(min(options.ranks)).last_ns - 5 * S
    filler = {"overview": pack_blocks(overview(jobs_end_ns))}
    filler["detail"] = detail(jobs_end_ns, options.detail_mb * MB)
    for lane, blocks in filler.items():
        events, size = sum(b.entry["count"] for b in blocks), sum(len(b.frame) for b in blocks)
        print(f"{lane}: {events:,} events in {size / MB:.1f} MB a rank")
    print("The files are not in the page cache.\nranks  wall s  CPU s  CPU ms/rank  peak MiB  load")
    for size in options.ranks:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            write_job(hung_job(size), Path(folder), filler)
            wall, cpu, mib = measure(folder)
        row = f"{size:5} {wall:7.1f} {cpu:6.1f} {1e3 * cpu / size:12.1f} {mib:9.0f}"
        print(f"{row} {os.getloadavg()[0]:5.1f}", flush=True)
    print("Target for 1,024 ranks: under 30 s and 1,024 MiB, and the same CPU time a rank.")


if __name__ == "__main__":
    main()
