"""Copies `stats()` into Prometheus metrics.

They are plain counters and gauges, since the multiprocess mode cannot call a collector.
"""

from __future__ import annotations

import importlib
import os
import threading
from typing import Any

from contprof import _control

_lock = threading.Lock()
# A child that was forked during a refresh would find prometheus_client's own locks held.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class _Metrics:
    def __init__(self, client: Any) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Any:
            return client.Counter(f"contprof_{name}", meaning, labels, registry=None)

        self._triggers = counter("triggers", "Triggers that led to a dump.", "kind")
        self._suppressed = counter("suppressed_triggers", "Breaches that a cooldown held back.")
        self._dumps = counter("dumps", "Dumps that were written, failed or deleted.", "outcome")
        self._lost = counter("lost", "What the recorder lost.", "reason")
        self._incidents = counter("incidents", "Incidents, by their first finding.", "cause")
        self._unexplained = counter("unexplained_incidents", "Those with no verdict.", "outcome")
        self._held = client.Gauge(
            "contprof_held_seconds",
            "For how far back a lane of the ring is complete.",
            ["lane"],
            registry=None,
            multiprocess_mode="liveall",
        )
        self._registries: list[Any] = []
        self._recording: object = None
        self._counted: dict[Any, int] = {}

    def add_to(self, registry: Any) -> None:
        if registry not in self._registries:
            of_dumps = (self._triggers, self._suppressed, self._dumps, self._lost, self._held)
            for metric in (*of_dumps, self._incidents, self._unexplained):
                registry.register(metric)
            self._registries.append(registry)

    def update(self, stats: dict[str, Any]) -> None:
        recording = (os.getpid(), stats.get("ring"))
        if recording != self._recording:  # each counts from 0
            self._recording, self._counted = recording, {}
        for lane in ("detail", "overview"):
            self._held.labels(lane).set(stats["held_s"][lane] if stats["running"] else 0)
        if not stats["running"]:
            return
        dumps = stats["dumps"]
        self._count(self._suppressed, dumps["suppressed"])
        # A series that starts at 1 shows no increase, so the usual ones start at 0.
        usual = dict.fromkeys(("call", "signal", "latency", "stall", "peer"), 0)
        for kind, count in (usual | dumps["by_kind"]).items():
            self._count(self._triggers.labels(kind), count)
        for outcome in ("written", "failed", "deleted"):
            self._count(self._dumps.labels(outcome), dumps[outcome])
        for reason, count in stats["lost"].items():
            self._count(self._lost.labels(reason), count)
        for cause, count in stats["incidents"]["by_cause"].items():
            self._count(self._incidents.labels(cause), count)
        for outcome in ("skipped", "failed"):
            self._count(self._unexplained.labels(outcome), stats["incidents"][outcome])

    def _count(self, counter: Any, total: int) -> None:
        before = self._counted.get(counter, 0)
        if total != before:
            counter.inc(total - before if total > before else total)
            self._counted[counter] = total


_metrics: _Metrics | None = None


def refresh(registry: object = None) -> None:
    """The first call puts the metrics in the default registry, unless it names another."""
    global _metrics
    client = importlib.import_module("prometheus_client")
    stats = _control.stats()
    with _lock:
        if _metrics is None:
            _metrics = _Metrics(client)
            registry = client.REGISTRY if registry is None else registry
        if registry is not None:
            _metrics.add_to(registry)
        _metrics.update(stats)
