"""Follows the loops of training frameworks, once the program has imported them."""

from __future__ import annotations

import functools
import importlib
import sys

from contprof import _imports

# Each has a module of ours, and the framework's module and class that have to be there first.
_FRAMEWORKS = (
    ("trainer", "transformers", "trainer_callback", "CallbackHandler"),
    ("lightning", "lightning", "pytorch.trainer.trainer", "Trainer"),
    ("lightning", "pytorch_lightning", "trainer.trainer", "Trainer"),
    ("accelerate", "accelerate", "accelerator", "Accelerator"),
)


def _follow_if_loaded(ours: str, package: str, module: str, name: str, _importing: str) -> bool:
    theirs = sys.modules.get(f"{package}.{module}")
    if not hasattr(theirs, name):
        return False
    importlib.import_module(f"{__name__}.{ours}").follow(theirs)
    return True


_LOOKS = {functools.partial(_follow_if_loaded, *one): one[1] for one in _FRAMEWORKS}


def watch() -> None:
    for look, package in _LOOKS.items():
        _imports.now_and_during_imports(package, look)
