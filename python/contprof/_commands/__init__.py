"""The `contprof` command. Each subcommand is a module with `register(subparsers)`."""

from __future__ import annotations

import argparse

from contprof import __version__
from contprof._commands import ctl, doctor, run


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="contprof",
        description="A flight recorder for PyTorch programs. Read its dumps with fr-dump.",
    )
    parser.add_argument("--version", action="version", version=f"contprof {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (run, ctl, doctor):
        command.register(subparsers)
    arguments = parser.parse_args()
    status: int = arguments.execute(arguments)
    return status
