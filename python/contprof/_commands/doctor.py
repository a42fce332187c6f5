"""`contprof doctor`: what can be recorded here, and the mend for what cannot."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from contprof import _native
from contprof._commands import _mounts
from contprof._settings import utf8

_SHARED_MEMORY = Path("/dev/shm")
_SMALLEST_SHRUNK_RING = 16 << 20
_PROBE_TIMEOUT_S = 180
# Causes that mean more in a trial than in a running program, and their mends.
_PLAINER = {
    "torch is not loaded": ("torch is not installed", "install it beside contprof to record ops"),
    "no max_overhead": ("no max_overhead is set, so every op is recorded", ""),
    "there is no process group": ("they are recorded once the program makes a process group", ""),
}
_RECORDS = {
    "counters": "memory, page faults and CPU throttling",
    "gc": "garbage collections",
    "heap": "allocations, while memory grows",
    "nccl_watchdog": "timeouts that torch's NCCL watchdog finds",
    "nvtx": "NVTX ranges",
    "python": "Python stacks",
    "torch": "torch's ops",
    "torch_flight_recorder": "the entries of torch's own flight recorder",
}


class Finding(NamedTuple):
    check: str
    verdict: Literal["ok", "off", "warn", "fail"]
    detail: str
    mend: str = ""


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "doctor",
        help="check what can be recorded here, and say how to fix the rest",
        epilog="It reads the CONTPROF_ variables, and exits with 1 if no dump could be written.",
    )
    parser.add_argument("--json", action="store_true", help="give the checks as JSON")
    parser.set_defaults(execute=_execute)


def _execute(arguments: argparse.Namespace) -> int:
    findings = list(_examine())
    if arguments.json:
        print(json.dumps({"checks": [finding._asdict() for finding in findings]}))
    else:
        for check, verdict, detail, mend in findings:
            print(_native.printable(utf8(f"{verdict:<5} {check:<21} {detail}")))
            if mend:
                print(_native.printable(utf8(f"{'':<27} fix: {mend}")))
    return int(any(finding.verdict == "fail" for finding in findings))


def _examine() -> Iterator[Finding]:
    if _native.is_disabled():
        yield Finding("options", "fail", "CONTPROF_DISABLE turns everything off", "unset it")
        return
    try:
        places = {name: os.fsdecode(path) for name, path in _native.folders().items()}
    except ValueError as error:
        yield Finding("options", "fail", str(error))
        return
    yield from _sources()
    yield from _ring(places["ring_dir"])
    yield from _folder("dumps", "dump_dir", Path(places["dump_dir"]))
    if places["stream_dir"]:
        yield from _folder("stream", "stream_dir", Path(places["stream_dir"]))


def _sources() -> Iterator[Finding]:
    import subprocess  # here, to keep `contprof run` quick

    quiet = dict.fromkeys(["CONTPROF_JOB", "CONTPROF_STREAM_DIR", "CONTPROF_ON_DUMP"], "")
    environment = os.environ | quiet | {"CONTPROF_DUMP_ON_CRASH": "off"}
    try:
        probe = subprocess.run(
            [sys.executable, "-m", "contprof._commands._probe"],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_TIMEOUT_S,
            check=True,
        )
    except subprocess.SubprocessError as error:
        said = str(getattr(error, "stderr", None) or error).strip().rpartition("\n")[2]
        yield Finding("recording", "fail", f"a trial failed: {said}")
        return
    for name, status in json.loads(probe.stdout.splitlines()[-1]).items():
        is_on = status.startswith("on")
        cause, _, mend = status.removeprefix("off: ").partition("; ")
        cause, mend = _PLAINER.get(cause, (cause, mend))
        if cause == "on" and name in _RECORDS:
            cause = f"records {_RECORDS[name]}"
        yield Finding(name, "ok" if is_on else "off", cause, mend)
    yield _native_stacks()


def _native_stacks() -> Finding:
    if not _read("/proc/self/syscall"):
        return Finding("native stacks", "off", "this sandbox has no /proc/PID/syscall")
    if _read("/proc/sys/kernel/yama/ptrace_scope") not in ("", "0"):
        detail = "in a process's own dumps, but Yama keeps them from fr-dump --pid"
        return Finding("native stacks", "ok", detail, "run fr-dump with CAP_SYS_PTRACE")
    return Finding("native stacks", "ok", "records those of blocked threads")


def _ring(ring_dir: str) -> Iterator[Finding]:
    size = _native.format_bytes
    wanted, may_shrink = _native.buffer()
    folder = Path(ring_dir or _SHARED_MEMORY)
    room = _free_bytes(folder) if ring_dir else _native.room_for_rings()
    more_room = "set ring_dir, or enlarge /dev/shm to 1 GiB or more (docker run --shm-size)"
    private = f"{size(wanted)} of private memory, which does not outlive a SIGKILL"
    if _native.is_in_small_memory(os.fsencode(folder)):
        yield Finding("ring", "warn", private, more_room)
    elif ring_dir and (room < wanted or not _is_writable(folder)):
        detail = f"{folder} cannot take a ring of {size(wanted)}"
        yield Finding("ring", "fail", detail, "choose another ring_dir, or a smaller buffer")
        return
    elif not _is_writable(folder) or room < (
        min(wanted, _SMALLEST_SHRUNK_RING) if may_shrink else wanted
    ):
        yield Finding("ring", "warn", private, more_room)
    else:
        if room < wanted:
            detail = f"{size(room)} instead of {size(wanted)}, in a quarter of {folder}"
            yield Finding("ring", "warn", detail, more_room)
        else:
            yield Finding(
                "ring",
                "ok",
                f"{size(wanted)} in {folder}, which has room for {room // wanted} rings",
            )
        yield _fate("ring", "ring_dir", folder)
    limit = _read("/sys/fs/cgroup/memory.max") or _read(
        "/sys/fs/cgroup/memory/memory.limit_in_bytes"
    )
    if limit.isdigit() and wanted * 10 > int(limit):
        detail = f"each ring counts against a limit of {size(int(limit))}"
        yield Finding("memory", "warn", detail, "lower buffer, or raise the limit")


def _folder(check: str, option: str, folder: Path) -> Iterator[Finding]:
    free = _free_bytes(folder)
    if not _is_writable(folder) or free == 0:
        detail = f"{folder} is full" if _is_writable(folder) else f"cannot write in {folder}"
        yield Finding(check, "fail", detail, f"fix that folder, or set {option} to another")
        return
    detail = f"in {folder}, with {_native.format_bytes(free)} free"
    is_tight = free < _native.buffer()[0]
    yield Finding(check, "warn" if is_tight else "ok", detail, "make room" if is_tight else "")
    yield _fate(check, option, folder)


def _fate(check: str, option: str, folder: Path) -> Finding:
    lasts, words = _mounts.fate_of(folder)
    mend = "" if lasts else f"set {option} to a mounted volume"
    return Finding(f"{check} lifetime", "ok" if lasts else "warn", words, mend)


def _nearest(folder: Path) -> Path:
    """The folder itself, or that in which it would be made."""
    return next(path for path in (folder, *folder.parents) if os.path.exists(path))


def _is_writable(folder: Path) -> bool:
    return os.path.isdir(_nearest(folder)) and os.access(_nearest(folder), os.W_OK | os.X_OK)


def _free_bytes(folder: Path) -> int:
    space = os.statvfs(_nearest(folder))
    return space.f_bavail * space.f_frsize


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
