"""How --incidents grows with a bucket, with the incidents' JSON and with their dumps alone."""

import json
import subprocess
import tempfile
from pathlib import Path

from support.made_up_engine import Request, record
from support.made_up_recording import MS
from support.sandbox import FR_DUMP


def fill(bucket, count):
    requests = [Request(f"r{n}", min(n, 100) * 200 * MS, output=8) for n in range(116)]
    for number in range(count):
        for request in requests:
            request.token_times.clear()
        record(
            bucket / f"host{number % 50}" / str(number), requests, "r115", incident=f"{number:x}"
        )


def explain_all(bucket):
    first = bucket / "host0" / "0"
    path = first / "contprof-h-incident-0.json"
    subprocess.run([FR_DUMP, "--report-incident", path], stderr=subprocess.DEVNULL, check=False)
    incident = json.loads(path.read_text())
    for folder in bucket.glob("*/*"):
        name = f"{int(folder.name):x}"
        path = folder / f"contprof-h-incident-{name}.json"
        path.write_text(json.dumps(incident | {"incident": name}))


def measure(bucket, count):
    command = ["/usr/bin/time", "-f", "%e %M", FR_DUMP, bucket, "--incidents", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["by_cause"] == {"queue": count}
    seconds, kib = done.stderr.split()[-2:]
    return f"{seconds} s, {int(kib) / 1024:.0f} MiB"


def main():
    for count in (250, 1000):
        with tempfile.TemporaryDirectory() as scratch:
            fill(bucket := Path(scratch), count)
            of_dumps = measure(bucket, count)
            explain_all(bucket)
            print(f"{count:5} incidents: {measure(bucket, count)}; from dumps alone {of_dumps}")
    print("Target: 1,000 in under 10 s and 256 MiB.")


if __name__ == "__main__":
    main()
