"""Runs each case in processes of its own, then measures each mode's overhead."""

import contextlib
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch
from cases import CASES
from nccl_cases import CASES as NCCL_CASES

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


def run_ranks(name, environment, folder):
    """Ranks that have ended or been killed, each with its `output`."""
    size, ranks = NCCL_CASES[name].gpus, []
    store = f"tcp://127.0.0.1:{free_port()}"
    environment = os.environ | environment | {"WORLD_SIZE": str(size), "STORE": store}
    for rank in range(size):
        with (folder / f"{rank}.log").open("w") as log:
            own = {"RANK": str(rank), "CONTPROF_DUMP_DIR": str(folder)}
            command = [sys.executable, HERE / "nccl_cases.py", name]
            ranks.append(subprocess.Popen(command, env=environment | own, stdout=log, stderr=log))
    deadline = time.monotonic() + 2 * TIMEOUT_S
    for rank, process in enumerate(ranks):
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))
        process.kill()
        process.wait()
        process.output = (folder / f"{rank}.log").read_text()
    return ranks


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_nccl(name):
    case = NCCL_CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        runs = [run_ranks(name, variant, Path(folder)) for variant in case.variants]
        try:
            if case.check:
                return case.check(runs, Path(folder)), True
            assert all(rank.returncode == 0 for ranks in runs for rank in ranks)
        except Exception:
            outputs = "".join(rank.output for ranks in runs for rank in ranks)
            return outputs + traceback.format_exc(), False
    return "", True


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
    known = [*CASES, *NCCL_CASES, "overhead"]
    chosen = sys.argv[1:] or known
    if unknown := set(chosen) - set(known):
        sys.exit(f"there is no case {unknown.pop()}; there are: {', '.join(known)}")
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
        elif name in NCCL_CASES and (gpus := torch.cuda.device_count()) < NCCL_CASES[name].gpus:
            print(f"skipped  {name}: it needs {NCCL_CASES[name].gpus} GPUs, and there are {gpus}")
            outcomes.append("skipped")
        elif name in CASES and CASES[name].needs_gpu and not has_gpu:
            print(f"skipped  {name}: there is no GPU")
            outcomes.append("skipped")
        elif "injection" in name and shutil.which("nvcc") is None:
            print(f"skipped  {name}: there is no nvcc")
            outcomes.append("skipped")
        else:
            output, succeeded = run("cases.py", name) if name in CASES else run_nccl(name)
            outcomes.append("passed" if succeeded else "failed")
            label = "passed" if succeeded else "FAILED"
            print(f"{label}   {name} ({time.monotonic() - started:.0f} s) {output}".rstrip())
        sys.stdout.flush()
    print(", ".join(f"{outcomes.count(kind)} {kind}" for kind in ("passed", "failed", "skipped")))
    return "failed" in outcomes


if __name__ == "__main__":
    sys.exit(main())
