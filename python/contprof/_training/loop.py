"""What all frameworks' loops have in common: steps, the phases between them, and metrics."""

from __future__ import annotations

import sys
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

from contprof import _native
from contprof._settings import utf8

EVALUATION, CHECKPOINT, EPOCH_END = "evaluation", "checkpoint", "epoch_end"

_DEEPEST_BATCH = 4


class _Loop(threading.local):
    """It does nothing until a step has begun, so an evaluation by itself is no phase."""

    step: int | None = None  # the one that is open, or the next
    phase: str | None = None

    def begin(self, step: int, packages: tuple[str, ...]) -> None:
        """All of the training lies inside the framework's outermost frame."""
        frame: FrameType | None = sys._getframe()
        code = None
        while frame is not None:
            if frame.f_code.co_name in ("train", "fit") and _package_of(frame) in packages:
                code = frame.f_code
            frame = frame.f_back
        _native.end_training(True)  # an exception may have ended the last one unseen
        _native.note_training_code(code)
        self.begin_step(step)

    def begin_step(self, step: int) -> None:
        self.step, self.phase = step, None
        _native.begin_step(step)

    def enter(self, phase: str | None) -> None:
        """None goes back to the steps."""
        if self.step is None or phase == self.phase:
            return
        if phase is None:
            return self.begin_step(self.step)
        self.phase = phase
        _native.begin_phase(phase)

    def end(self) -> None:
        self.step = self.phase = None
        _native.end_training(False)


loop = _Loop()


class Saving(AbstractContextManager[None]):
    def __enter__(self) -> None:
        self._before = loop.phase
        loop.enter(CHECKPOINT)

    def __exit__(self, *_exception: object) -> None:
        loop.enter(self._before)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def note_metrics(metrics: Mapping[Any, object], step: int | None, also: str = "") -> None:
    """Keeps the losses that are on the host already. To read any other would wait for the GPU."""
    tensor = sys.modules["torch"].Tensor
    for name, value in metrics.items():
        # The best loss so far often begins as infinite.
        if ("loss" not in str(name) or "best" in str(name)) and name != also:
            continue
        if type(value) is tensor and _is_plain_number(value):
            value = value.item()  # type: ignore[attr-defined]
        if isinstance(value, float):
            _native.record_metric(
                utf8(name), value, step if type(step) is int and step >= 0 else None
            )


def _is_plain_number(tensor: Any) -> bool:
    return bool(tensor.device.type == "cpu" and tensor.numel() == 1)


def note_batch(batch: Any) -> None:
    """Its size is that of its token ids, or else of its first tensor. No value is read."""
    if loop.phase is not None:
        return
    name = "batch_elements"
    for _ in range(_DEEPEST_BATCH):
        if isinstance(batch, sys.modules["torch"].Tensor):
            return _native.counter(name, batch.numel())
        if isinstance(batch, Mapping) and "input_ids" in batch:
            name, batch = "tokens", batch["input_ids"]
        elif isinstance(batch, (dict, list, tuple)) and batch:
            batch = next(iter(batch.values() if isinstance(batch, dict) else batch))
