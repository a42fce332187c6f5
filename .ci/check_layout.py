"""Refuses a C++ include that runs the wrong way, and a folder with more than one namespace."""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# Each may include itself and those before it in its list. docs/architecture.md says what they hold.
SHARED = ["base", "recorder", "dump"]
HOST = [*SHARED, "triggers", "runtime", "python/native"]
TOOL = [
    *SHARED,
    *(f"fr_dump/{name}" for name in ("model", "input", "select", "analysis", "output", "cli")),
]


def layer_of(folder: str) -> str | None:
    return next((layer for layer in HOST + TOOL if f"{folder}/".startswith(f"{layer}/")), None)


def may_include(layer: str, other: str) -> bool:
    order = HOST if layer in HOST else TOOL
    return other in order[: order.index(layer) + 1]


def faults_in(root: Path) -> Iterator[str]:
    includes: dict[str, set[str]] = defaultdict(set)
    namespaces: dict[str, set[str]] = defaultdict(set)
    for top in sorted({layer.split("/")[0] for layer in HOST + TOOL}):
        for path in sorted((root / top).rglob("*")):
            if path.suffix not in (".h", ".c", ".cpp"):
                continue
            file = path.relative_to(root)
            folder, text = str(file.parent), path.read_text()
            if (layer := layer_of(folder)) is None:
                yield f"{file} is in no layer; move it, or add its folder to .ci/check_layout.py"
                continue
            namespaces[folder].update(re.findall(r"^namespace (contprof\S*) \{", text, re.M))
            for header in re.findall(r'^#include "(.+)/[^/]+"', text, re.M):
                if header == folder or header == "contprof":  # the latter is the public header's
                    continue
                includes[folder].add(header)
                if not may_include(layer, layer_of(header) or header):
                    yield f"{file} includes from {header}/; move what it needs to a lower layer"
    try:
        graphlib.TopologicalSorter(includes).prepare()
    except graphlib.CycleError as cycle:
        folders = ", ".join(cycle.args[1][1:])
        yield f"these folders include each other: {folders}; move what they share below both"
    for folder, names in namespaces.items():
        if len(names) > 1:
            yield f"{folder}/ opens {' and '.join(sorted(names))}; use one, or split the folder"


if __name__ == "__main__":
    sys.exit("\n".join(faults_in(Path(sys.argv[1]))) or 0)
