"""Runs each case of cases.py in a process of its own, then measures each mode's overhead."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from cases import CASES

HERE = Path(__file__).parent
TIMEOUT_S = 60
MODES = {
    "bare": None,
    "gpu=off": {"gpu": "off"},
    "gpu=kernels": {"gpu": "kernels"},
    "gpu=full": {"gpu": "full"},
    "gpu_fraction=10%": {"gpu_fraction": "10%"},
}


def run(script, *arguments):
    """The script's output, and whether it succeeded."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                [sys.executable, HERE / script, *arguments],
                env=os.environ | {"CONTPROF_DUMP_DIR": folder},
                capture_output=True,
                text=True,
                timeout=TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            return f"no end after {TIMEOUT_S} s", False
    return (done.stdout, True) if done.returncode == 0 else (done.stdout + done.stderr, False)


def print_overhead(device, rounds):
    # CUPTI can slow a process after it is switched off, so modes never share one.
    rates = {mode: [] for mode in MODES}
    for _ in range(rounds):
        for mode, options in MODES.items():
            output, succeeded = run("overhead.py", device, json.dumps(options))
            if not succeeded:
                print(f"FAILED   overhead of {mode}\n{output}")
                return False
            rates[mode].append(json.loads(output))
    print(f"\nAdded time on {device}, against a bare process; mean of {rounds} rounds")
    for mode in list(MODES)[1:]:
        print(f"  {mode:<18}", end="")
        for work in ("launch-bound", "compute-bound"):
            bare, observed = (statistics.mean(r[work] for r in rates[m]) for m in ("bare", mode))
            print(f"  {work} {bare / observed - 1:+7.1%}", end="")
        print(flush=True)
    return True


def main():
    chosen = sys.argv[1:] or [*CASES, "overhead"]
    if unknown := set(chosen) - {*CASES, "overhead"}:
        sys.exit(f"there is no case {unknown.pop()}; there are: {', '.join(CASES)}, overhead")
    has_gpu = torch.cuda.is_available()
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name() if has_gpu else 'no GPU'}")
    outcomes = []
    for name in chosen:
        started = time.monotonic()
        if name == "overhead":
            # Without a GPU this shows only that the measurement runs.
            succeeded = print_overhead("cuda", 2) if has_gpu else print_overhead("cpu", 1)
            outcomes.append("passed" if succeeded else "failed")
            if not has_gpu:
                print("skipped  overhead on a GPU: there is none")
                outcomes.append("skipped")
        elif CASES[name].needs_gpu and not has_gpu:
            print(f"skipped  {name}: there is no GPU")
            outcomes.append("skipped")
        elif "injection" in name and shutil.which("nvcc") is None:
            print(f"skipped  {name}: there is no nvcc")
            outcomes.append("skipped")
        else:
            output, succeeded = run("cases.py", name)
            outcomes.append("passed" if succeeded else "failed")
            label = "passed" if succeeded else "FAILED"
            print(f"{label}   {name} ({time.monotonic() - started:.0f} s) {output}".rstrip())
        sys.stdout.flush()
    print(", ".join(f"{outcomes.count(kind)} {kind}" for kind in ("passed", "failed", "skipped")))
    return "failed" in outcomes


if __name__ == "__main__":
    sys.exit(main())
