"""Runs code while torch is being imported, if it ever is."""

from __future__ import annotations

import sys
from collections.abc import Callable

# Takes the name of a module that is about to be imported. Returns True when it is done.
Look = Callable[[str], bool]


class _Watcher:
    """A finder that finds nothing. It only looks, while torch imports its own parts."""

    def __init__(self) -> None:
        self.looks: set[Look] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("torch."):
            self.looks.difference_update([look for look in list(self.looks) if look(name)])

    def invalidate_caches(self) -> None:
        pass


_watcher = _Watcher()


def now_and_during_torch_imports(look: Look) -> None:
    if look(""):
        return
    _watcher.looks.add(look)
    # It is never removed, which could make an import on another thread skip a finder.
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
