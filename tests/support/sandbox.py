"""Runs programs as a user would: real processes, the installed wheel, folders of their own."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from support.child import PATIENCE_S, REPORT, wait_for
from support.chrome_trace import parse_trace
from support.dump_file import Dump, read_dump

FR_DUMP = Path(sys.executable).with_name("fr-dump")
CONTPROF = Path(sys.executable).with_name("contprof")
# For tests that count every event.
NO_EVENTS_OF_ITS_OWN = {"CONTPROF_GC": "off", "CONTPROF_COUNTERS": "off"}
_PRELUDE = (
    "import os, sys, threading, time, contprof; "
    "from support.child import dump_when, report, wait_for, wait_for_dumps\n"
)


@dataclass
class Result:
    pid: int
    status: int
    stdout: str
    stderr: str

    @property
    def values(self) -> dict:
        """All that the snippet passed to report()."""
        values = {}
        for line in self.stdout.split("\n")[:-1]:
            if line.startswith(REPORT):
                values |= json.loads(line.removeprefix(REPORT))
        return values

    @property
    def said(self) -> list[str]:
        """The recorder's lines on stderr."""
        return [line for line in self.stderr.split("\n") if line.startswith("contprof: ")]

    @property
    def warnings(self) -> list[str]:
        """Those of its lines that do not announce a dump."""
        announcements = ("contprof: wrote a dump", 'contprof: {"contprof_digest"')
        return [line for line in self.said if not line.startswith(announcements)]


class Process:
    """A running command. Its output goes to files, so that it never blocks on a pipe."""

    def __init__(self, command: list, stem: Path, environment: dict[str, str]):
        self._outputs = [stem.with_suffix(".out"), stem.with_suffix(".err")]
        with self._outputs[0].open("wb") as out, self._outputs[1].open("wb") as err:
            self.popen = subprocess.Popen(
                command,
                cwd=stem.parent.parent,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    def so_far(self) -> Result:
        status = self.popen.poll()
        texts = [path.read_bytes().decode(errors="surrogateescape") for path in self._outputs]
        return Result(self.pid, status, *texts)

    def value(self, name: str, timeout_s: float = PATIENCE_S):
        """Waits until the snippet reports `name`."""
        wait_for(lambda: name in (now := self.so_far()).values or now.status is not None, timeout_s)
        result = self.so_far()
        assert name in result.values, result.stderr
        return result.values[name]

    def wait(self, status: int | None = 0, timeout_s: float = PATIENCE_S) -> Result:
        """Waits for the end, and checks the exit status unless `status` is None."""
        try:
            self.popen.wait(timeout_s)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"hung for {timeout_s} s:\n{self.so_far().stderr}") from None
        result = self.so_far()
        assert status in (None, result.status), f"exit status {result.status}:\n{result.stderr}"
        return result

    def kill(self) -> None:
        if self.popen.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.popen.wait()


class Sandbox:
    """A working folder, and an environment that keeps rings and dumps inside it."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.dump_dir = folder / "dumps"
        self.ring_dir = folder / "rings"
        self.ring_dir.mkdir()
        (folder / "logs").mkdir()
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("CONTPROF_")}
        self.environment |= {
            "CONTPROF_DUMP_DIR": str(self.dump_dir),
            "CONTPROF_RING_DIR": str(self.ring_dir),
            "CONTPROF_BUFFER": "32MiB",
            "CONTPROF_EXPLAIN": "off",  # its lines and files come at no fixed time
            "PATH": f"{FR_DUMP.parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).parent.parent),
        }
        self._numbers = itertools.count()
        self._processes: list[Process] = []

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for process in self._processes:
            process.kill()

    def script(self, code: str, prelude: bool = True) -> Path:
        """Writes a snippet to a file, after a line with the usual imports."""
        path = self.folder / f"snippet{next(self._numbers)}.py"
        path.write_text(_PRELUDE * prelude + textwrap.dedent(code), encoding="utf-8")
        return path

    def library(self, name: str, c_source: str) -> Path:
        path = self.folder / name
        compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
        subprocess.run(compiler, input=c_source, text=True, check=True)
        return path

    def launch(self, *command, env: dict | None = None) -> Process:
        """Starts any command. In `env`, None removes a variable."""
        merged = self.environment | (env or {})
        environment = {name: str(value) for name, value in merged.items() if value is not None}
        stem = self.folder / "logs" / str(next(self._numbers))
        self._processes.append(Process(list(command), stem, environment))
        return self._processes[-1]

    def spawn(self, code: str, *args, env: dict | None = None, prelude: bool = True) -> Process:
        return self.launch(sys.executable, self.script(code, prelude), *args, env=env)

    def run(
        self, code: str, *args, status: int | None = 0, timeout_s: float = PATIENCE_S, **options
    ) -> Result:
        return self.spawn(code, *args, **options).wait(status, timeout_s)

    def fr_dump(self, *args, status: int | None = 0, env: dict | None = None) -> Result:
        return self.launch(FR_DUMP, *args, env=env).wait(status)

    def contprof(self, *args, status: int | None = 0, env: dict | None = None) -> Result:
        return self.launch(CONTPROF, *args, env=env).wait(status)

    def dumps(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.dump_dir.glob("*.frd"), key=lambda path: path.name.split("-")[-2])

    def incidents(self) -> list[dict]:
        """What the files beside the dumps hold, oldest first."""
        found = (json.loads(path.read_bytes()) for path in self.dump_dir.glob("*-incident-*.json"))
        return sorted(found, key=lambda incident: incident["trigger"]["time_ns"])

    def only_dump(self) -> Path:
        dumps = self.dumps()
        assert len(dumps) == 1, dumps
        return dumps[0]

    # Without a path, these take the only dump.

    def read(self, dump: Path | str | None = None) -> Dump:
        return read_dump(dump or self.only_dump())

    def summary(self, dump: Path | str | None = None) -> dict:
        return json.loads(self.fr_dump(dump or self.only_dump(), "--json").stdout)

    def chrome_file(self, dump: Path | str | None = None) -> Path:
        path = self.folder / f"trace{next(self._numbers)}.json"
        self.fr_dump(dump or self.only_dump(), "--to", "chrome", "-o", path)
        return path

    def chrome(self, dump: Path | str | None = None) -> dict:
        return parse_trace(self.chrome_file(dump).read_bytes())
