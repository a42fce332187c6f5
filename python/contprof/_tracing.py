"""W3C trace context, and incidents as OpenTelemetry events. It never imports that package."""

from __future__ import annotations

import json
import re
import sys
from typing import Any

from contprof import _native
from contprof._settings import utf8

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-((?!0{32})[0-9a-f]{32})-((?!0{16})[0-9a-f]{16})-([0-9a-f]{2})(?:-|\Z)"
)


def traceparent(header: str | None) -> str | None:
    """That of the program's own span if it has one, or else the header if that is valid."""
    if (trace := sys.modules.get("opentelemetry.trace")) is not None:
        with _native.suppress_own_errors():
            if (own := trace.get_current_span().get_span_context()).is_valid:
                return f"00-{own.trace_id:032x}-{own.span_id:016x}-{own.trace_flags:02x}"
    match = _TRACEPARENT.match(header.strip()) if header else None
    return "-".join(("00", *match.groups())) if match else None


def report_incident(path: bytes) -> None:
    """The request's own span has ended by now, so the event goes on a child of it."""
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return
    try:
        with open(path, "rb") as file:
            incident = json.load(file)
        if match := _TRACEPARENT.match(incident["traceparent"] or ""):
            trace_id, span_id, flags = (int(part, 16) for part in match.groups())
            parent = trace.SpanContext(trace_id, span_id, True, trace.TraceFlags(flags))
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent))
            subject = incident["subject"]
            tracer = trace.get_tracer("contprof")
            span = tracer.start_span("contprof incident", context, start_time=subject["start_ns"])
            span.add_event("contprof.verdict", _attributes(incident), subject["end_ns"])
            span.end(subject["end_ns"])
    except Exception as error:
        _native.say(utf8(f"an incident was not sent to OpenTelemetry: {error!r}"))


def _attributes(incident: dict[str, Any]) -> dict[str, Any]:
    first: dict[str, Any] = next(iter(incident["findings"]), {})
    where = first.get("where") or {}
    attributes = {
        **{f"contprof.{key}": incident[key] for key in ("incident", "verdict", "summary", "files")},
        **{f"contprof.label.{name}": value for name, value in incident["labels"].items()},
        **{f"contprof.{key}": first.get(key) for key in ("cause", "ms", "advice")},
        "contprof.finding": first.get("summary"),
        "code.function.name": where.get("function"),
        "code.file.path": where.get("file"),
        "code.line.number": where.get("line"),
    }
    return {name: value for name, value in attributes.items() if value is not None}
