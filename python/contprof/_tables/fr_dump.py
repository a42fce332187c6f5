"""Runs the wheel's fr-dump, so that the recorder's module need not hold the readers."""

from __future__ import annotations

import datetime
import errno
import glob
import numbers
import os
import pathlib
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterable, Mapping
from typing import IO

from contprof._tables.batches import END

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_DURATIONS = ("last", "around", "min_duration")
_KEYWORDS = ("since", "until", *_DURATIONS, "request", "rank", "thread", "category", "name", "pid")
_WRONG_USAGE = 2


def find() -> str:
    """The one that was installed with this package, whether or not it is on the PATH."""
    site = pathlib.Path(__file__).parents[2]
    folders: list[str | pathlib.Path] = [
        site / "bin",  # pip install --target
        site.parent.parent.parent / "bin",  # a virtual environment, --user or --prefix
        sysconfig.get_path("scripts"),
        *os.get_exec_path(),
    ]
    for folder in folders:
        if found := shutil.which(os.path.join(folder, "fr-dump")):
            return found
    raise FileNotFoundError(
        f"contprof.load() needs the program fr-dump, which is neither beside {site} nor on the "
        "PATH; install contprof again with pip"
    )


def inputs(paths: Path | Iterable[Path] | None, more: Iterable[Path]) -> list[str]:
    """Absolute, so that rows name their dump wherever they are read."""
    if paths is None:
        return [found for path in more for found in _matches(path)]
    named = [paths] if isinstance(paths, str | bytes | os.PathLike) else list(paths)
    if not named:
        raise ValueError("contprof.load() was given an empty list of paths")
    return [found for path in (*named, *more) for found in _matches(path)]


def _matches(path: Path) -> list[str]:
    text = os.fsdecode(path)
    found = [text] if os.path.exists(text) else glob.glob(os.path.expanduser(text), recursive=True)
    if not found:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), text)
    return [str(pathlib.Path(one).absolute()) for one in sorted(found)]


def flags(selection: Mapping[str, object]) -> list[str]:
    words = []
    for keyword, value in selection.items():
        if keyword not in _KEYWORDS:
            raise TypeError(f"contprof.load() has no {keyword}=; it takes {', '.join(_KEYWORDS)}")
        if value is None:
            continue
        values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        flag = "--" + keyword.replace("_", "-")
        spelled = [_spell(keyword, one) for one in values]
        if not spelled or "" in spelled:
            raise ValueError(f"{keyword}= is empty; leave it out to select everything")
        words += [f"{flag}={one}" for one in spelled]
    return words


def _spell(keyword: str, value: object) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():{'' if keyword in _DURATIONS else '+'}.6f}s"
    if keyword in _DURATIONS and isinstance(value, numbers.Real):
        return f"{float(value):.9f}s"
    return str(value)


def run(arguments: list[str]) -> tuple[IO[bytes], list[str]]:
    """The columns, in a file that has no name, and the warnings."""
    file = tempfile.TemporaryFile(prefix="contprof-")  # noqa: SIM115
    try:
        command = [find(), "--columns", *arguments]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE, check=False
        )
        text = done.stderr.decode(errors="replace")
        said = [line.removeprefix("fr-dump: ") for line in text.splitlines()]
        # A program that ignores SIGCHLD sees status 0 whatever happened.
        if done.returncode != 0 or not _is_complete(file):
            raise _error(done.returncode, said)
    except BaseException:
        file.close()
        raise
    return file, [line.removeprefix("warning: ") for line in said if line.startswith("warning: ")]


def _is_complete(file: IO[bytes]) -> bool:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), len(END), max(size - len(END), 0)) == END


def _error(status: int, said: list[str]) -> Exception:
    message = "; ".join(said) or f"fr-dump ended with status {status}"
    if "cannot write stdout" in message:
        message = message.replace("stdout", f"a temporary file in {tempfile.gettempdir()}")
        message += "; set TMPDIR to a folder with more room, or select fewer events"
    return ValueError(message) if status == _WRONG_USAGE else OSError(message)
