"""Follows Hugging Face's Trainer, by the events that it sends to its callbacks.

It listens where they are sent and adds no callback, since a Trainer may have been made before the
recorder starts, and is pickled with its callbacks.
"""

from __future__ import annotations

from typing import Any

from contprof._hooks import Feature
from contprof._training.loop import CHECKPOINT, EPOCH_END, EVALUATION, loop, note_metrics

_feature = Feature("Trainer's steps and phases", clean_up=loop.end)


def follow(module: Any) -> None:
    _feature.wrap(module.CallbackHandler, "call_event", after=_after_event)


def _after_event(
    control: Any, _handler: object, event: str, args: Any, state: Any, *_more: Any, **named: Any
) -> None:
    done = int(state.global_step)
    if event == "on_train_begin" or (event == "on_step_begin" and loop.step is None):
        loop.begin(done + 1, ("transformers",))
    elif loop.step is None:
        return
    elif event == "on_step_begin":
        loop.enter(None)
    elif event == "on_train_end":
        loop.end()
    elif event == "on_log":
        # By default it leaves NaN out of the loss. With fp16, an infinite norm is routine.
        logs = {name: value for name, value in named["logs"].items() if name != "train_loss"}
        note_metrics(logs, done, also="" if args.fp16 else "grad_norm")
    elif event == "on_prediction_step":
        loop.enter(EVALUATION)
    elif event in ("on_step_end", "on_epoch_end", "on_evaluate", "on_predict", "on_save"):
        if event == "on_step_end":
            loop.begin_step(done + 1)
        loop.enter(_next_phase(event, args, state, control))


def _next_phase(event: str, args: Any, state: Any, control: Any) -> str | None:
    if control.should_evaluate:
        return EVALUATION
    # Whether it saves the best model is decided only after this event.
    if control.should_save or (event == "on_evaluate" and args.save_strategy == "best"):
        return CHECKPOINT
    is_between_epochs = event != "on_step_end" and float(state.epoch or 0).is_integer()
    return EPOCH_END if event == "on_epoch_end" or is_between_epochs else None
