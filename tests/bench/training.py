"""Real training loops under `contprof run --auto`: silent when healthy, and right about a fault."""

import argparse
import contextlib
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from loops import runner

from support.sandbox import Sandbox

FAULT_AT = 260


@contextlib.contextmanager
def sandbox(name, keep):
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep / name if keep else Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        with Sandbox(folder) as box:
            yield box


def run_healthy(loop, options):
    with sandbox(loop, options.keep) as box:
        flags = ["--seconds", options.seconds, "--compile", "inductor", *options.flags.split()]
        process = runner.launch(box, loop, *flags)
        found = runner.finish(box, process, options.seconds + 600)
        result = process.so_far()
        steps = re.findall(r"steps=\d+", result.stdout) or [result.stderr[-2000:]]
        reasons = [one["reason"] for one in found if one["kind"] != "peer"]
        return f"{'FAIL' if found or result.status else 'ok  '} {loop}: {steps[0]} {reasons}"


def run_faulty(loop, fault, options):
    with sandbox(f"{loop}-{fault}", options.keep) as box:
        if runner.WANTED[fault][0] == "slowdown":
            flags = [
                "--fault-at",
                FAULT_AT,
                "--steps",
                FAULT_AT + {"shift": 100, "uneven": 500}.get(fault, 200),
            ]
        else:
            flags = ["--fault-at", 25, "--epoch", 40, "--steps", 60, "--evaluation", 30]
        process = runner.launch(box, loop, "--fault", fault, *flags, *options.flags.split())
        missed = runner.misses(box, runner.finish(box, process, 300), fault)
        return f"{'FAIL' if missed else 'ok  '} {loop}, {fault} {'; '.join(missed)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["healthy", "faults"])
    parser.add_argument("-k", "--pattern", default="", help="a regular expression, such as ddp-nan")
    parser.add_argument("-j", "--jobs", type=int, default=5, help="how many to run at a time")
    parser.add_argument("--seconds", type=float, default=600, help="of each healthy job")
    parser.add_argument("--neighbour", action="store_true", help="keep one CPU busy meanwhile")
    parser.add_argument("--flags", default="", help="for tests/loops/job.py")
    parser.add_argument("--keep", type=Path, help="a folder for the dumps")
    options = parser.parse_args()
    runs = {loop: (run_healthy, loop) for loop in runner.LOOPS}
    if options.part == "faults":
        runs = {
            f"{loop}-{fault}": (run_faulty, loop, fault)
            for fault in runner.WANTED
            for loop in runner.LOOPS
            if loop in ("ddp", "fsdp") or fault not in ("slow_rank", "uneven")
        }
    chosen = [run for name, run in runs.items() if re.search(options.pattern, name)]
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(options.jobs) as pool:
        if options.neighbour:
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        for line in pool.map(lambda run: run[0](*run[1:], options), chosen):
            print(line, flush=True)


if __name__ == "__main__":
    main()
