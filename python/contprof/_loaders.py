"""torch marks each wait for a DataLoader's batch, but not that for its workers to start."""

from __future__ import annotations

import functools
import sys
from typing import Any

from contprof import _imports, _native

_NAME = "enumerate(DataLoader)#DataLoader.__iter__"


def watch() -> None:
    _imports.now_and_during_imports("torch", _hook_loader)


def _hook_loader(_importing: str) -> bool:
    loader_type: Any = getattr(sys.modules.get("torch.utils.data.dataloader"), "DataLoader", None)
    original: Any = getattr(loader_type, "__iter__", None)
    if original is None or hasattr(original, "__contprof__"):
        return original is not None

    @functools.wraps(original)
    def begin_epoch(loader: Any) -> Any:
        wait = _native.begin_annotation(_NAME)
        try:
            return original(loader)
        except BaseException as error:
            if error.__traceback__ is not None:
                error.with_traceback(error.__traceback__.tb_next)  # leave no trace of this frame
            raise
        finally:
            wait.end()

    # torch.compile does not trace into the original either.
    vars(begin_epoch).update(__contprof__=True, _torchdynamo_disable=True)
    loader_type.__iter__ = begin_epoch
    return True
