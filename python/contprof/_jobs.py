"""Which processes are one job, and so are dumped together."""

from __future__ import annotations

import os
import sys

from contprof import _native

VARIABLE = "CONTPROF_JOB"
# Set by launchers that are the parent of all the ranks on a host.
_LAUNCHER_MARKS = {"TORCHELASTIC_RUN_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"}

_with_siblings = False


def share_with_siblings() -> None:
    """For a server's worker, whose master may not be recording. Call it before start()."""
    global _with_siblings
    _with_siblings = True


def default_id() -> str:
    """Names the job after its first process, so that all reach the same name by themselves."""
    process = sys.modules.get("multiprocessing.process")
    parent = process.parent_process() if process else None
    if parent is not None:
        return id_of(parent.pid)
    is_spawned = process and getattr(process.current_process(), "_inheriting", False)
    has_siblings = _with_siblings or is_spawned or not _LAUNCHER_MARKS.isdisjoint(os.environ)
    return id_of(os.getppid() if has_siblings else os.getpid())


def id_of(pid: int) -> str:
    """Differs for a pid that is used again, or in another container."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            started_at = int(stat.read().rpartition(b")")[2].split()[19])
        return f"{pid}-{started_at:x}-{os.stat('/proc/self/ns/pid').st_ino:x}"
    except (OSError, IndexError, ValueError):
        return f"{pid}-{os.urandom(6).hex()}"


def pass_on_to_children() -> None:
    job = os.fsdecode(_native.job())
    if os.environ.get(VARIABLE) != job:
        os.environ[VARIABLE] = job
