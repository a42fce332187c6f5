"""Time and memory of `fr-dump --explain` on the dump of a full ring of 128 MiB.

A real program fills the ring with tiny ops, which gives the most events. It is explained three
ways: one slow request among thousands, the slowest without a trigger, and one span around it all.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from support.sandbox import FR_DUMP, Sandbox

PROGRAM = """
    import itertools, torch
    torch.set_num_threads(1)
    contprof.start(buffer=sys.argv[1])
    a = torch.zeros(4)

    def stall():
        time.sleep(0.4)

    def serve(n, fault=lambda: None):
        with contprof.span("request", id=n):
            for _ in range(2000):
                a.add_(a)
            fault()

    with contprof.span("everything", id="all"):
        for n in itertools.count():
            serve(n)
            if n % 500 == 499 and contprof.stats()["lost"].get("detail_overwritten"):
                break
        serve("slow", stall)
    report(path=str(contprof.dump()))
"""


def timed(*command):
    result = subprocess.run(
        ["/usr/bin/time", "-f", "%e %M", FR_DUMP, *command], capture_output=True, check=True
    )
    seconds, kib = result.stderr.split()[-2:]
    return json.loads(result.stdout), float(seconds), int(kib) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--buffer", default="128MiB")
    buffer = parser.parse_args().buffer
    with tempfile.TemporaryDirectory() as scratch, Sandbox(Path(scratch)) as box:
        dump = box.spawn(PROGRAM, buffer).wait(timeout_s=900).values["path"]
        summary, seconds, mib = timed(dump, "--json")
        print(
            f"{sum(summary['events'].values()):,} events; the summary: {seconds} s, {mib:.0f} MiB"
        )
        for flags in ([], ["--request", "slow"], ["--request", "all"]):
            explanation, seconds, mib = timed(dump, "--explain", "--json", *flags)
            top = explanation["findings"][0]["summary"]
            print(f"--explain {' '.join(flags):15} {seconds:5.2f} s {mib:5.0f} MiB  {top}")
    print("Target: under 3 s.")


if __name__ == "__main__":
    main()
