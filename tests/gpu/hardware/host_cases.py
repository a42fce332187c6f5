"""Whether the program is unharmed at its start, forks and exit, and the GPU's health is seen."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from harness import (
    DEVICE,
    captured,
    case,
    events_of,
    loaded_cupti_folder,
    lost,
    names,
    of,
    recorded,
    repeat_for,
    status,
)

import contprof

PLAIN_CUDA = [sys.executable, "-S", Path(__file__).with_name("plain_cuda.py")]


def in_child(work):
    if (child := os.fork()) == 0:
        os._exit(0 if work() else 1)
    assert os.waitpid(child, 0)[1] == 0, "the child failed"


@case()
def forks_before_and_after_cuda():
    contprof.start()
    time.sleep(1.5)
    in_child(lambda: torch.ones(1, device=DEVICE).item() == 1)
    started = time.monotonic()
    values = torch.ones(1, device=DEVICE)
    took = time.monotonic() - started
    for _ in range(20):
        values.sin()
        in_child(lambda: contprof.start() or "forked after" in status())
    torch.cuda.synchronize()
    events = recorded()
    (context,) = (e["args"] for e in events if e["name"] == "CUDA context created")
    assert context["device"] == 0 and "forks_before_and_after_cuda" in str(context["stack"])
    assert len(of(events, "kernel")) == 21 and lost("gpu_dropped") == 0, (
        "the first kernel is missing"
    )
    return f"the first kernel took {took * 1e3:.0f} ms"


@case(can_be_rehearsed=False)
def out_of_memory():
    def fill():
        size = int(0.9 * torch.cuda.mem_get_info()[0])
        return torch.empty(size, dtype=torch.uint8, device=DEVICE)

    contprof.start()
    torch.cuda.memory._record_memory_history(stacks="python")
    held = fill()
    held[:8].zero_()
    started = time.monotonic()
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        torch.empty(held.numel() // 2, dtype=torch.uint8, device=DEVICE)
        raise AssertionError("there was room")
    took = time.monotonic() - started
    while not (dump := contprof.stats()["dumps"]["last"]):
        time.sleep(0.05)
    said = subprocess.check_output(["fr-dump", dump, "--explain"], text=True)
    assert "is full" in said and "allocated in fill" in said, said
    assert "GPU out of memory" in names(recorded())
    return f"the error took {took * 1e3:.0f} ms"


def check_exit(ranks, folder):
    (process,) = ranks
    assert process.returncode == 0 and process.output.endswith("figures: \n"), process.returncode
    assert any("cos_kernel" in name for name in names(of(events_of(folder / "stream"), "kernel")))


@case(check=check_exit, modes=["full", "graphs"])
def exit_with_work_in_flight():
    contprof.start(stream_dir="stream")
    values = torch.zeros(1 << 22, device=DEVICE)
    graph = captured(lambda: values.add_(1), times=100)
    recorded()
    values.cos()
    torch.cuda.synchronize()
    for _ in range(20):
        graph.replay()


@contextlib.contextmanager
def recording_without_root():
    nobody, is_root = 65534, os.geteuid() == 0
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        os.seteuid(nobody if is_root else os.geteuid())
        try:
            contprof.start(dump_dir=folder)
            yield Path(folder)
        finally:
            os.seteuid(os.getuid())
            shutil.copytree(folder, "dumps")


@case(can_be_rehearsed=False)
def hardware_counters_need_no_root():
    with recording_without_root():
        big = torch.randn(8192, 8192, device=DEVICE, dtype=torch.bfloat16)
        repeat_for(5, lambda: (big @ big)[0, 0].item())
        events = recorded()
    assert status("nvml") == "on" and lost("bad_value") == 0, status("nvml")
    peaks = {}
    for event in (event for event in events if event["ph"] == "C"):
        peaks[event["name"]] = max(peaks.get(event["name"], 0), *event["args"].values())
    assert peaks["GPU 0 power (W)"] > 0 and not any(name.startswith("GPU 1") for name in peaks)
    if torch.cuda.get_device_capability() >= (9, 0):
        tensor, sm = (peaks[f"GPU 0 {name} activity (%)"] for name in ("Tensor Core", "SM"))
        assert tensor > 30 and sm > 60, (tensor, sm)
        return f"SM activity {sm:.0f}%, Tensor Cores {tensor:.0f}%"


@case(can_be_rehearsed=False)
def a_failed_kernel_gives_an_xid():
    """An index out of range fails an assertion in the kernel, which ends only this context."""
    with recording_without_root() as folder:
        values = torch.ones(8, device=DEVICE)
        time.sleep(2.5)  # by when NVML is listened to
        recorded()
        with contextlib.suppress(RuntimeError):
            values[torch.tensor([100], device=DEVICE)].sum().item()
        time.sleep(3)
        (dump,) = folder.glob("*-gpu_error.frd")
        verdict = subprocess.check_output(["fr-dump", dump, "--explain"], text=True)
    assert "fault in the program" in " ".join(verdict.split()), verdict
    return verdict.splitlines()[0]


@case(can_be_rehearsed=False)
def allocator_counters_equal_torchs():
    contprof.start(memory_by_op=True)
    cached = torch.empty(torch.cuda.mem_get_info()[0] // 10 * 6, dtype=torch.int8, device=DEVICE)
    size = cached.numel() // 6 * 7
    del cached
    kept = torch.zeros(size, dtype=torch.int8, device=DEVICE)  # it fits only after a retry
    for _ in range(50):
        time.sleep(0.01)
    events = recorded()
    last = {e["name"]: next(iter(e["args"].values())) for e in events if e["ph"] == "C"}
    theirs = torch.cuda.memory_stats()
    assert last["GPU 0 allocated_bytes"] == theirs["allocated_bytes.all.current"]
    assert last["GPU 0 reserved_bytes"] == theirs["reserved_bytes.all.current"]
    assert last["GPU 0 alloc_retries"] == theirs["num_alloc_retries"] == 1
    assert max(e["args"].get("allocated_bytes", 0) for e in of(events, "cpu_op")) >= kept.numel()


def run_without_torch(way, **variables):
    """Returns the kernels in the dump of plain_cuda.py."""
    variables |= {"CONTPROF_CUPTI_DIR": loaded_cupti_folder(), "CONTPROF_DUMP_DIR": way}
    inherited = {name: value for name, value in os.environ.items() if name != "CONTPROF_JOB"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*PLAIN_CUDA, way], env=inherited | variables, **pipes) as child:
        os.kill(int(child.stdout.readline()), signal.SIGUSR2)
        time.sleep(2)
    assert child.returncode == 0
    return [event["name"] for event in of(events_of(way), "kernel")]


@case(can_be_rehearsed=False)
def programs_without_torch():
    """One has the library injected. The other starts contprof, and then forks the GPU's user."""
    injected = run_without_torch("unchanged", CUDA_INJECTION64_PATH=os.environ["LIBCONTPROF"])
    forked = run_without_torch("forks")
    assert injected == forked == ["nothing"] * 5, (injected, forked)
    contprof.start()
    torch.ones(1, device=DEVICE).sum().item()
    recorded()
