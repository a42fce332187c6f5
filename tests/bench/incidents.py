"""How often `fr-dump --explain` leads to the cause of the incidents in tests/incidents."""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

from incidents import runner
from support.sandbox import Sandbox


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--pattern", default="", help="part of a name, such as round2/")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each explanation")
    options = parser.parse_args()
    passes = defaultdict(list)
    for program in sorted(runner.PROGRAMS.glob("*/*.py")):
        name = f"{program.parent.name}/{program.stem}"
        if options.pattern not in name:
            continue
        with tempfile.TemporaryDirectory() as scratch, Sandbox(Path(scratch)) as box:
            runner.record(box, program)
            missed = runner.misses(box, runner.label_of(program))
            print(f"FAIL {name}: {'; '.join(missed)}" if missed else f"ok   {name}", flush=True)
            if missed or options.verbose:
                print(box.fr_dump(box.dump_dir, "--explain", status=None).stdout)
        passes[program.parent.name].append(not missed)
    if not passes:
        parser.error("no program matches --pattern")
    for name, results in passes.items():
        print(f"{name}: {sum(results)} of {len(results)}")


if __name__ == "__main__":
    main()
