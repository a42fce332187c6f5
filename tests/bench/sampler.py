"""The sampler's CPU time at 100 Hz, with 32 threads of 50 frames, beside py-spy's.

Both watch the same process at the same time. The argument is the seconds for each case.
"""

import asyncio
import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

THREADS = 32
FRAMES = 50
PR_SET_PTRACER = 0x59616D61


def idle():
    threading.Event().wait()


def busy():
    while True:
        sum(i * i for i in range(1000))


def polling():
    while True:
        time.sleep(0.02)


def serving():
    import contprof

    async def request(seconds):
        with contprof.span("request"):
            await asyncio.sleep(seconds)

    async def client(seconds):
        while True:
            await asyncio.create_task(request(seconds))

    async def serve():
        await asyncio.gather(*map(client, [1000] * 2000 + [0.03 + i / 1000 for i in range(50)]))

    asyncio.run(serve())


CASES = {
    "all idle": [],
    "1 busy": [busy],
    "2 busy, 2 polling": [busy, busy, polling, polling],
    "2,050 tasks": [serving],
}


def beneath_frames(work):
    """Each frame has code of its own, as in a real stack."""
    for level in range(FRAMES):
        scope = {"inner": work}
        exec(f"def level_{level}(): inner()", scope)
        work = scope[f"level_{level}"]
    return work


def child(case, folder):
    import contprof

    ctypes.CDLL(None).prctl(PR_SET_PTRACER, os.getppid(), 0, 0, 0)  # for py-spy, under Yama
    contprof.start(dump_dir=folder, sample_hz=100)
    for work in (CASES[case] + [idle] * THREADS)[:THREADS]:
        threading.Thread(target=beneath_frames(work), daemon=True).start()
    print(flush=True)
    sys.stdin.read()


def cpu_s(pid, prefix=""):
    """Of the process's threads whose names begin so."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    named = (task for task in tasks if (task / "comm").read_text().startswith(prefix))
    return sum(int((task / "schedstat").read_text().split()[0]) for task in named) / 1e9


def start_py_spy(pid, folder):
    program = shutil.which("py-spy", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if program is None:
        return None
    options = ["--rate=100", "--idle", "--nonblocking", "--format=raw", f"--output={folder}/spy"]
    return subprocess.Popen(
        [program, "record", f"--pid={pid}", *options], stdout=subprocess.DEVNULL
    )


def measure(case, seconds):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--child", case, folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
            program.stdout.readline()
            spy = start_py_spy(program.pid, folder)
            time.sleep(2)
            meters = {"sampler": (program.pid, "contprof-sample")}
            meters["all of contprof's threads"] = (program.pid, "contprof-")
            if spy and spy.poll() is None:
                meters["py-spy"] = (spy.pid,)
            began, before = time.monotonic(), {name: cpu_s(*m) for name, m in meters.items()}
            time.sleep(seconds)
            used = {name: cpu_s(*meter) - before[name] for name, meter in meters.items()}
            elapsed = time.monotonic() - began
            if spy:
                spy.kill()
                spy.wait()
    shares = ", ".join(f"{name} {cpu / elapsed:.2%}" for name, cpu in used.items())
    print(f"{case:18} {shares} of a core" + ("" if "py-spy" in used else "; py-spy did not run"))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        child(*sys.argv[2:])
    else:
        for name in CASES:
            measure(name, float(sys.argv[1]) if len(sys.argv) > 1 else 20)
