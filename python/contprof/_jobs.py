"""Which processes are one job, and so are dumped together."""

from __future__ import annotations

import os
import signal
import sys

from contprof import _native

VARIABLE = "CONTPROF_JOB"
_SIGNAL_VARIABLE = "_CONTPROF_JOB_SIGNAL"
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
        return _native.job_named_after(parent.pid)
    is_spawned = process and getattr(process.current_process(), "_inheriting", False)
    has_siblings = _with_siblings or is_spawned or not _LAUNCHER_MARKS.isdisjoint(os.environ)
    return _native.job_named_after(os.getppid() if has_siblings else os.getpid())


def pass_on_to_children(job: str) -> None:
    """Those that do not record then pass the dump signal on to those that do."""
    if os.environ.get(VARIABLE) != job:
        os.environ[VARIABLE] = job
    if (number := _native.dump_signal()) != signal.SIGUSR2 or _SIGNAL_VARIABLE in os.environ:
        os.environ[_SIGNAL_VARIABLE] = str(number)


def stand_by() -> None:
    """For a server's process that may never record, such as the supervisor of its workers."""
    pass_on_to_children(os.fsdecode(_native.job()) or default_id())
    _native.stand_by()
