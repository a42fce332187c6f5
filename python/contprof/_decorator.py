"""`span` as a decorator. The span covers the work, not just the call that sets it up."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from contprof._native import span

Function = Callable[..., Any]


def decorate_by_own_name(span_type: type[span], function: Function) -> Function:
    return decorate(span_type(function.__qualname__), function)


def decorate(scope: span, function: Function) -> Function:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(scope, function.__func__))
    if isinstance(function, types.MethodType):  # a copy of its object must get a method of its own
        return types.MethodType(decorate(scope, function.__func__), function.__self__)
    if isinstance(function, getattr(sys.modules.get("torch.nn"), "Module", ())):
        module: Any = function  # its parent must still find its parameters
        module.forward = decorate(scope, module.forward)
        return function
    if isinstance(function, type):  # it must stay a class, so the span covers its constructor
        if inspect.isfunction(constructor := inspect.getattr_static(function, "__init__")):
            function.__init__ = decorate(scope, constructor)  # type: ignore[misc]
        return function
    if not callable(function):
        raise TypeError(f"span can decorate a function, not a {type(function).__name__}")
    return _wrap(scope, function)


def _call(scope: span, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    with scope:
        return function(*args, **kwargs)


def _wrap(scope: span, function: Function) -> Function:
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
                    item = [await resume]  # taken out again, so that the caller can free it
                except StopAsyncIteration:
                    return
                try:
                    resume = inner.asend((yield item.pop()))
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
    elif not hasattr(function, "__qualname__"):  # an object, which is pickled and copied by value
        return _imitate(functools.partial(_call, scope, function), function)

    # torch.compile keeps its cache, its limit and what it knows of shapes for each code and name.
    code = wrapper.__code__
    flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    wrapper.__code__ = code.replace(
        co_name=f"span({getattr(function, '__qualname__', '')})",
        co_flags=code.co_flags | flags & inspect.CO_ITERABLE_COROUTINE,
    )
    return _imitate(wrapper, function)


def _imitate(wrapper: Function, function: Function) -> Function:
    """It also gets the methods of a callable object, such as the cache_clear() of lru_cache."""
    for name, member in vars(type(function)).items():
        if not name.startswith("_") and callable(member):
            setattr(wrapper, name, getattr(function, name))
    return functools.update_wrapper(wrapper, function)
