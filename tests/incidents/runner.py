"""Runs an incident's program, and judges the explanation by the program's label."""

import ast
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).parent
LONGEST_RUN_S = 60


def label_of(program):
    for node in ast.parse(program.read_text()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "WANT":
            return ast.literal_eval(node.value)
    raise ValueError(f"{program} has no WANT")


def record(box, program):
    # Under its own name, which describes the fault, a program would give the answer away.
    copy = box.folder / "app.py"
    copy.write_text(program.read_text())
    env = {"CONTPROF_BUFFER": None, "OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo"}
    process = box.launch(sys.executable, copy, env=env)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.popen.wait(LONGEST_RUN_S)
        for ring in box.ring_dir.glob("contprof-*") if "memory" in program.parent.name else ():
            box.fr_dump("--pid", ring.name.split("-")[1], status=None)  # of one that was killed
    with contextlib.suppress(ProcessLookupError):  # many leave stuck children behind
        os.killpg(process.pid, signal.SIGKILL)


def misses(box, label):
    """The parts of the label that the explanation does not meet."""
    if "dumps" in label:
        return [] if len(box.dumps()) == label["dumps"] else [f"it left {len(box.dumps())} dumps"]
    result = box.fr_dump(box.dump_dir, "--explain", "--json", *label.get("args", []), status=None)
    if result.status != 0:
        return [result.stderr.strip()]
    answer = json.loads(result.stdout)
    first = (answer["findings"] or [{}])[0]
    text = json.dumps(first).lower()
    missed = [
        f"no mention of {words}"
        for words in label.get("mentions", [])
        if not any(word in text for word in words.lower().split("|"))
    ]
    said = result.stdout.lower()
    missed += [f"it says {words}" for words in label.get("never", []) if words.lower() in said]
    causes = {first.get("cause"), first.get("verdict"), answer["verdict"]}
    if "cause" in label and not causes & set(label["cause"]):
        missed.append(f"the cause is {first.get('cause')}, not {' or '.join(label['cause'])}")
    if "bytes" in label and abs(first.get("bytes", 0) - label["bytes"]) > label["bytes"] / 4:
        missed.append(f"the size is {first.get('bytes', 0):,}, not {label['bytes']:,}")
    return missed
