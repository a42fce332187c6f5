"""A flight recorder for PyTorch programs.

It keeps the last minutes of ops, spans and Python stacks in a ring of fixed size, and writes
them to a file on a call, a signal or a slow span. `fr-dump` reads the file.
"""

from contprof._control import TriggerHandle, dump, expect_slow, start, stats, stop, trigger_on
from contprof._native import __version__, counter, mark, observe, span, step
from contprof._tables import load

__all__ = [
    "TriggerHandle",
    "__version__",
    "counter",
    "dump",
    "expect_slow",
    "load",
    "mark",
    "observe",
    "span",
    "start",
    "stats",
    "step",
    "stop",
    "trigger_on",
]
