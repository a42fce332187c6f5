"""How often `fr-dump --explain` finds the faults injected into the programs of tests/faults.

The programs and their labels are model-written, without sight of the analysis. Develop against
`first`, and use `held_out` only to score. A run that the machine disturbed, by the program's own
measurements, is repeated before anything is explained. If every try is, it is not scored.
"""

import argparse
import contextlib
import fnmatch
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from faults import scoring
from support.child import PATIENCE_S
from support.sandbox import FR_DUMP, Sandbox

PROGRAMS = Path(scoring.__file__).parent
SETS = ("first", "held_out")


def read_truth(folder):
    return json.loads((folder / "truth.json").read_text())


def begin_session():
    """With autogroups, Linux weighs a process's `nice` only against its own session."""
    os.setsid()
    with contextlib.suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(os.nice(0)))


def run_program(program, seed, folder, options):
    """Returns its exit status."""
    box = Sandbox(folder)
    env = box.environment | {"FAULT_SEED": str(seed), "FAULT_TRUTH": str(folder / "truth.json")}
    env["FAULT_LONGER"] = str(options.longer)
    if options.max_overhead:
        env["CONTPROF_MAX_OVERHEAD"] = options.max_overhead
    if env.pop("PYTHONDONTWRITEBYTECODE", None):  # or each run compiles torch anew, for 10 s
        env["PYTHONPYCACHEPREFIX"] = str(PROGRAMS.parents[1] / "build" / "pycache")
    with (folder / "logs" / "output.txt").open("wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        command = [sys.executable, program]
        process = subprocess.Popen(
            command, cwd=folder, env=env, preexec_fn=begin_session, **streams
        )
    try:
        return process.wait(PATIENCE_S)
    except subprocess.TimeoutExpired:
        return "hung"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        shutil.rmtree(box.ring_dir)


def record(program, seed, folder, options):
    """Leaves `dumps` and `truth.json` in the folder, or else `error.txt`."""
    for _ in range(options.tries):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if status := run_program(program, seed, folder, options):
            output = (folder / "logs" / "output.txt").read_text(errors="replace")
            (folder / "error.txt").write_text(f"{output}exit status {status}")
            return
        if not read_truth(folder)["disturbed"]:
            return


def judge(name, folder, verbose):
    """The run's marks, or None if it cannot be scored. Prints a line unless all is well."""
    if (error := folder / "error.txt").exists():
        print(f"BROKEN {name}: {error.read_text()[-1500:]}")
        return {"ran": False}
    truth = read_truth(folder)
    expected = " + ".join(map(scoring.describe_fault, truth["faults"])) or "nothing"
    if truth["disturbed"]:
        print(f"SKIP {name}: {truth['disturbed']}; expected {expected}")
        return None
    request = ["--request", truth["request"]] if truth["request"] else []
    command = [FR_DUMP, folder / "dumps", "--explain", "--json", *request]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode == 0:
        findings = json.loads(result.stdout)["findings"]
        marks = scoring.score(truth["faults"], findings)
        actual = " + ".join(map(scoring.describe_finding, findings[:3])) or "nothing"
    else:
        marks = dict.fromkeys(scoring.score(truth["faults"], []), False)
        actual = f"exit status {result.returncode}: {result.stderr.strip()[:100]!r}"
    if missed := [criterion for criterion, is_met in marks.items() if not is_met]:
        print(f"FAIL {name} [{' '.join(missed)}]: expected {expected}; got {actual}")
    elif verbose:
        print(f"ok   {name}: expected {expected}; got {actual}")
    return marks


def print_rates(title, runs):
    scored = [marks for marks in runs if marks is not None]
    rows = {name: [marks[name] for marks in scored if name in marks] for name in scoring.CRITERIA}
    rows["overall"] = [all(marks.values()) for marks in scored]
    print(f"\n{title}: {len(scored)} runs scored, {len(runs) - len(scored)} disturbed")
    for name, met in rows.items():
        if met:
            print(f"  {name:8} {sum(met):4} of {len(met):<4} {sum(met) / len(met):6.1%}")


def runs_of(set_name, options, root):
    """Yields each run's folder, once it has been recorded."""
    if options.rescore:
        for folder in sorted((root / set_name).glob("*.*")):
            if fnmatch.fnmatch(folder.stem, f"*{options.pattern}*"):
                yield folder
        return
    for program in sorted((PROGRAMS / set_name).glob("*.py")):
        if fnmatch.fnmatch(program.stem, f"*{options.pattern}*"):
            for seed in range(options.first_seed, options.first_seed + options.seeds):
                folder = root / set_name / f"{program.stem}.{seed}"
                record(program, seed, folder, options)
                yield folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=[*SETS, "all"], default="first")
    parser.add_argument("-k", "--pattern", default="", help="part of a name, with wildcards")
    parser.add_argument("--seeds", type=int, default=1, help="runs of each program")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tries", type=int, choices=range(1, 10), default=3, metavar="N")
    parser.add_argument("--max-overhead", metavar="PERCENT", help="record under that budget")
    longer = "run N times as many rounds; at 16, the sampler slows down before most faults"
    parser.add_argument("--longer", type=int, default=1, metavar="N", help=longer)
    parser.add_argument("-v", "--verbose", action="store_true", help="print passes too")
    kept = parser.add_mutually_exclusive_group()
    kept.add_argument("--keep", type=Path, metavar="DIR", help="keep dumps and truths there")
    kept.add_argument("--rescore", type=Path, metavar="DIR", help="score what --keep kept")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or options.rescore or Path(scratch)).resolve()
        for name in SETS if options.set == "all" else [options.set]:
            folders = runs_of(name, options, root)
            results[name] = [judge(f"{name}/{f.name}", f, options.verbose) for f in folders]
    if not any(results.values()):
        parser.error("no case matches: check --set, --pattern and --rescore")
    for name, runs in results.items():
        print_rates(name, runs)
    print("Target: 95% overall. `silent` is for healthy runs, which must have no findings.")


if __name__ == "__main__":
    main()
