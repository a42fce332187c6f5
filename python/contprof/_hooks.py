"""Wraps another project's methods, so that nothing we get wrong about them can reach it."""

from __future__ import annotations

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from contprof import _native
from contprof._settings import utf8

Hook = Callable[..., Any]

_NO_SPAN = nullcontext()


def _drop_own_frame(error: BaseException) -> None:
    if error.__traceback__ is not None:  # from Python 3.11, this leaves no trace of us
        error.with_traceback(error.__traceback__.tb_next)


class Feature:
    """Hooks that stand or fall together. The first failure is said, and turns them all off."""

    def __init__(self, what: str, clean_up: Callable[[], object] | None = None) -> None:
        self.is_on = True
        self._what = what
        self._clean_up = clean_up

    def call(self, hook: Hook | None, /, *args: Any, **kwargs: Any) -> Any:
        if hook is None or not self.is_on:
            return None
        try:
            return hook(*args, **kwargs)
        except Exception as error:
            if _native.is_interruption(error):
                raise
            self.is_on = False
            # Other errors' messages can quote a request.
            is_about_code = isinstance(error, (AttributeError, ImportError, TypeError))
            cause = error if is_about_code else type(error).__name__
            lack = f"{self._what} are not recorded in this version ({cause})"
            _native.say(utf8(f"{lack}; try a newer contprof"))
            if self._clean_up is not None:
                with _native.suppress_own_errors():
                    self._clean_up()
            return None

    def wrap(
        self, owner: object, name: str, before: Hook | None = None, after: Hook | None = None
    ) -> None:
        """Both take the method's arguments, and `after` first takes its result.

        `before` may return a span to put around the call. `owner` is a class, a module,
        "module:Class" or "module".
        """
        self.call(self._wrap, owner, name, before, after)

    def wrap_function(self, module: str, name: str, before: Hook) -> None:
        """The same, also in the modules of that package that have imported it already."""
        self.call(self._wrap_function, module, name, before)

    def _wrap_function(self, module: str, name: str, before: Hook) -> None:
        original = getattr(owner := pkgutil.resolve_name(module), name)
        self._wrap(owner, name, before, None)
        package = module.partition(".")[0] + "."
        for other_name, other in list(sys.modules.items()):
            if (
                other_name.startswith(package)
                and getattr(other, "__dict__", {}).get(name) is original
            ):
                setattr(other, name, getattr(owner, name))

    def _wrap(self, owner: Any, name: str, before: Hook | None, after: Hook | None) -> None:
        if isinstance(owner, str):
            owner = pkgutil.resolve_name(owner)
        found = inspect.getattr_static(owner, name, None)
        original = found.__func__ if isinstance(found, classmethod) else found
        if not inspect.isfunction(original):
            raise TypeError(f"{owner.__name__} has no function {name}")
        if self in (features := getattr(original, "_contprof_features", ())):
            return
        call = self.call

        def hooked(*args: Any, **kwargs: Any) -> Any:
            try:
                with call(before, *args, **kwargs) or _NO_SPAN:
                    result = original(*args, **kwargs)
            except BaseException as error:
                _drop_own_frame(error)
                raise
            call(after, result, *args, **kwargs)
            return result

        async def hooked_coroutine(*args: Any, **kwargs: Any) -> Any:
            try:
                with call(before, *args, **kwargs) or _NO_SPAN:
                    result = await original(*args, **kwargs)
            except BaseException as error:
                _drop_own_frame(error)
                raise
            call(after, result, *args, **kwargs)
            return result

        wrapper = hooked_coroutine if inspect.iscoroutinefunction(original) else hooked
        functools.update_wrapper(wrapper, original)
        vars(wrapper)["_contprof_features"] = (*features, self)
        setattr(owner, name, classmethod(wrapper) if found is not original else wrapper)
