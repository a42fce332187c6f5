"""Follows Lightning, by the hooks that it calls on its callbacks.

It listens where they are called and adds no callback, since a Trainer may have been made before the
recorder starts, and is pickled with its callbacks.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from contprof._hooks import Feature
from contprof._training.loop import EPOCH_END, EVALUATION, Saving, loop, note_batch, note_metrics

_feature = Feature("Lightning's steps and phases", clean_up=loop.end)
_metrics = Feature("Lightning's logged losses")


def follow(module: Any) -> None:
    _feature.wrap(module.call, "_call_callback_hooks", before=_before_hook)
    _feature.wrap(module.Trainer, "save_checkpoint", before=lambda *_args, **_named: Saving())
    # This is where it brings its loggers' values to the host.
    connector = sys.modules[module._LoggerConnector.__module__]
    _metrics.wrap(connector, "convert_tensors_to_scalars", after=_after_conversion)


def _before_hook(trainer: Any, hook: str, *args: Any, **_named: Any) -> None:
    if hook == "on_train_start" or (hook == "on_train_batch_start" and loop.step is None):
        loop.begin(trainer.global_step + 1, ("lightning", "pytorch_lightning"))
    if loop.step is None:
        return
    if hook == "on_train_batch_start":
        loop.enter(None)
        note_batch(args[0])
    elif hook == "on_train_batch_end":
        note_metrics(args[0] if isinstance(args[0], Mapping) else {"loss": args[0]}, loop.step)
        if trainer.global_step >= loop.step:  # else it is accumulating gradients
            loop.begin_step(trainer.global_step + 1)
    elif hook == "on_validation_start":
        loop.enter(EVALUATION)
    elif hook == "on_validation_end":
        loop.enter(None)
    elif hook == "on_train_epoch_end":
        loop.enter(EPOCH_END)
    elif hook in ("teardown", "on_exception"):
        loop.end()


def _after_conversion(scalars: object, *_args: Any) -> None:
    if loop.step is not None and isinstance(scalars, Mapping):
        note_metrics(scalars, loop.step - 1)
