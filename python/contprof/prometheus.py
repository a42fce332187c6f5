"""The recorder's triggers, dumps, losses and seconds held, as Prometheus metrics."""

from __future__ import annotations

from contprof import _metrics, _reporter

__all__ = ["register"]


def register(registry: object = None) -> None:
    """Put the metrics in `registry`, or else the default one, and keep them up to date.

    It opens no port. The middleware and the plugins do this by themselves, for the default
    registry, in a program that has imported prometheus_client.
    """
    try:
        from prometheus_client import REGISTRY
    except ImportError as error:
        raise ImportError(
            "metrics need prometheus_client: pip install prometheus_client"
        ) from error
    _metrics.refresh(REGISTRY if registry is None else registry)
    _reporter.start(log=False)
