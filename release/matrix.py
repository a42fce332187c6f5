"""Tests the manylinux wheels on each CPython, and on the oldest and the newest torch."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from release import wheels
from release.tools import BUILD, PYTHONS, ROOT, conda_python, files_of_tests, run, say, uv

# The tests of all that depends on the version of the interpreter, or on that of torch.
OF_PYTHON = (
    "sampler thread_states tasks spans span_methods step_loops stalls gc crashes children "
    "transparency dump_signal"
)
OF_TORCH = "torch op_details compiles guards collectives groups_by_hand budget"
NEEDING_NO_TORCH = "not gpu_memory and not loader_workers"
PACKAGES = ("pytest", "pytest-xdist", "msgpack", "lz4", "anyio", "uvloop", "psutil")
_DESCRIBE = """
import platform, sys, sysconfig
if sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED"):
    print(platform.python_version(), end="")
"""
_TORCH_VERSION = """
import importlib.metadata as m
print(*{d.version for d in m.distributions(name="torch")}, end="")
"""


@dataclass
class Cell:
    python: Path
    release: str  # such as 3.12.1
    torch: str | None = None  # to install
    borrows: bool = False  # the packages that the interpreter has

    @property
    def version(self) -> str:
        return self.release.rpartition(".")[0]


def main(interpreters: list[str]) -> None:
    cells = [_given(name) for name in interpreters] or _standard_cells()
    built = wheels.build(dict.fromkeys(cell.version for cell in cells))
    results = [test(cell, built[cell.version]) for cell in cells]
    say("Results")
    for title, has_passed in results:
        print(f"{'passed' if has_passed else 'FAILED'}  {title}")
    sys.exit(not all(has_passed for _, has_passed in results))


def _cell(python: Path | str) -> Cell | None:
    """None unless this runs, and is a CPython for which there is a wheel."""
    try:
        answer = subprocess.run([python, "-c", _DESCRIBE], capture_output=True, text=True)
    except OSError:
        return None
    cell = Cell(Path(python).absolute(), answer.stdout)
    return cell if cell.version in PYTHONS else None


def _given(name: str) -> Cell:
    cell = _cell(shutil.which(name) or name)
    if not cell:
        sys.exit(f"{name} is not a CPython {PYTHONS[0]} to {PYTHONS[-1]} with the GIL.")
    cell.borrows = True
    return cell


def _find(version: str) -> Cell:
    """Prefers one of this machine's, as it is seldom the patch release of the wheel's build."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    places = [*sorted(pyenv.glob(f"versions/{version}.*/bin")), *map(Path, os.get_exec_path())]
    found = (_cell(place / f"python{version}") for place in places)
    return next(filter(None, found), None) or _cell(conda_python(version))


def _standard_cells() -> list[Cell]:
    cells = [_find(version) for version in PYTHONS]
    oldest = re.search(r'"torch>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]
    cells[0].torch = f"torch=={oldest}"
    cells[-1].torch = "torch"
    return cells


def _environment(cell: Cell, wheel: Path) -> Path:
    folder = BUILD / "matrix" / cell.version
    python = folder / "bin/python"
    uv("venv", "--clear", "--python", cell.python, folder)
    torch = [cell.torch, "numpy", "setuptools"] if cell.torch else []
    uv("pip", "install", "--python", python, wheel, *PACKAGES, *torch)
    if cell.borrows:
        # --system-site-packages would miss those of an interpreter that is itself in a venv.
        ask = "import sys; print(*sys.path, sep='\\n')"
        paths = run(cell.python, "-c", ask, capture=True).splitlines()
        packages = [path for path in paths if path.endswith("-packages") and os.path.isdir(path)]
        site = folder / f"lib/python{cell.version}/site-packages"
        (site / "outer.pth").write_text("\n".join(packages))
    return python


def test(cell: Cell, wheel: Path) -> tuple[str, bool]:
    python = _environment(cell, wheel)
    torch = run(python, "-c", _TORCH_VERSION, capture=True)
    title = f"CPython {cell.release}" + (f", torch {torch}" if torch else "")
    say(title)
    names = (OF_TORCH.split() if torch else []) + OF_PYTHON.split()
    files = files_of_tests(names)
    try:
        # The sdist's tests, which stay those of the wheel while the tree is edited.
        flags = ("-q", "-n", "auto", "--maxprocesses", 4, "--dist", "loadfile")
        flags += () if torch else ("-k", NEEDING_NO_TORCH)
        run(python, "-m", "pytest", *flags, *files, cwd=wheels.WORK / "source")
    except subprocess.CalledProcessError:
        return title, False
    return title, True
