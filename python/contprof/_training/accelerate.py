"""Follows accelerate. The loop is the program's own, so its optimizer marks the steps."""

from __future__ import annotations

import sys
from typing import Any

from contprof import _native
from contprof._hooks import Feature
from contprof._training.loop import CHECKPOINT, loop, note_batch, note_metrics

_feature = Feature("accelerate's batches, losses and checkpoints")


def follow(module: Any) -> None:
    # Its loaders fetch one batch ahead, but send each to the device in its own step.
    _feature.wrap(sys.modules["accelerate.data_loader"], "send_to_device", before=_before_send)
    _feature.wrap(module.Accelerator, "log", before=_before_log)
    for name in ("save_state", "save_model"):
        _feature.wrap(module.Accelerator, name, before=_before_save)


def _before_send(batch: object, *_args: Any, **_named: Any) -> None:
    note_batch(batch)


def _before_log(_self: object, values: Any, step: int | None = None, *_a: Any, **_n: Any) -> None:
    note_metrics(values, step)


def _before_save(*_args: Any, **_named: Any) -> _Saving | None:
    return _Saving() if loop.step is None else None  # else a Trainer has begun the phase


class _Saving:
    def __enter__(self) -> None:
        self._is_begun = _native.interrupt_steps(CHECKPOINT)

    def __exit__(self, *_exception: object) -> None:
        if self._is_begun:
            _native.resume_steps()
