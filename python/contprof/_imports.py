"""Runs code while a package is being imported, if it ever is."""

from __future__ import annotations

import sys
from collections.abc import Callable

from contprof import _native
from contprof._settings import utf8

# Takes the name of a module that is about to be imported. Returns True when it is done.
Look = Callable[[str], bool]


class _Watcher:
    """A finder that finds nothing. It only looks, while packages import their own parts."""

    def __init__(self) -> None:
        self.looks: dict[Look, str] = {}  # each with its package

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        for look, package in list(self.looks.items()):
            if name.startswith(f"{package}.") and _is_done(look, package, name):
                self.looks.pop(look, None)

    def invalidate_caches(self) -> None:
        pass


_watcher = _Watcher()


def _is_done(look: Look, package: str, importing: str) -> bool:
    try:
        return look(importing)
    except Exception as error:  # which would fail the program's import
        if _native.is_interruption(error):
            raise
        _native.say(utf8(f"part of {package} is not recorded ({error!r}); upgrade contprof"))
        return True


def now_and_during_imports(package: str, look: Look) -> None:
    if _is_done(look, package, ""):
        return
    _watcher.looks[look] = package
    # It is never removed, which could make an import on another thread skip a finder.
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
