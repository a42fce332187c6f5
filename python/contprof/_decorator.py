"""`span` as a decorator. The span covers the work, not just the call that sets it up."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from contprof._native import span

Function = Callable[..., Any]


def decorate_by_own_name(span_type: type[span], function: Function) -> Function:
    return decorate(span_type(function.__qualname__), function)


def decorate(scope: span, function: Function) -> Function:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(scope, function.__func__))
    if isinstance(function, type):  # it must stay a class, so the span covers its constructor
        if inspect.isfunction(constructor := inspect.getattr_static(function, "__init__")):
            function.__init__ = decorate(scope, constructor)  # type: ignore[misc]
        return function
    if not callable(function):
        raise TypeError(f"span can decorate a function, not a {type(function).__name__}")

    def plain(*args: Any, **kwargs: Any) -> Any:
        with scope:
            return function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with scope:
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with scope:
            return (yield from function(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        # There is no `yield from` here, so pass on values and exceptions by hand.
        with scope:
            inner = function(*args, **kwargs)
            resume = inner.asend(None)
            while True:
                try:
                    item = await resume
                except StopAsyncIteration:
                    return
                try:
                    resume = inner.asend((yield item))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    resume = inner.athrow(error)

    wrapper: Function = plain
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return functools.wraps(function)(wrapper)
