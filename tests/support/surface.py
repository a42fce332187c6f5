"""Lists what the installed contprof offers, a line for each thing that a user can rely on.

As a program, it adds those that the user docs show to tests/fixtures/released.txt. That is a step
of a release.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import inspect
import json
import re
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import contprof
from support.sandbox import CONTPROF, FR_DUMP, Sandbox

ROOT = Path(__file__).resolve().parents[2]
RELEASED = ROOT / "tests/fixtures/released.txt"
DUMP = ROOT / "tests/fixtures/format1/dump.frd"
LIBRARY = ROOT / "build/prefix/lib/libcontprof.so"
MODULES = ("contprof", "contprof.asgi", "contprof.wsgi", "contprof.prometheus")


def _output(*command) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def _callable(name: str, thing) -> Iterator[str]:
    yield name
    if inspect.isclass(thing):
        for member in dir(thing):
            if not member.startswith("_"):
                yield from _callable(f"{name}.{member}", getattr(thing, member))
        thing = thing.__init__ if name.endswith("Middleware") else None  # users make no others
    if not inspect.isfunction(thing):  # the native ones have no signature
        return
    required = []
    parameters = [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind)
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"{name}({stars or parameter.name + default})"
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name} takes {parameter.name} in place {place}"
        required += [] if stars or default else [parameter.name]
    yield f"{name} requires {', '.join(required) or 'nothing'}"


def python(_box: Sandbox) -> Iterator[str]:
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            full_name = f"{module.__name__}.{name}"
            yield from _callable(full_name, thing) if callable(thing) else [full_name]
    tables = contprof.load(DUMP)
    yield from _callable("Tables", type(tables))
    yield from _callable("Table", type(tables.events))
    package = importlib.metadata.distribution("contprof")
    yield from (f"entry point {point.group}:{point.name}" for point in package.entry_points)
    yield from (f"extra {name}" for name in package.metadata.get_all("Provides-Extra"))


def flags_in(help_text: str) -> Iterator[str]:
    for names in re.findall(r"^  (-[-\w]+(?:, ?-[-\w]+)*)", help_text, re.MULTILINE):
        yield from re.split(", ?", names)


def command(_box: Sandbox) -> Iterator[str]:
    """The flags of `contprof run` are also the options of start(), and the variables."""
    for words in ([], ["run"], ["ctl"], ["doctor"]):
        text = _output(CONTPROF, *words, "--help")
        yield from (" ".join(["contprof", *words, flag]) for flag in flags_in(text))
        if words == ["ctl"]:
            actions = re.search(r"\w+(\|\w+)+", text)[0].split("|")
            yield from (f"contprof ctl {action}" for action in actions)
    text = _output(FR_DUMP, "--help")
    yield from (f"fr-dump {flag}" for flag in flags_in(text))
    for flag, choices in re.findall(r"^  (--\w+) [^:]*?:\n +([-\w]+(?:, [-\w]+)+)$", text, re.M):
        yield from (f"fr-dump {flag} {choice}" for choice in choices.split(", "))


def _keys(value, path: str, depth: int) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]", depth)
    elif isinstance(value, dict) and depth:
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _keys(item, f"{path}.{key}", depth - 1)


def output(box: Sandbox) -> Iterator[str]:
    """The keys of JSON, and the columns of tables."""
    result = box.run("contprof.start(stream_dir='stream'); report(stats=contprof.stats())")
    yield from _keys(result.values["stats"], "stats", 2)
    yield from _keys(box.summary(DUMP), "summary", 2)
    yield from _keys(json.loads(box.fr_dump(DUMP, "--explain", "--json").stdout), "explanation", 2)
    box.fr_dump(DUMP, "-o", box.folder / "tables.sqlite")
    with contextlib.closing(sqlite3.connect(box.folder / "tables.sqlite")) as database:
        query = (
            "select t.name, c.name from sqlite_master t, pragma_table_info(t.name) c "
            "where t.type in ('table', 'view') and t.name not like '\\_%' escape '\\'"
        )
        yield from (f"sqlite {table}.{column}" for table, column in database.execute(query))
    for name, table in contprof.load(DUMP).items():
        yield from (f"load {name}.{column}" for column in table.columns)


def metric(box: Sandbox) -> Iterator[str]:
    result = box.run("""
        import prometheus_client, contprof.prometheus
        contprof.start()
        contprof.prometheus.register(registry := prometheus_client.CollectorRegistry())
        samples = [sample for family in registry.collect() for sample in family.samples]
        report(metrics=[f"{sample.name}{{{','.join(sample.labels)}}}" for sample in samples])
    """)
    yield from (name for name in result.values["metrics"] if "_created" not in name)


def _symbols(library: Path | str) -> list[str]:
    return _output("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()


def module_symbol(_box: Sandbox) -> list[str]:
    return _symbols(contprof._native.__file__)


def library_symbol(_box: Sandbox) -> list[str]:
    return _symbols(LIBRARY)


PARTS = {p.__name__: p for p in (python, command, output, metric, module_symbol, library_symbol)}


def offered(part: str, box: Sandbox) -> set[str]:
    return {f"{part}: {line}" for line in PARTS[part](box)}


def is_documented(line: str, docs: str) -> bool:
    """Whether the docs show the name that a line is about. Programs link to symbols unseen."""
    part, thing = line.split(": ", 1)
    if part.endswith("_symbol") or thing.startswith("entry point"):
        return True
    if part == "python":
        thing = re.sub(r" requires .*| in place .*|=.*|\(\*+\)", "", thing)
    name = re.findall(r"[-\w]+", thing.partition("{")[0])[-1]
    # An option is documented once, for start(), the environment and `contprof run`.
    spellings = {name, name.removeprefix("--").replace("-", "_")}
    return any(re.search(rf"(?<!\w){re.escape(one)}(?!\w)", docs) for one in spellings)


def user_docs(root: Path) -> str:
    pages = [root / "README.md", *root.glob("docs/**/*.md"), *root.glob("examples/*.py")]
    return "\n".join(page.read_text() for page in pages if page.name != "architecture.md")


if __name__ == "__main__":
    lines = set(RELEASED.read_text().splitlines())
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as sandbox:
        today = set().union(*(offered(part, sandbox) for part in PARTS))
    docs = user_docs(ROOT)
    lines |= {line for line in today if is_documented(line, docs)}
    RELEASED.write_text("".join(f"{line}\n" for line in sorted(lines)))
