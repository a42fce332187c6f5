"""Tells the common failures of the infrastructure apart, without keeping the program's text.

Of a message, only phrases that are listed here are kept. docs/format.md lists the facts.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
from typing import NamedTuple

_DEEPEST = 256
_LONGEST_CHAIN = 16
_LONGEST_SEARCHED = 1 << 16

# The first that is in the message decides. What it matches is kept as `error`.
_PHRASES = (
    ("cuda_memory", r"CUDA out of memory|CUDA error: out of memory|CUBLAS_STATUS_ALLOC_FAILED"),
    (
        "gpu_hardware",
        r"uncorrectable (ECC|NVLink) error|GPU has fallen off the bus|GPU is lost"
        r"|CUDA-capable device\(s\) is/are busy or unavailable|no CUDA-capable device"
        r"|CUDA driver version is insufficient|system not yet initialized"
        r"|CUDA error: unknown error",
    ),
    (
        "cuda_kernel",
        r"device-side assert|illegal memory access|illegal instruction|misaligned address"
        r"|unspecified launch failure|invalid configuration argument|no kernel image is available"
        r"|CU(BLAS|DNN|SOLVER)_STATUS_[A-Z_]{1,32}",
    ),
    (
        "cuda_fork",
        r"Cannot re-initialize CUDA in forked|CUDA error: initialization error",
    ),
    ("cuda", r"CUDA error"),
    ("shared_memory", r"killed by signal: Bus error|unable to \w{1,12} shared memory"),
    (
        "worker_died",
        r"DataLoader worker (?=\(pid)|BrokenProcessPool|TerminatedWorkerError"
        r"|ProcessExitedException|ChildFailedError|Pin memory thread exited",
    ),
    ("unused_parameters", r"Expected to have finished reduction|ready only once"),
    (
        "timeout",
        r"Watchdog caught collective operation timeout|Timed out waiting|wait timeout after"
        r"|Timed out after|Socket Timeout|client socket has timed out|DataLoader timed out"
        r"|failed to pass monitoredBarrier",
    ),
    (
        "peer_lost",
        r"Connection (closed|reset) by peer|ncclRemoteError|NCCL communicator was aborted"
        r"|Connection was likely closed",
    ),
    ("nccl", r"nccl(System|Internal|UnhandledCuda)Error|ncclInvalid(Usage|Argument)|NCCL error"),
    ("write_failed", r"PytorchStreamWriter failed writing|unexpected pos(?= \d)"),
    ("truncated_file", r"PytorchStreamReader failed reading|Ran out of input|data was truncated"),
    ("file_limit", r"received 0 items of ancdata"),
    ("resource_limit", r"can't start new thread"),
    ("host_memory", r"can't allocate memory|std::bad_alloc|^\w*(?<!OutOf)MemoryError(?=:)"),
    ("port_in_use", r"EADDRINUSE"),
    ("pickling", r"[Cc]an(no|')t pickle|Can't get (local object|attribute)"),
)
_ERRNOS = {
    "disk_full": (errno.ENOSPC, errno.EDQUOT),
    "file_limit": (errno.EMFILE, errno.ENFILE, errno.EFBIG),
    "host_memory": (errno.ENOMEM,),
    "storage": (errno.EIO, errno.ESTALE, errno.EROFS, errno.ENOTCONN),
    "port_in_use": (errno.EADDRINUSE,),
    "peer_lost": (errno.EPIPE, errno.ECONNRESET, errno.ECONNREFUSED),
    "network": (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH),
    "permission": (errno.EACCES, errno.EPERM),
    "missing_file": (errno.ENOENT,),
}
_LOCAL_FILE_SYSTEMS = ("tmpfs", "ext4", "xfs", "btrfs", "overlay", "zfs")

Frames = list[tuple[str, str, int]]  # function, file and line, outermost first


class Failure(NamedTuple):
    facts: dict[str, str | int]
    frames: Frames


def describe(error: BaseException, with_text: bool) -> Failure:
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    facts: dict[str, str | int] = {"type": module + kind.__qualname__}
    with contextlib.suppress(Exception):  # a subclass can break any attribute
        facts |= _classify(kind.__name__, _message_of(error), error)
        if with_text:
            facts["text"] = str(error)
    return Failure(facts, frames_of(error))


def original_of(error: BaseException, with_text: bool) -> Failure | None:
    """The first exception of its chain, or a worker's that its message quotes."""
    first = error
    for _ in range(_LONGEST_CHAIN):
        if quoted := _quoted_in(_message_of(first)):
            return quoted
        context = None if first.__suppress_context__ else first.__context__
        group = first.exceptions[0] if _is_group(first) else None  # type: ignore[attr-defined]
        if (earlier := first.__cause__ or group or context) is None:
            break
        first = earlier
    return describe(first, with_text) if first is not error else None


