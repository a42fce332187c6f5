"""What auditwheel does not check of a wheel."""

from __future__ import annotations

import re
import sys
import zipfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from release.toolchain import GLIBC, Toolchain
from release.tools import BUILD, ROOT, fresh, run

SYSTEM_LIBRARY = re.compile(r"(ld-linux[-\w]*|lib(c|m|dl|rt|pthread|gcc_s))\.so\.\d")
ENTRY_POINT = re.compile(r"PyInit__(native|standby)|InitializeInjectionNvtx\w*|ncclProfiler_v\d+")
# Each library in NOTICE, and the file with its licence.
LICENCES = {
    "Boost.Interprocess": "libboost",
    "Chart.js": "libjs-chart.js",
    "CLI11": "libcli11",
    "fmt": "libfmt",
    "libstdc++": "libstdc++",
    "LZ4": "liblz4",
    "msgpack-c": "libmsgpack-cxx",
    "nlohmann/json": "nlohmann-json3",
    "protozero": "libprotozero",
    "pybind11": "pybind11",
    "RapidJSON": "rapidjson",
    "SQLite": "libsqlite3",
    "zlib": "zlib1g",
}
RECORD = """
import contprof, os, time
contprof.start(dump_dir=".", buffer="16MiB")
with contprof.span("on " + os.confstr("CS_GNU_LIBC_VERSION")):
    time.sleep(0.3)
print(contprof.dump(), end="")
"""


def check(wheel: Path, python: Path, toolchain: Toolchain) -> None:
    folder = fresh(BUILD / "manylinux/unpacked")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    (module,) = folder.glob("contprof/_native*.so")
    (fr_dump,) = folder.glob("*.data/scripts/fr-dump")
    faults = [*_needs(module), *_needs(fr_dump), *_exports(module), *_licences(folder)]
    faults += _on_oldest_glibc(folder, python, fr_dump, toolchain)
    if faults:
        wheel.unlink()
        sys.exit("\n  ".join([f"{wheel.name} is not fit for release:", *faults]))


def _needs(binary: Path) -> list[str]:
    with binary.open("rb") as file:
        tags = list(ELFFile(file).get_section_by_name(".dynamic").iter_tags())
    libraries = [tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"]
    faults = [f"needs {name}" for name in libraries if not SYSTEM_LIBRARY.fullmatch(name)]
    faults += [f"has a {tag['d_tag']}" for tag in tags if tag["d_tag"].endswith("PATH")]
    if str(ROOT).encode() + b"/" in binary.read_bytes():
        faults.append(f"holds the path {ROOT}")
    return [f"{binary.name} {fault}" for fault in faults]


def _exports(module: Path) -> list[str]:
    with module.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        names = [symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"]
    return [f"{module.name} exports {name}" for name in names if not ENTRY_POINT.fullmatch(name)]


def _licences(folder: Path) -> list[str]:
    (texts,) = folder.glob("*.dist-info/licenses")
    table = (texts / "NOTICE").read_text().split("\n\n")[1]
    libraries = [line.split()[0] for line in table.splitlines()]
    present = {path.name for path in texts.glob("libraries/*")}
    return [f"lacks the licence of {n}" for n in libraries if LICENCES.get(n) not in present]


def _on_oldest_glibc(folder: Path, python: Path, fr_dump: Path, toolchain: Toolchain) -> list[str]:
    """Records, dumps and reads through the loader and libraries of the compiler's sysroot."""
    libraries = toolchain.sysroot / "lib64"
    loader = (libraries / f"ld-{GLIBC}.so", "--library-path", f"{libraries}:{toolchain.prefix}/lib")
    dump = run(*loader, python, "-c", RECORD, cwd=folder, capture=True)
    query = "select distinct name from events where category = 'user_annotation'"
    spans = run(*loader, fr_dump, dump, "--sql", query, cwd=folder, capture=True)
    stacks = run(*loader, fr_dump, dump, "--to", "folded", "-o", "-", cwd=folder, capture=True)
    if f"on glibc {GLIBC}" in spans and "<module>" in stacks:
        return []
    return [f"on glibc {GLIBC}, it recorded {spans!r} and {stacks!r}"]
