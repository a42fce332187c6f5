"""The rivals. Each is started once in a fork of its own, and stays on for that fork's life."""

import contextlib
import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import torch
from bench.forks import Fork, family, share_of_a_core, wait_until_touched
from viztracer import VizTracer

import contprof

EMPTY_CALLBACK = Path(__file__).parents[2] / "build/release/tests/libempty_callback.so"
PR_SET_PTRACER = 0x59616D61

TITLES = {
    "nothing": "nothing",
    "control": "nothing again",
    "empty": "empty callback",
    "contprof": "contprof",
    "profiler": "torch.profiler",
    "stacks": "torch.profiler, stacks",
    "py-spy": "py-spy",
    "viztracer": "VizTracer",
}
# These are contprof with other options, each with its title. Only some benchmarks use them.
VARIANTS = {
    "auto": ("contprof with auto", {"auto": True}),
    "unmetered": ("without counters", {"counters": False, "heap_sampling": False}),
    "flat": ("with the memory rule", {"memory": 90}),
    "sampling": ("sampling the heap", {"memory": 90, "heap_sampling": True}),
}
TRACERS = {"profiler", "stacks", "viztracer"}
# These cost enough to show in fewer rounds, which leaves more time for the others.
COSTLY = {*TRACERS, "py-spy"}
_running = []


def torch_profiler(**options):
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], **options)


def touch_spare_heap():
    """Spares a tracer the page faults of its growth, whose price depends on the machine."""
    _freed_on_return = [b"x" * (1 << 20) for _ in range(96)]


def start(name):
    """In the process to be observed."""
    if name == "empty":
        switch = ctypes.CDLL(str(EMPTY_CALLBACK)).set_empty_callback
        switch.restype = ctypes.c_bool
        assert switch(True)
    elif name == "contprof" or name in VARIANTS:
        contprof.start(**VARIANTS[name][1] if name in VARIANTS else {})
        sources = contprof.stats()["sources"]
        assert sources["torch"] == sources["python"] == "on", sources
    elif name in ("profiler", "stacks"):
        _running.append(torch_profiler(with_stack=name == "stacks"))
        _running[-1].start()
    elif name == "viztracer":
        _running.append(VizTracer(verbose=0))
        _running[-1].start()
    elif name == "py-spy":
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, os.getppid(), 0, 0, 0)  # under Yama


@contextlib.contextmanager
def py_spy(pid, folder, *options):
    """Yields the spy's pid, once it samples."""
    program = shutil.which("py-spy", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    command = [program or "py-spy", "record", f"--pid={pid}", "--rate=100", "--format=raw"]
    command += [f"--output={folder}/py-spy", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as spy:
        try:
            said = spy.stdout.readline()
            assert "Sampling" in said, f"py-spy cannot attach; leave it out of --observers: {said}"
            yield spy.pid
        finally:
            spy.send_signal(signal.SIGINT)
        said = spy.stdout.read()
    assert re.search(r"Samples: [1-9]", said), said


class Observed(contextlib.ExitStack):
    """A fork of `main(link, name, *arguments)`, which calls start(name) and then answers."""

    def __init__(self, name, main, *arguments):
        super().__init__()
        self.name = name
        self.fork = self.enter_context(Fork(main, name, *arguments))
        self._background = None

    def wait_until_ready(self, *spy_options):
        greeting = self.fork.answer()
        pids = family(self.fork.pid)
        if self.name == "contprof" or self.name in VARIANTS:
            wait_until_touched(self.fork.pid)
            self._background = pids, "contprof-"
        elif self.name == "py-spy":
            options = [*spy_options, *["--subprocesses"] * (len(pids) > 1)]
            self._background = [self.enter_context(py_spy(pids[0], self.fork.folder, *options))], ""
        return greeting

    def background_share(self, work, lead_in=lambda: None):
        """Of a core, that the observer's own threads take while `work` is called, if it has any."""
        if not self._background:
            return 0.0
        lead_in()
        return share_of_a_core(work, *self._background)
