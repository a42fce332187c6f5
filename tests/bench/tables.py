"""CPU time, memory and size of the tables, at two sizes, beside the Chrome export."""

import argparse
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from support.dump_file import Event
from support.dump_writer import BLOCK_EVENTS, pack_blocks, write_dump
from support.made_up_job import BEGIN_NS, S
from support.sandbox import FR_DUMP

TOP_OPS = "select name, count(*), sum(duration_ns) from ops group by name"


def write_ops(folder, count):
    """The blocks repeat after 16."""
    rng = random.Random(1)
    names = [f"aten::operator_{n}" for n in range(200)]
    events, now = [], BEGIN_NS
    for _ in range(16 * BLOCK_EVENTS):
        start, now = now, now + rng.randrange(500, 9000)
        events.append(Event("detail", "op", rng.choice(names), 7, 0, start, now, 0, {}, ()))
    blocks = pack_blocks(events)
    blocks = [blocks[n % 16] for n in range(max(count // BLOCK_EVENTS, 1))]
    header = {"host": "node0", "pid": 7, "end_ns": now + S, "trigger": {"kind": "call"}}
    return write_dump(folder, header, blocks), len(blocks) * BLOCK_EVENTS


def measure(command):
    timed = ["/usr/bin/time", "-f", "%U %S %M", *command]
    result = subprocess.run(timed, capture_output=True, check=True, text=True)
    user, system, kib = map(float, result.stderr.splitlines()[-1].split())
    return user + system, kib / 1024


def commands(dump, out):
    python = [sys.executable, "-c"]
    load = f"import contprof; tables = contprof.load({str(dump)!r})"
    for name in ("chrome", "csv", "sqlite"):
        yield f"--to {name}", [FR_DUMP, dump, "--to", name, "-o", out]
    yield "--sql, time by op", [FR_DUMP, dump, "--sql", TOP_OPS]
    yield "load", [*python, load]
    yield "load, to_parquet", [*python, f"{load}.events.to_parquet({str(out)!r})"]
    yield "load, to_arrow", [*python, f"{load}.events.to_arrow()"]
    yield "load, to_pandas", [*python, f"{load}.events.to_pandas()"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, nargs="+", default=[2_000_000, 10_000_000])
    options = parser.parse_args()
    print(f"{'':20}{'ops':>12}{'CPU s':>8}{'ns/op':>8}{'peak MiB':>10}{'B/op':>7}")
    for wanted in options.ops:
        with tempfile.TemporaryDirectory() as folder:
            dump, count = write_ops(Path(folder), wanted)
            out = Path(folder, "out")
            for name, command in commands(dump, out):
                cpu, mib = measure(command)
                size = f"{out.stat().st_size / count:7.1f}" if out.exists() else ""
                row = f"{name:20}{count:12,}{cpu:8.1f}{1e9 * cpu / count:8.0f}{mib:10.0f}{size}"
                print(row, flush=True)
                out.unlink(missing_ok=True)
    print("Target: the same ns/op at each size, and but for the last two, the same peak.")


if __name__ == "__main__":
    main()
