"""`contprof run`: record a Python program without changing it."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import signal
from pathlib import Path
from typing import Any

from contprof import _jobs, _native
from contprof._settings import anchored, to_settings, utf8

_BOOTSTRAP = Path(__file__).resolve().parent.parent / "_bootstrap"


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "run",
        help="record a Python program without changing it",
        usage="contprof run [OPTIONS] -- COMMAND ...",
        description="Records COMMAND and the Python processes that it starts. Each option is also "
        "a variable, such as CONTPROF_LATENCY_MS, and an argument of contprof.start().",
        epilog="Example: contprof run --auto -- torchrun train.py",
        allow_abbrev=False,
    )
    rules = parser.add_argument_group("when to dump")
    others = parser.add_argument_group("what to record, and where to put it")
    for name, meaning, expects, is_for_rule in _native.option_help():
        bare: dict[str, Any] = {"nargs": "?", "const": "on"} if expects == "on or off" else {}
        (rules if is_for_rule else others).add_argument(
            "--" + name.replace("_", "-"), metavar="VALUE", help=f"{meaning} ({expects})", **bare
        )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(execute=functools.partial(_execute, parser))


def _execute(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command or not command[0]:
        parser.error("name the program to run, as in: contprof run -- python train.py")
    environment = dict(os.environ)
    if not _native.is_disabled():
        given = {name: getattr(arguments, name) for name, *_ in _native.option_help()}
        options = {name: value for name, value in given.items() if value is not None}
        try:
            _native.check_options(to_settings(options))
        except ValueError as error:
            parser.error(str(error))
        for name, value in options.items():
            environment[f"CONTPROF_{name.upper()}"] = anchored(name, value)
        if not environment.get(_jobs.VARIABLE):
            environment[_jobs.VARIABLE] = _native.job_named_after(os.getpid())
        environment.pop("_CONTPROF_FIRST_STDERR", None)
        with contextlib.suppress(OSError):
            stderr = os.fstat(2)
            environment["_CONTPROF_STDERR"] = f"{stderr.st_dev}:{stderr.st_ino}"
        paths = [str(_BOOTSTRAP), environment.get("PYTHONPATH", "")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

    # Python ignores these, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        _native.say(utf8(f"cannot run {command[0]}: {error.strerror}"))
        return 127 if isinstance(error, FileNotFoundError) else 126
