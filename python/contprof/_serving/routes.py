"""Finds a request's route before the application runs, so that one that hangs has its name."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

# Takes the method and the path. May raise if there is no route.
Router = Callable[[str, str], "str | None"]


def router_of(app: Any) -> Router | None:
    """Looks through other middleware for an application of a kind that we know."""
    for _ in range(32):
        if isinstance(getattr(app, "routes", None), list):
            return _Starlette(app)
        if hasattr(app, "url_map"):
            return _werkzeug(app.url_map.bind(""))
        if any(kind.__module__ == "django.core.handlers.base" for kind in type(app).__mro__):
            return _django
        inner = (getattr(app, name, None) for name in ("app", "application", "__self__"))
        app = next((one for one in inner if one is not None), None)
    return None


def _werkzeug(adapter: Any) -> Router:
    return lambda method, path: str(adapter.match(path, method, return_rule=True)[0].rule)


def _django(_method: str, path: str) -> str:
    return "/" + str(sys.modules["django.urls"].resolve(path).route).lstrip("^")


class _Route(NamedTuple):
    pattern: re.Pattern[str]
    template: str
    methods: Collection[str] | None
    mounted: list[_Route] | None


class _Starlette:
    def __init__(self, app: Any) -> None:
        self._app = app
        self._count = 0
        self._table: list[_Route] = []

    def __call__(self, method: str, path: str) -> str | None:
        routes = self._app.routes
        if len(routes) != self._count:
            self._table, self._count = _table_of(routes), len(routes)
        return _find(self._table, method, path)


def _table_of(routes: Iterable[Any]) -> list[_Route]:
    # Newer FastAPI keeps included routers whole, and lists their routes through this.
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    table = []
    for route in flatten(routes):
        mounted = _table_of(route.routes) if hasattr(route, "routes") else None
        if pattern := getattr(route, "path_regex", None):
            table.append(_Route(pattern, route.path, getattr(route, "methods", None), mounted))
        elif mounted:  # a Host
            table += mounted
    return table


def _find(table: list[_Route], method: str, path: str) -> str | None:
    for_other_method = None
    for pattern, template, methods, mounted in table:
        if (match := pattern.match(path)) is None:
            continue
        if mounted is not None:
            return template + (_find(mounted, method, "/" + match["path"]) or "/{path}")
        if not methods or method in methods:
            return template
        for_other_method = for_other_method or template
    return for_other_method
