"""Cross-compiles everything for aarch64, and runs a part of the tests under qemu-user."""

from __future__ import annotations

import shlex
import shutil
import sys
from pathlib import Path

import pybind11

from release.toolchain import Toolchain
from release.tools import BUILD, ROOT, conda, files_of_tests, fresh, run, say, uv

WORK = BUILD / "aarch64"
PYTHON = "3.12"
# The others take too long when emulated, or fork beside threads, which can crash qemu.
CPP_TESTS = "clock_bounds encoding frd incidents monitor options ranges segment short_way text"
FORKING_CASES = "log:*,segment: a limit*"
PYTHON_TESTS = "spans span_methods"


def main(arguments: list[str]) -> None:
    if arguments:
        sys.exit("usage: ./dev aarch64")
    toolchain = Toolchain("aarch64")
    prefix = conda("python-aarch64", "--platform", toolchain.platform, f"python={PYTHON}")
    WORK.mkdir(parents=True, exist_ok=True)
    programs = fresh(prefix / "emulated")
    python = _emulated(prefix / "bin/python", programs, toolchain)
    say("Compiling for aarch64")
    _compile(toolchain, python)
    _emulated(WORK / "fr-dump", programs, toolchain)
    say("C++ tests under qemu")
    sources = ",".join(f"*/{name}_test.cpp" for name in CPP_TESTS.split())
    chosen = (f"--source-file={sources}", f"--test-case-exclude={FORKING_CASES}")
    run(_emulated(WORK / "tests/cpp-tests", programs, toolchain), *chosen)
    say("Python tests under qemu")
    _install(prefix / f"lib/python{PYTHON}/site-packages")
    files = files_of_tests(PYTHON_TESTS.split())
    run(python, "-m", "pytest", "-q", *files)


def _emulated(program: Path, folder: Path, toolchain: Toolchain) -> Path:
    """A script that stands for the program, also as sys.executable, so no binfmt is needed."""
    script = folder / program.name
    qemu = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", toolchain.sysroot, "-0", script, program]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, qemu))} "$@"\n')
    script.chmod(0o755)
    return script


def _compile(toolchain: Toolchain, python: Path) -> None:
    settings = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_BUILD_TYPE": "Debug",
        "CMAKE_CXX_FLAGS_DEBUG": "-O0 -Werror",
        "CONTPROF_TESTS": "ON",
        "CONTPROF_PYTHON": "ON",
        "Python_EXECUTABLE": python,
        "Python_INCLUDE_DIR": python.parent.parent / f"include/python{PYTHON}",
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    environment = toolchain.environment
    environment["LDFLAGS"] += " -static-libstdc++ -static-libgcc"
    run("cmake", "-B", WORK, "--log-level=WARNING", *flags, env=environment, capture=True)
    targets = ("contprof", "fr-dump", "_native", "cpp-tests")
    run("cmake", "--build", WORK, "--target", *targets, "--", "--quiet")


def _install(site: Path) -> None:
    target = ("--python-platform", "aarch64-manylinux_2_28", "--python-version", PYTHON)
    uv("pip", "install", *target, "--target", site, "pytest", "msgpack", "lz4")
    shutil.copytree(ROOT / "python/contprof", fresh(site / "contprof"), dirs_exist_ok=True)
    (module,) = WORK.glob("_native*.so")
    shutil.copy(module, site / "contprof/_native.so")
