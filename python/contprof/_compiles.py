"""Records torch.compile's work, once the program has imported it.

torch's own compile callbacks are not used: they name neither the function nor the reason, skip
a compilation that overlaps another, and are erased by `torch._dynamo.reset()`. Instead this
wraps `compile_context`, which torch enters around each compilation. That leaves no frame of
ours on the stack meanwhile, so torch's messages and tracebacks stay as they are.
"""

from __future__ import annotations

import functools
import re
import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from contprof import _imports, _native, _whole_graphs
from contprof._settings import utf8

Fields = list[tuple[str, bytes | int]]

_FORWARD = "torch._dynamo.convert_frame"
_BACKWARD = "torch._functorch._aot_autograd.runtime_wrappers"
_REASON_FINDERS = (
    "get_and_maybe_log_recompilation_reason",
    "get_and_maybe_log_recompilation_reasons",
)
_AFTER_A_BREAK = r"^torch_dynamo_resume_in_(.+)_at_\d+$"

_this_thread = threading.local()
# A backward pass is compiled later, in the context of its forward pass.
_functions: weakref.WeakKeyDictionary[Any, Fields] = weakref.WeakKeyDictionary()


def watch() -> None:
    _imports.now_and_during_imports("torch", _hook_dynamo)


def _hook_dynamo(_importing: str) -> bool:
    module = sys.modules.get(_FORWARD)
    if module is None:
        return False
    if _wrap_context(module, _forward_fields):
        _wrap_context(sys.modules.get(_BACKWARD), _backward_fields)
        return True
    if getattr(getattr(module, "__spec__", None), "_initializing", False):
        return False
    if _native.is_armed() and _native.wants_torch():
        _native.say(b"torch.compile is not recorded: this torch's is new; upgrade contprof")
    return True


def _wrap_context(
    module: ModuleType | None, describe: Callable[[FrameType, Any], Fields | None]
) -> bool:
    original = getattr(module, "compile_context", None)
    if module is None or original is None or hasattr(original, "__contprof__"):
        return original is not None

    @functools.wraps(original)
    def compile_context(*args: Any, **kwargs: Any) -> Any:
        inner = original(*args, **kwargs)
        with _native.suppress_own_errors():
            _prepare_dynamo(sys._getframe(1))
        with _native.suppress_own_errors():  # another version, or a context with no weak reference
            if _native.is_armed() and (fields := describe(sys._getframe(1), args[0])):
                return _Compilation(inner, fields)
        return inner

    compile_context.__contprof__ = True  # type: ignore[attr-defined]
    vars(module)["compile_context"] = compile_context
    return True


def _prepare_dynamo(caller: FrameType) -> None:
    if caller.f_code.co_name == "_compile":
        own = (_prepare_dynamo, _backward_fields, _wrap_context, *vars(_Compilation).values())
        for function in (caller.f_globals["compile_context"], *own):
            _hide_from_dynamo(function)
        outer = caller.f_back
        while outer is not None and outer.f_code is not caller.f_code:
            outer = outer.f_back
        if outer is None:  # else this one would change the mode for the rest of that one
            _whole_graphs.prepare(caller.f_locals["one_graph"])
    elif caller.f_code.co_name == "fullgraph_capture":  # export, and compiling ahead of time
        _whole_graphs.prepare(True)


def _forward_fields(caller: FrameType, context: Any) -> Fields | None:
    if caller.f_code.co_name != "_compile":
        return None
    _hook_reasons(caller.f_globals)
    code = caller.f_locals["code"]
    if code.co_filename.endswith("external_utils.py"):  # torch's stand-in for what it would skip
        with _native.suppress_own_errors():
            inner = caller.f_locals["locals"]["fn"]
            code = getattr(inner, "forward", inner).__code__
    fields: Fields = [
        ("function", utf8(re.sub(_AFTER_A_BREAK, r"\1", code.co_name))),
        ("file", utf8(code.co_filename)),
        ("line", code.co_firstlineno),
    ]
    _functions[context] = fields
    _this_thread.names = code.co_names
    return fields


def _backward_fields(_caller: FrameType, context: Any) -> Fields:
    forward = _functions.get(context, []) if context is not None else []
    return [*forward, ("phase", b"backward")]


def _hook_reasons(dynamo: dict[str, Any]) -> None:
    """This has to wait until dynamo is imported in full."""
    for name in _REASON_FINDERS:
        if name in dynamo and not hasattr(dynamo[name], "__contprof__"):
            dynamo[name] = _noting_reason(dynamo[name])


def _hide_from_dynamo(function: Any) -> None:
    """A compiled function may call backward(), and dynamo then looks at each new frame."""
    with _native.suppress_own_errors():
        sys.modules["torch._dynamo.eval_frame"].skip_code(function.__code__)


def _noting_reason(find_reasons: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(find_reasons)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            reasons = find_reasons(*args, **kwargs)
        except BaseException as error:
            if error.__traceback__ is not None:  # from Python 3.11, this leaves no trace of us
                error.with_traceback(error.__traceback__.tb_next)
            raise
        with _native.suppress_own_errors():
            from contprof._guards import without_data  # here, to keep the import quick

            reason = without_data(reasons[0], _this_thread.names) if reasons else "unknown"
            _this_thread.compilation.set_reason(reason)
        return reasons

    wrapper.__contprof__ = True  # type: ignore[attr-defined]
    return wrapper


class _Compilation:
    def __init__(self, inner: Any, fields: Fields) -> None:
        self._inner = inner
        self._fields = fields

    def __enter__(self) -> Any:
        entered = self._inner.__enter__()
        self._range = _native.begin_compile(self._fields)
        self._outer = getattr(_this_thread, "compilation", None)
        _this_thread.compilation = self
        return entered

    def __exit__(self, *exception: object) -> Any:
        try:
            return self._inner.__exit__(*exception)
        finally:
            _this_thread.compilation = self._outer
            self._range.end()
            # This compilation may have been the first to import it.
            _wrap_context(sys.modules.get(_BACKWARD), _backward_fields)

    def set_reason(self, reason: str) -> None:
        self._range.relabel("recompile", [*self._fields, ("reason", utf8(reason))])
