"""Starting, stopping, rules and dumps."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from contprof import (
    _bytecode,
    _callbacks,
    _children,
    _compiles,
    _crashes,
    _gpu,
    _imports,
    _jobs,
    _lifetime,
    _loaders,
    _native,
    _nvtx,
    _process_groups,
    _threads,
    _torch,
    _training,
    _values,  # noqa: F401 - the native code would import it inside a span, and take a lock
)
from contprof._settings import default, to_settings, utf8

if TYPE_CHECKING:
    from datetime import timedelta

    Duration = str | float | timedelta
    Folder = str | os.PathLike[str]


def start(
    window: Duration = default("5m"),
    buffer: str | int = default("128MiB"),
    dump_dir: Folder = default("contprof-dumps"),
    sample_hz: float | str = default("auto"),
    dump_signal: str | int | None = default("SIGUSR2"),
    ring_dir: Folder | None = default(None),
    shapes: bool = default(False),
    max_overhead: float | str | None = default(None),
    stream_dir: Folder | None = default(None),
    stream_max: str | int = default("2GiB"),
    dump_max: str | int = default("2GiB"),
    *,
    memory_by_op: bool = default(False),
    on_dump: Callable[[Path], object] | str | None = default(None),
    explain: bool = default(True),
    on_incident: Callable[[Path], object] | str | None = default(None),
    labels: dict[str, Any] | str | None = default(None),
    **more: object,
) -> None:
    """Start recording.

    An option that is left out comes from the environment (`CONTPROF_BUFFER`), or else has the
    default shown. While recording, this starts afresh if an option changes, and else does
    nothing. `max_overhead` is a percentage of the program's time, above which ops and kernels
    are recorded only in slices. `on_dump` is a shell command, or a function that takes each
    dump's path. With `explain`, a child process explains each incident, and `on_incident` is given
    the path of that JSON. `labels`, such as "model=llama,zone=a", travel in every dump.

    Raises ValueError for a wrong option, and OSError if there is no room for the ring.
    """
    arguments = dict(locals())
    del arguments["more"]
    if _native.is_disabled():
        return
    callbacks = {name: arguments[name] for name in _callbacks.FEEDS if callable(arguments[name])}
    settings = to_settings(arguments | dict.fromkeys(callbacks) | more)
    _native.check_options(settings)
    for option in _callbacks.FEEDS.keys() & settings:  # before the start recovers dead rings
        _callbacks.use(option, callbacks.get(option))
    _start(settings)


def _start(settings: dict[str, bytes]) -> None:
    _bytecode.describe()
    if not settings.get("job") and not _native.job():
        settings["job"] = utf8(_jobs.default_id())
    _children.settle_role()
    _gpu.watch_for_profilers()
    _imports.now_and_during_imports("memray", _make_way_for_memray)
    _native.start(settings, _program_name(), _gpu.torch_is_installed(), _gpu.cupti_folders())
    _jobs.pass_on_to_children(os.fsdecode(_native.job()))
    _lifetime.watch()
    _crashes.watch()
    _threads.record_names()
    _torch.attach_now_or_on_import()
    if _native.wants_torch():
        _compiles.watch()
        _loaders.watch()
        _training.watch()
    _process_groups.watch()
    if _native.source_status("nvtx") == "on":
        _nvtx.look_after_package()


def _make_way_for_memray(importing: str) -> bool:
    """Its hooks write to its file from any thread that allocates, and so from the recorder's."""
    is_there = bool(importing) or sys.modules.get("memray") is not None
    if is_there:
        _native.share_files("Memray")
    return is_there


def _program_name() -> bytes:
    # Only the script: arguments can hold secrets.
    words = getattr(sys, "orig_argv", [])
    script = (getattr(sys, "argv", None) or [""])[0]
    module = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", None)
    if script == "-m" and len(words) >= len(sys.argv):  # the module is still being looked for
        module = words[-len(sys.argv)]
    name = module or os.path.basename(script)
    return utf8("python" if name in ("", "-", "-c") else name)


def stop() -> None:
    """Write any dump that is due, drop the rules and free the ring."""
    _native.stop(False)
    _callbacks.finish()


