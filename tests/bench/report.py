"""What the report and the summary's views cost beside the plain summary, at two sizes."""

import argparse
import itertools
import subprocess
import tempfile
from pathlib import Path

from support.dump_writer import write_dump
from support.made_up_report import MS, ORIGIN_NS, event, header_for, repeated
from support.sandbox import FR_DUMP

OPS_PER_REQUEST = 9000
REQUEST_MS = 30


def dump_with(folder: Path, ops: int) -> Path:
    """Requests of short ops, three deep."""
    inner = [
        event(
            "op", f"aten::op{n % 40}_{depth}", n / 125 + depth / 1000, (n + 1) / 125 - depth / 500
        )
        for n in range(OPS_PER_REQUEST // 3)
        for depth in (2, 1, 0)
    ]
    requests = ops // OPS_PER_REQUEST
    parts = ([event("span", "request", 0, 24)], inner)
    blocks = itertools.chain(*(repeated(part, requests, REQUEST_MS) for part in parts))
    return write_dump(folder, header_for(ORIGIN_NS + requests * REQUEST_MS * MS), blocks)


def measure(dump: Path, *flags) -> tuple[float, float, int]:
    """CPU seconds, peak MiB, and bytes written."""
    command = ["/usr/bin/time", "-f", "%U %S %M", FR_DUMP, dump, *flags]
    done = subprocess.run(command, capture_output=True, check=True)
    user, system, peak_kib = map(float, done.stderr.split()[-3:])
    return user + system, peak_kib / 1024, len(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="?", type=int, default=15_000_000, help="of the larger dump")
    most = parser.parse_args().ops
    for ops in (most // 4, most):
        with tempfile.TemporaryDirectory() as folder:
            dump = dump_with(Path(folder), ops)
            for flags in ([], ["--json"], ["--to", "html"]):
                seconds, peak_mib, size = measure(dump, *flags)
                print(f"{ops:>11,} ops  {' '.join(flags) or 'summary':<10}", end="")
                print(f"{seconds:6.2f} s of CPU {peak_mib:5.0f} MiB at most {size:>10,} B out")


if __name__ == "__main__":
    main()
