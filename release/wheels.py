"""Builds the sdist, and from it a manylinux wheel for each CPython."""

from __future__ import annotations

import re
import shutil
import sys
import tarfile
from collections.abc import Iterable
from pathlib import Path

from release import audit
from release.toolchain import GLIBC, HEADERS, Toolchain
from release.tools import BUILD, PYTHONS, ROOT, conda_python, fresh, run, say, uv

WORK = BUILD / "manylinux"
OUTPUT = ROOT / "dist/release"


def main(versions: list[str]) -> None:
    if not set(versions) <= set(PYTHONS):
        sys.exit(f"usage: ./dev manylinux [VERSION...], out of {' '.join(PYTHONS)}")
    build(versions or PYTHONS)
    say("Built and audited")
    print(*sorted(OUTPUT.glob("contprof-*")), sep="\n")


def build(versions: Iterable[str]) -> dict[str, Path]:
    toolchain = Toolchain()
    fresh(WORK)
    source = _unpacked_sdist()
    licences = _gather_licences(toolchain)
    wheels = {}
    for version in versions:
        python = conda_python(version)
        say(f"Building the wheel for CPython {version}")
        wheels[version] = _repair(_compile(source, python, toolchain, licences), toolchain)
        audit.check(wheels[version], python, toolchain)
    return wheels


def _unpacked_sdist() -> Path:
    say("Building the sdist")
    uv("build", "--sdist", "--no-build-isolation", "--python", sys.executable, "-o", fresh(OUTPUT))
    (sdist,) = OUTPUT.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(WORK, filter="data")
    return (WORK / sdist.name.removesuffix(".tar.gz")).rename(WORK / "source")


def _gather_licences(toolchain: Toolchain) -> Path:
    """The text for each library in NOTICE, from the very package that is compiled in."""
    folder = fresh(WORK / "licences")
    for package in (*HEADERS, "libjs-chart.js"):
        shutil.copy(f"/usr/share/doc/{package}/copyright", folder / package.removesuffix("-dev"))
    # libboost-dev only leads to the real package, whose file spends 2 MB on naming each header.
    boost = next(Path("/usr/share/doc").glob("libboost[0-9]*-dev/copyright")).read_text()
    (folder / "libboost").write_text(re.search(r"^License: BSL-1.0\n( .*\n)+", boost, re.M)[0])
    for cited in ("Apache-2.0", "GPL-3"):
        shutil.copy(f"/usr/share/common-licenses/{cited}", folder)
    exception = toolchain.prefix / "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION"
    shutil.copy(exception, folder / "libstdc++")
    return folder


def _compile(source: Path, python: Path, toolchain: Toolchain, licences: Path) -> Path:
    uv("pip", "install", "--python", python, "--group", "build")
    (pybind11,) = python.parent.parent.glob("lib/python3.??/*/pybind11-*/licenses/LICENSE")
    shutil.copy(pybind11, licences / "pybind11")
    settings = {
        # The same folder each time, so that ccache reuses all but python/native.
        "build-dir": fresh(WORK / "cmake"),
        "cmake.define.CONTPROF_LICENCES": licences,
    }
    flags = [f"-C{name}={value}" for name, value in settings.items()]
    flags += ["-q", "--no-deps", "--no-build-isolation", "-w", fresh(WORK / "raw")]
    run(python, "-m", "pip", "wheel", *flags, source, env=toolchain.environment)
    (wheel,) = (WORK / "raw").iterdir()
    return wheel


def _repair(wheel: Path, toolchain: Toolchain) -> Path:
    """auditwheel refuses a wheel that needs more of the system than its policy allows."""
    policy = f"manylinux_{GLIBC.replace('.', '_')}_{toolchain.machine}"
    flags = ("--plat", policy, "--only-plat", "-w", OUTPUT)
    run(sys.executable, "-m", "auditwheel", "repair", *flags, wheel)
    return OUTPUT / wheel.name.replace(f"linux_{toolchain.machine}", policy)
