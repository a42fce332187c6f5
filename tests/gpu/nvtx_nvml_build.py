"""Compiles this folder's small programs against NVIDIA's real headers."""

import os
import subprocess
from pathlib import Path

_BUILD = Path(__file__).parents[2] / "build"
_HEADERS = os.environ.get("CONTPROF_CUDA_INCLUDE", str(_BUILD / "nvidia/nvidia/cu13/include"))
PREFIX = _BUILD / "prefix"


def compile_cpp(source: str, output: Path, *flags) -> Path:
    includes = [f"-isystem{folder}" for folder in _HEADERS.split(":")]
    command = ["g++", "-std=c++20", "-pthread", *includes, Path(__file__).with_name(source)]
    subprocess.run([*command, "-o", output, *flags], check=True)
    return output
