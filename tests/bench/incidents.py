"""How often `fr-dump --explain` leads to the cause of the incidents in tests/incidents."""

import argparse
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from incidents import runner
from support.sandbox import Sandbox


def judge(program):
    with tempfile.TemporaryDirectory() as scratch, Sandbox(Path(scratch)) as box:
        runner.record(box, program)
        missed = runner.misses(box, runner.label_of(program))
        return missed, box.fr_dump(box.dump_dir, "--explain", status=None).stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--pattern", default="", help="part of a name, such as round2/")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each explanation")
    parser.add_argument("-j", "--jobs", type=int, default=1, help="how many to run at a time")
    options = parser.parse_args()
    programs = [
        program
        for program in sorted(runner.PROGRAMS.glob("*/*.py"))
        if options.pattern in f"{program.parent.name}/{program.stem}"
    ]
    passes = defaultdict(list)
    with ThreadPoolExecutor(options.jobs) as pool:
        for program, (missed, said) in zip(programs, pool.map(judge, programs), strict=True):
            name = f"{program.parent.name}/{program.stem}"
            print(f"FAIL {name}: {'; '.join(missed)}" if missed else f"ok   {name}", flush=True)
            if missed or options.verbose:
                print(said)
            passes[program.parent.name].append(not missed)
    if not passes:
        parser.error("no program matches --pattern")
    for name, results in passes.items():
        print(f"{name}: {sum(results)} of {len(results)}")


if __name__ == "__main__":
    main()
