"""Other projects' suites, with and without `contprof run`. Each test must end alike."""

import fnmatch
import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import tomllib

from support.child import wait_for
from support.sandbox import CONTPROF, Sandbox

# A name with a wildcard, and why it may differ.
DIFFERENCES = tomllib.loads(Path(__file__).with_name("differences.toml").read_text())
CPYTHON = [
    "test_asyncio",
    "test_concurrent_futures",
    "test_faulthandler",
    "test_fork1",
    "test_gc",
    "test_multiprocessing_fork",
    "test_multiprocessing_forkserver",
    "test_multiprocessing_spawn",
    "test_os",
    "test_posix",
    "test_signal",
    "test_subprocess",
    "test_thread",
    "test_threading",
    "test_threadsignals",
]
PYTHON = os.environ.get("PYTHON_WITH_TESTS", sys.executable)
SUITES = {name: [PYTHON, "-m", "test", name, "--timeout=1200"] for name in CPYTHON}
SUITES["joblib"] = [sys.executable, "-m", "pytest", "--pyargs", "joblib", "-pno:cacheprovider"]
# The heap's sampler could begin at any moment, so here it is always on.
ENVIRONMENT = {"PYTHONPATH": None, "CONTPROF_BUFFER": None, "CONTPROF_HEAP_SAMPLING": "on"}
# Nothing but the loopback interface is there to be reached.
ISOLATED = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]


def start(box, suite, *before):
    command = [*ISOLATED, *before, *SUITES[suite], "--junit-xml=results.xml"]
    return box.launch(*command, env=ENVIRONMENT)


def outcomes(box, process):
    result = process.wait(status=None, timeout_s=1800)
    assert (box.folder / "results.xml").exists(), result.stdout[-2000:] + result.stderr[-2000:]
    found = {}
    for case in ElementTree.parse(box.folder / "results.xml").iter("testcase"):
        name = ".".join(filter(None, [case.get("classname"), case.get("name")]))
        ends = [child for child in case if child.tag in ("error", "failure", "skipped")]
        found[name] = (ends[0].tag, ends[0].text or "") if ends else ("passed", "")
    return found


@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_ends_alike(suite, tmp_path_factory):
    with (
        Sandbox(tmp_path_factory.mktemp("plain")) as plain_box,
        Sandbox(tmp_path_factory.mktemp("recorded")) as box,
    ):
        plain_run, run = start(plain_box, suite), start(box, suite, CONTPROF, "run", "--")
        wait_for(lambda: list(box.ring_dir.glob(f"contprof-{run.pid}-*")))
        plain, recorded = outcomes(plain_box, plain_run), outcomes(box, run)
    passed = [name for name, (end, _) in plain.items() if end == "passed"]
    assert len(passed) > len(plain) / 2
    missing = ("missing", "")
    differing = [name for name in passed if recorded.get(name, missing)[0] != "passed"]
    unlisted = []
    print(f"\n{suite}: {len(passed)} pass without contprof, and {len(differing)} of those differ")
    for name in differing:
        reasons = [why for pattern, why in DIFFERENCES.items() if fnmatch.fnmatch(name, pattern)]
        print(f"  {name}: {reasons[0] if reasons else 'NOT LISTED'}")
        if not reasons:
            unlisted.append("{}: {}\n{}".format(name, *recorded.get(name, missing))[-1500:])
    assert not unlisted, "\n\n".join(unlisted)
