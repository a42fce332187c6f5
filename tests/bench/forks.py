"""Copies of this process that do as they are told, and the CPU time of their threads."""

import contextlib
import ctypes
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import psutil

CPUS = sorted(os.sched_getaffinity(0))
START_UP_S = 2.5  # a recording is sampled at the full rate for most of this


@contextlib.contextmanager
def own_folders():
    """Yields an environment with the recorder's defaults, but for folders that are then removed."""
    # Inside those of the process above, in case this one is killed.
    with (
        tempfile.TemporaryDirectory(dir=os.environ.get("CONTPROF_RING_DIR", "/dev/shm")) as rings,
        tempfile.TemporaryDirectory(dir=os.environ.get("CONTPROF_DUMP_DIR")) as dumps,
    ):
        others = {k: v for k, v in os.environ.items() if not k.startswith("CONTPROF_")}
        yield others | {"CONTPROF_RING_DIR": rings, "CONTPROF_DUMP_DIR": dumps}


@contextlib.contextmanager
def pinned(cpu):
    """Only the calling thread, and those that it starts meanwhile."""
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, CPUS)


def keep_freed_memory():
    """As a caching allocator does. Large tensors' page faults would be most of the noise."""
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


class Fork:
    """Runs `main(link, *arguments)` in a child, which is killed in the end with all it started."""

    def __init__(self, main, *arguments):
        self._cleanup = contextlib.ExitStack()
        environment = self._cleanup.enter_context(own_folders())
        self.folder = Path(environment["CONTPROF_DUMP_DIR"])
        self._link, theirs = multiprocessing.Pipe()
        sys.stdout.flush()
        self.pid = os.fork()
        if self.pid == 0:
            self._link.close()
            self._be_child(environment, main, theirs, *arguments)
        theirs.close()

    @staticmethod
    def _be_child(environment, main, *arguments):
        try:
            os.environ.clear()
            os.environ.update(environment)
            # A lucky layout of the heap would otherwise be the same in every fork.
            _padding = [bytearray(int(2 ** random.uniform(3, 14))) for _ in range(500)]
            main(*arguments)
            arguments[0].recv()
        except (EOFError, KeyboardInterrupt):
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            kill_family(os.getpid())

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        with self._cleanup, self._link:
            kill_family(self.pid)
            os.waitpid(self.pid, 0)

    def answer(self):
        return self._link.recv()

    def tell(self, message):
        self._link.send(message)

    def ask(self, question=None):
        self.tell(question)
        return self.answer()


def in_fork(function, *arguments):
    with Fork(lambda link: link.send(function(*arguments))) as fork:
        return fork.answer()


def family(pid):
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


def kill_family(pid):
    for member in reversed(family(pid)):
        with contextlib.suppress(ProcessLookupError):
            os.kill(member, signal.SIGKILL)


def scheduled_s(task):
    return int(Path(task, "schedstat").read_text().split()[0]) / 1e9


def cpu_by_thread(pids, prefix=""):
    """Seconds so far, of the threads whose names begin so."""
    seconds = {}
    for pid in pids:
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if (task / "comm").read_text().startswith(prefix):
                    seconds[task] = scheduled_s(task)
    return seconds


def share_of_a_core(meanwhile, pids, prefix=""):
    """What those threads use during a call."""
    began, before = time.monotonic(), cpu_by_thread(pids, prefix)
    meanwhile()
    elapsed, after = time.monotonic() - began, cpu_by_thread(pids, prefix)
    return sum(used - before.get(task, 0) for task, used in after.items()) / elapsed


def wait_until_touched(pid):
    """A fresh ring's pages are mapped once, in the background. That is no part of running."""
    while cpu_by_thread(family(pid), "contprof-touch"):
        time.sleep(0.01)
