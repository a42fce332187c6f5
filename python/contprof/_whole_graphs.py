"""Keeps a span or mark from failing a function that is compiled with `fullgraph=True`.

Elsewhere each is a graph break, and is recorded. Where no break is allowed, dynamo is told to
trace them as doing nothing. It has no public way to be told so for one compilation only.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from contprof import _native

_EVENTS = (_native.mark, _native.counter, _native.observe, _native.step)


def prepare(is_whole: bool) -> None:
    """Before each compilation, of which dynamo runs one at a time."""
    builders = sys.modules["torch._dynamo.variables.builder"]
    by_id = builders.VariableBuilder._id_dispatch()
    entries: list[tuple[Any, object, Callable[..., Any]]] = [
        *((by_id, id(event), _trace_event) for event in _EVENTS),
        (by_id, id(_native.span), _trace_span_type),
        (builders.VariableBuilder._type_dispatch(), _native.span, _trace_span),
        (builders.SourcelessBuilder._type_handlers, _native.span, lambda *_: _idle_span()()),
    ]
    for table, key, trace in entries:
        if is_whole:
            table[key] = trace
        else:
            table.pop(key, None)


def _trace_event(builder: Any, _function: object) -> Any:
    return _trace_function(builder, lambda *_args, **_kwargs: _none())


def _trace_span_type(builder: Any, _type: object) -> Any:
    def make(*args: Any, **_kwargs: Any) -> Any:
        is_decorating = args and isinstance(args[0], _variables().NestedUserFunctionVariable)
        return args[0] if is_decorating else _idle_span()()

    return _trace_function(builder, make)


def _trace_span(builder: Any, _span: object) -> Any:
    builder.install_guards(_guards().TYPE_MATCH)
    return _idle_span()(source=builder.source)


def _trace_function(builder: Any, call: Callable[..., Any]) -> Any:
    builder.install_guards(_guards().ID_MATCH)
    _say_they_are_left_out(_native.is_armed())
    return _variables().LambdaVariable(call, source=builder.source)


@functools.cache
def _idle_span() -> Any:
    def enter(self: Any, _tracer: Any) -> Any:
        _say_they_are_left_out(_native.is_armed())
        return self

    members = {"enter": enter, "call_method": lambda *_args, **_kwargs: _none()}
    null_context = sys.modules["torch._dynamo.variables.ctx_manager"].NullContextVariable
    return type(null_context)("IdleSpanVariable", (null_context,), members)


@functools.cache
def _say_they_are_left_out(is_recording: bool) -> None:
    if is_recording:
        _native.say(
            b"spans, marks and counters are not recorded inside a function that is compiled with "
            b"fullgraph=True; put them around its call"
        )


def _variables() -> Any:
    return sys.modules["torch._dynamo.variables"]


def _guards() -> Any:
    return sys.modules["torch._dynamo.guards"].GuardBuilder


def _none() -> Any:
    return _variables().ConstantVariable.create(None)
