"""The time that fr-dump takes to cut one second out of an hour's stream.

The stream is made up, as docs/format.md describes it and with the files that the default
stream_max gives. Its ops come at the rate of a model of distilgpt2's size, unless --rate says
otherwise, and its last files have no footer, as while the program runs or after a kill.
"""

import argparse
import gzip
import json
import os
import random
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import lz4.frame
import msgpack

from support.dump_file import TIME_UNIT_NS, TRAILER_START, Event, Frame
from support.dump_writer import pack_blocks
from support.sandbox import FR_DUMP

S = 10**9
MS = 10**6
BEGIN_NS = 1_780_000_000 * S
PID = 1000
STREAM = "0123456789ab0000"
FILE_BYTES = 2**31 // 128
FILE_S = 1800
TARGET_S = 1


def frame(value):
    return lz4.frame.compress(msgpack.packb(value), content_checksum=True)


def ops(rate, chance):
    """One second of a loop over 300 ops, whose times jitter."""
    loop = [(f"aten::op{chance.randrange(60)}", chance.random() ** 2) for _ in range(300)]
    slot = S // rate
    for number in range(rate):
        name, share = loop[number % len(loop)]
        start = number * slot + TIME_UNIT_NS + int(slot * 0.05 * chance.random())
        end = start + int(slot * 0.8 * share * chance.uniform(0.9, 1.1))
        yield Event("detail", "op", name, PID, 0, start, end, 0, {}, ())


def overview(chance):
    """One second of samples 30 frames deep, and of requests."""
    layers = [Frame(f"forward{n}", "/site-packages/torch/nn/module.py", n) for n in range(200)]
    for at in range(0, S, 10 * MS):
        stack = (*layers[:25], *chance.sample(layers, 5))
        yield Event("overview", "sample", "", PID, 8, at, at + 10 * MS, 1, {}, stack)
        if at % (50 * MS) == 0:
            yield Event("overview", "span", "request", PID, 2, at, at + 10 * MS, 0, {}, ())


class StreamFile:
    def __init__(self, folder, lane, number, begin_ns):
        stamp = time.strftime("%Y%m%dT%H%M%S.000Z", time.gmtime(begin_ns // S))
        self.file = (folder / f"stream-h-{PID}-{STREAM}-{stamp}-{number:06}-{lane}.frd").open("wb")
        self.lane, self.begin_ns, self.index = lane, begin_ns, []
        header = {"type": "header", "format": "contprof", "version": 1, "host": "h", "pid": PID}
        header |= {"end_ns": begin_ns, "trigger": {"kind": "stream", "time_ns": begin_ns}}
        self.first = {"stream": STREAM, "number": number, "lane": lane}
        self.file.write(frame(header))
        self.file.write(frame(self.checkpoint(begin_ns, begin_ns) | self.first))

    def checkpoint(self, since_ns, end_ns):
        whole = [{"lane": self.lane, "begin_ns": since_ns, "end_ns": end_ns, "files": 1}]
        return {"type": "checkpoint", "begin_ns": self.begin_ns, "end_ns": end_ns, "whole": whole}

    def add_round(self, blocks, at_ns):
        for value, entry in blocks:
            times = {key: entry[key] + at_ns for key in ("begin_ns", "end_ns")}
            self.index.append(entry | times | {"offset": self.file.tell()})
            self.file.write(frame(value | {"base": value["base"] + at_ns // TIME_UNIT_NS}))
        self.file.write(frame(self.checkpoint(at_ns, at_ns + S)))

    def finish(self, end_ns):
        trailer = TRAILER_START + self.file.tell().to_bytes(8, "little")
        checkpoint = self.checkpoint(self.begin_ns, end_ns) | self.first
        self.file.write(frame({"type": "footer", "index": self.index, "checkpoint": checkpoint}))
        self.file.write(trailer)
        self.file.close()


def write_lane(folder, lane, events, seconds):
    """The first file is the short one, so that the last, which has no index, is nearly full."""
    packed = pack_blocks(events)
    blocks = [(msgpack.unpackb(lz4.frame.decompress(one.frame)), one.entry) for one in packed]
    file_s = min(FILE_S, max(FILE_BYTES // sum(len(one.frame) for one in packed), 1))
    file = StreamFile(folder, lane, 1, BEGIN_NS)
    for second in range(seconds):
        at_ns = BEGIN_NS + second * S
        if second != 0 and (seconds - second) % file_s == 0:
            file.finish(at_ns)
            file = StreamFile(folder, lane, file.first["number"] + 1, at_ns)
        file.add_round(blocks, at_ns)
    file.file.close()


def drop_from_page_cache(folder):
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(folder, flags, output, rounds):
    """The median wall and CPU time."""
    runs = []
    for _ in range(rounds):
        drop_from_page_cache(folder)
        used, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
        subprocess.run([FR_DUMP, folder, *flags, "-o", output], check=True)
        wall_s = time.monotonic() - began
        runs.append((wall_s, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used))
    return map(statistics.median, zip(*runs, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3600)
    parser.add_argument("--rate", type=int, default=34_000, help="ops a second")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    chance = random.Random(0)
    middle_ns = BEGIN_NS + options.seconds * 2 // 3 * S
    cuts = {"middle": ["--since", str(middle_ns), "--until", str(middle_ns + S)]}
    cuts["last"] = ["--last", "1s"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "stream"
        folder.mkdir()
        write_lane(folder, "overview", overview(chance), options.seconds)
        write_lane(folder, "detail", ops(options.rate, chance), options.seconds)
        sizes = [path.stat().st_size for path in folder.iterdir()]
        print(f"{options.seconds * options.rate:,} ops in {options.seconds} s:", end=" ")
        print(f"{sum(sizes) / 2**20:.0f} MiB in {len(sizes)} files, not in the page cache")
        print("second  output     wall s  CPU s")
        slowest_s = 0
        for where, flags in cuts.items():
            for name in ("t.frd", "t.pftrace", "t.json.gz", "t.txt"):
                wall_s, cpu_s = measure(folder, flags, Path(scratch) / name, options.rounds)
                print(f"{where:7} {name:10} {wall_s:6.2f} {cpu_s:6.2f}", flush=True)
                slowest_s = max(slowest_s, wall_s)
            trace = json.loads(gzip.decompress((Path(scratch) / "t.json.gz").read_bytes()))
            found = sum(event.get("cat") == "cpu_op" for event in trace["traceEvents"])
            assert found == options.rate, f"the cut has {found} ops"
    verdict = "met" if slowest_s < TARGET_S else "MISSED"
    print(f"Target: under {TARGET_S} s: {verdict}, at a load of {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