def frames_of(error: BaseException) -> Frames:
    frames = []
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        frames.append((code.co_name, code.co_filename, max(entry.tb_lineno or 0, 0)))
        entry = entry.tb_next
    return frames[-_DEEPEST:]


def _is_group(error: BaseException) -> bool:
    return any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)


def _message_of(error: BaseException) -> str:
    """Not str(), which would run the program's code. Pools keep a worker's traceback in `tb`."""
    parts = [*error.args, vars(error).get("tb")]
    return "\n".join(part[:_LONGEST_SEARCHED] for part in parts if type(part) is str)


def _quoted_in(message: str) -> Failure | None:
    pattern = r"^Traceback \(most recent call last\):\n((?:  .*\n)+)([A-Za-z_][\w.]*)(?=:|$)"
    if not (found := re.search(pattern, message.replace("Original Trace", "Trace"), re.M)):
        return None
    places = re.findall(r'^  File "(.+)", line (\d{1,9}), in (\S+)$', found[1], re.M)
    facts = {"type": found[2], "remote": 1} | _classify(found[2], message[found.end() :], None)
    return Failure(facts, [(name, file, int(line)) for file, line, name in places][-_DEEPEST:])


def _classify(name: str, message: str, error: BaseException | None) -> dict[str, str | int]:
    facts: dict[str, str | int] = {}
    number = error.errno if isinstance(error, OSError) else None
    if number not in errno.errorcode:  # libraries put the errno's words into their own errors
        listed = (code for codes in _ERRNOS.values() for code in codes)
        number = next((code for code in listed if os.strerror(code) in message), None)
    if number is not None:
        facts = {"errno": errno.errorcode[number], "error": os.strerror(number)}
        if kinds := [kind for kind, codes in _ERRNOS.items() if number in codes]:
            facts["failure"] = kinds[0]
    for kind, pattern in _PHRASES:
        if facts.get("failure") in (None, "peer_lost", "network") and (
            found := re.search(pattern, f"{name}: {message}")
        ):
            facts |= {"failure": kind, "error": found[0].strip()}
            break
    if worker := re.search(r"DataLoader worker \(pid(?:\(s\))? (\d{1,9})", message):
        facts |= {"worker": int(worker[1]), "error": "a DataLoader worker died"}
    if facts.get("failure") == "host_memory" and (size := _size_asked_for(message, error)):
        facts["requested_bytes"] = min(size, 1 << 62)
    if facts.get("failure") in ("disk_full", "shared_memory", "write_failed"):
        is_shared = facts["failure"] == "shared_memory" or "</torch_" in message
        path = "/dev/shm" if is_shared else getattr(error, "filename", None)
        with contextlib.suppress(OSError):
            facts |= _space_for(path if isinstance(path, str) else None)
    return facts


def _size_asked_for(message: str, error: BaseException | None) -> int:
    if found := re.search(r"you tried to allocate (\d{1,20}) bytes", message):
        return int(found[1])
    is_numpys = type(error).__module__.startswith("numpy.")
    return int(getattr(error, "_total_size", 0)) if is_numpys else 0


def _space_for(path: str | None) -> dict[str, str | int]:
    """Of the path's file system. A failed write has no path, so then of any that is full."""
    if path is not None:
        mount = os.path.realpath(path)
        while not os.path.ismount(mount):
            mount = os.path.dirname(mount)
        return _space_in(mount)
    with open("/proc/self/mounts", errors="replace") as table:
        rows = [line.split() for line in table]
    for _, mount, kind, options, *_ in rows:
        if kind in _LOCAL_FILE_SYSTEMS and options.startswith("rw") and os.path.isdir(mount):
            space = _space_in(mount)
            if int(space["free_bytes"]) * 100 < int(space["total_bytes"]):
                return space
    return {}


def _space_in(mount: str) -> dict[str, str | int]:
    space = os.statvfs(mount)
    free, total = space.f_bavail * space.f_frsize, space.f_blocks * space.f_frsize
    return {"file_system": mount, "free_bytes": free, "total_bytes": total}
