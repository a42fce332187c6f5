"""Runs commands, and fetches interpreters into build/tools."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
TOOLS = BUILD / "tools"
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.15")


def say(text: str) -> None:
    print(f"\n== {text}", file=sys.stderr, flush=True)


def run(
    *command: object, env: dict[str, str] | None = None, cwd: Path = ROOT, capture: bool = False
) -> str:
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        [str(word) for word in command],
        env=inherited | (env or {}),
        cwd=cwd,
        stdout=subprocess.PIPE if capture else None,
        text=True,
        check=True,
    ).stdout


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def uv(*arguments: object) -> None:
    """Unlike pip, it links files from its cache, so environments share one copy of CUDA."""
    run(sys.executable, "-m", "uv", "-q", *arguments, env={"UV_SYSTEM_CERTS": "1"})


def conda(name: str, *arguments: str) -> Path:
    """An environment of conda-forge's packages, made once."""
    prefix = TOOLS / name
    stamp = prefix / "installed"
    wanted = " ".join(arguments)
    if not stamp.exists() or stamp.read_text() != wanted:
        if not shutil.which("micromamba"):
            sys.exit(f"Install micromamba, which fetches {wanted} from conda-forge.")
        say(f"Fetching {wanted}")
        shutil.rmtree(prefix, ignore_errors=True)
        channel = ("--override-channels", "-c", "conda-forge")
        run("micromamba", "create", "-q", "-y", "-p", prefix, *channel, *arguments)
        stamp.write_text(wanted)
    return prefix


def conda_python(version: str) -> Path:
    return conda(f"python-{version}", f"python={version}") / "bin" / "python"


def files_of_tests(names: list[str]) -> list[str]:
    """The path from the root of each tests/*/test_NAME.py."""
    return [str(next(ROOT.glob(f"tests/*/test_{name}.py")).relative_to(ROOT)) for name in names]
