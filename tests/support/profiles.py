"""Reads profiles back: pprof's with Go's own tool, and folded stacks as flamegraph.pl does."""

from __future__ import annotations

import collections
import re
import subprocess
from pathlib import Path
from typing import NamedTuple


def pprof(*arguments) -> str:
    done = subprocess.run(["go", "tool", "pprof", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


class Totals(NamedTuple):
    flat: int
    cumulative: int


def pprof_top(path: Path, sample_type: str, *options: str) -> dict[str, Totals]:
    """By function, in nanoseconds or calls."""
    unit = [] if sample_type == "calls" else ["-unit=ns"]
    everything = ["-top", "-nodefraction=0", "-nodecount=0", f"-sample_index={sample_type}"]
    text = pprof(*everything, *unit, *options, path)
    numbers = r"^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)(?:ns)? +\S+%  "
    _, *parts = re.split(numbers, text, flags=re.MULTILINE)
    rows = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return {name.removesuffix("\n"): Totals(int(flat), int(cum)) for flat, cum, name in rows}


def parse_folded(text: str) -> dict[tuple[str, ...], int]:
    stacks = collections.Counter()
    for line in text.split("\n")[:-1]:
        stack, value = re.fullmatch(r"(.+) (\d+)", line).groups()
        assert not re.search(r"\s\d+(\.\d*)?$", stack), "it would be read as a second value"
        stacks[tuple(stack.split(";"))] += int(value)
    return dict(stacks)
