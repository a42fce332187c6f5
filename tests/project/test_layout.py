"""The lint's check of includes and namespaces notices each kind of fault."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / ".ci/check_layout.py"


def faults(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    result = subprocess.run([sys.executable, CHECK, root], capture_output=True, text=True)
    assert (result.returncode != 0) == bool(result.stderr)
    return result.stderr


def test_includes_of_lower_layers_pass(tmp_path):
    assert not faults(tmp_path, {"fr_dump/cli/a.h": '#include "dump/frd/b.h"'})


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("runtime/a.h", "fr_dump/model"),
        ("fr_dump/cli/a.cpp", "triggers"),
        ("fr_dump/model/spill/a.h", "fr_dump/input"),
        ("base/a.h", "tests/support"),
    ],
)
def test_an_include_the_wrong_way_is_refused(tmp_path, file, header):
    assert f"{file} includes from {header}/" in faults(tmp_path, {file: f'#include "{header}/b.h"'})


def test_a_cycle_within_a_layer_is_refused(tmp_path):
    files = {"dump/a.h": '#include "dump/frd/b.h"', "dump/frd/b.h": '#include "dump/a.h"'}
    assert "include each other" in faults(tmp_path, files)


def test_a_second_namespace_and_an_unknown_folder_are_refused(tmp_path):
    files = {"dump/a.h": "namespace contprof {", "dump/b.h": "namespace contprof::b {"}
    text = faults(tmp_path, files | {"fr_dump/new/a.h": ""})
    assert "dump/ opens contprof and contprof::b" in text and "is in no layer" in text