class _AfterLastExitHandler:
    """Python next resets each signal that it handles, and may then take a second to end."""

    # Set only at exit, since a forked child may drop its exit handlers and go on.
    dump_signal = 0

    def __del__(self) -> None:
        with _native.suppress_own_errors():
            if self.dump_signal and callable(signal.getsignal(self.dump_signal)):
                signal.signal(self.dump_signal, signal.SIG_IGN)


def _stop_at_exit(freed_later: _AfterLastExitHandler) -> None:
    if _native.is_running():
        freed_later.dump_signal = _native.dump_signal()
    _crashes.report_missed()
    _native.stop(True)
    _callbacks.finish()


if not _native.is_disabled():
    # Registered on import, so that it runs after most other handlers, and before the interpreter
    # that the sampler reads is taken apart.
    atexit.register(_stop_at_exit, _AfterLastExitHandler())
    # Builds the idle recorder. NVTX attaches to an inherited NVTX_INJECTION64_PATH only after that.
    _native.is_running()
    # This may be the parent or a child of those that record. To gunicorn's master, the signal
    # means an upgrade.
    if "gunicorn.arbiter" not in sys.modules:
        _native.stand_by()
    # Also with no recording, or a span in a compiled function would fail just when that is off.
    _compiles.watch()


class TriggerHandle:
    """A rule that is in force."""

    def __init__(self, rule: int | None) -> None:
        self._rule = rule

    def remove(self) -> None:
        """End the rule. A breach that has happened already is still dumped."""
        if self._rule is not None:
            _native.remove_rule(self._rule)


def trigger_on(
    latency_ms: Duration = default(None),
    *,
    auto: bool = default(False),
    stall_s: Duration = default(None),
    outliers: bool | float = default(False),
    collective_timeout_s: Duration = default(None),
    memory: float | str | None = default(None),
    slowdown: float | str | None = default(None),
    span: str | None = None,
    after_s: Duration = default(1),
    cooldown_s: Duration = default(60),
    **more: object,
) -> TriggerHandle:
    """Dump when work is slow or stuck, or memory is running out. Starts the recorder if needed.

    `latency_ms`: it takes longer than this. The dump is written `after_s` after it ends, or
    10 s after the breach if it goes on. `outliers`: the same, for work that takes 5 times, or
    this many times, as long as is usual for its name. `stall_s`: it is open and has not advanced
    for this long. That is dumped at once, and once for each hang.

    Watches every span, step and observation, and every outermost torch op or record_function
    range; or, with `span`, whatever has that name or matches that wildcard.

    `collective_timeout_s`: a collective has not completed after this long, which dumps every
    rank. It takes the place of the limit in force, which is 60 s by default; "off" lifts that.

    `memory`: this percentage of the memory limit is in use, or steady growth is heading for it.

    `slowdown`: steps or requests have lastingly become this many percent slower.

    `auto`: stalls, outliers, slowdowns, memory and counters that are not finite, with limits that
    it learns. A limit that is given beside it takes the place of the learnt one.
    """
    if _native.is_disabled():
        return TriggerHandle(None)
    limits: dict[str, object] = {"latency_ms": latency_ms, "stall_s": stall_s, "outliers": outliers}
    limits |= {"collective_timeout_s": collective_timeout_s, "memory": memory}
    limits |= {"slowdown": slowdown, "auto": auto}
    manner: dict[str, object] = {"span": span, "after_s": after_s, "cooldown_s": cooldown_s}
    settings = to_settings(limits | manner | more)
    _native.check_rule(settings)
    if not _native.is_running():
        start()
    return TriggerHandle(_native.add_rule(settings))


@contextlib.contextmanager
def expect_slow() -> Iterator[None]:
    """Time spent in this block counts against no rule, on any thread."""
    token = _native.enter_slow()
    try:
        yield
    finally:
        _native.leave_slow(token)


def dump(reason: str = "") -> Path | None:
    """Write a dump, and return its path once it is complete.

    Never raises, since it is often called while handling another failure. If there is no dump
    it returns None, and a line on stderr says why.
    """
    pending = _native.dump(utf8("" if reason is None else reason))
    while (path := pending.wait(100)) is None:  # in steps, so that Ctrl-C works
        pass
    return Path(os.fsdecode(path)) if path else None


def stats() -> dict[str, Any]:
    """What the ring holds, what it has lost, and which sources are on."""
    result: dict[str, Any] = json.loads(_native.stats())
    return result
