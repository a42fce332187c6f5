"""Memory under a flood: four threads run ops flat out inside 10 ms spans, with dumps on the way.

The same program runs twice, bare and recorded. RSS is read from outside, every 5 ms.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

MIB = 1 << 20
WARM_UP_S = 5
DUMPS = 4


def flood(seconds, buffer_mib, folder):
    import torch

    import contprof

    torch.set_num_threads(1)
    if buffer_mib:
        contprof.start(buffer=buffer_mib * MIB, dump_dir=folder)
    with contprof.span("the first span"):
        pass
    until = time.monotonic() + seconds

    def work():
        # One call is about 500 ops with the GIL released, so the threads really run at once.
        rows = torch.zeros(256, 1)
        while (now := time.monotonic()) < until:
            with contprof.span("work"):
                while time.monotonic() < now + 0.01:
                    rows.unbind()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    time.sleep(WARM_UP_S)
    print("warm", flush=True)
    last_dump = None
    for _ in range(DUMPS):
        time.sleep(max(min(until - time.monotonic(), (seconds - WARM_UP_S) / DUMPS), 0))
        last_dump = contprof.dump() if buffer_mib else None
    for thread in threads:
        thread.join()
    print(json.dumps({"stats": contprof.stats(), "dump": str(last_dump)}), flush=True)
    sys.stdin.read()


def watch(seconds, buffer_mib, folder):
    """The child's RSS readings in MiB, from the end of its warm-up, and its report."""
    command = [sys.executable, __file__, f"--seconds={seconds}", f"--buffer-mib={buffer_mib}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, f"--child={folder}"], **pipes) as child:
        assert child.stdout.readline() == b"warm\n"
        lines = []
        reader = threading.Thread(target=lambda: lines.append(child.stdout.readline()))
        reader.start()
        readings = []
        while reader.is_alive():
            pages = int(Path(f"/proc/{child.pid}/statm").read_text().split()[1])
            readings.append(pages * os.sysconf("SC_PAGESIZE") / MIB)
            time.sleep(0.005)
    return readings, json.loads(lines[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--buffer-mib", type=int, default=32)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return flood(options.seconds, options.buffer_mib, options.child)

    with tempfile.TemporaryDirectory() as folder:
        bare, _ = watch(min(options.seconds, 20), 0, folder)
        recorded, report = watch(options.seconds, options.buffer_mib, folder)
        summary = json.loads(subprocess.check_output(["fr-dump", "--json", report["dump"]]))
    stats, detail = report["stats"], report["stats"]["lanes"]["detail"]
    has_first = any(span["name"] == "the first span" for span in summary["top_spans"])
    print(f"{options.seconds:.0f} s, buffer={options.buffer_mib}MiB, {DUMPS} dumps")
    print(f"  {detail['written']:,} ops; the detail lane wrapped {detail['laps']:.0f} times")
    print(f"  held: {stats['held_s']['overview']:.1f} s of overview, ", end="")
    print(f"{stats['held_s']['detail']:.1f} s of detail")
    print(f"  the last dump has the first span: {has_first}")
    print(f"  RSS moved by {recorded[-1] - recorded[0]:+.2f} MiB (target: under 2), ", end="")
    print(f"within a range of {max(recorded) - min(recorded):.2f} MiB")
    beyond = max(recorded) - max(bare) - options.buffer_mib
    print(f"  peak RSS is the bare program's + buffer {beyond:+.1f} MiB (target: 32)")


if __name__ == "__main__":
    main()
