"""A real torchrun job of four Gloo ranks: the right rank and line, from dumps and from logs."""

import contextlib
import json
import re
import socket
import sys
from pathlib import Path

import pytest

from support.child import wait_for

SCRIPT = Path(__file__).parent.parent / "support" / "faulty_training.py"
# The last kills the worker itself, so that torchrun ends the others as it would for a user.
SCENARIOS = ["healthy", "straggler", "sleep", "gil", "skip", "size", "kill"]
VERDICTS = {"sleep": "late", "gil": "late", "skip": "skipped", "size": "mismatch", "kill": "dead"}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def digests_in(log):
    return [json.loads(text) for text in re.findall(r'(\{"contprof_digest".*)\n', log)]


@pytest.fixture(scope="module")
def folder(module_box):
    """With NAME/dumps and NAME/job.log for each scenario."""
    box = module_box
    for name in SCENARIOS:
        (box.folder / name / "rings").mkdir(parents=True)
    port, *ports = free_ports(len(SCENARIOS) + 1)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4", "--tee=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "--log-dir=torchrun", SCRIPT]
    command += [f"{name}:{port}" for name, port in zip(SCENARIOS, ports, strict=True)]
    job = box.launch(*command, env={"GLOO_SOCKET_IFNAME": "lo", "CONTPROF_BUFFER": "16MiB"})

    def follow(name, logged):
        def log():
            return job.so_far().stderr[logged:]

        restart = ""

        def all_have_told():
            return len({digest["rank"] for digest in digests_in(log())}) == 4

        wait_for(lambda: all_have_told() or job.popen.poll() is not None, 300)
        if name == SCENARIOS[-1]:
            job.wait(status=1)
            # torchrun can end the others before they have saved the dead rank's ring. Then the
            # next process to start does, under another incident.
            start = f"contprof.start(dump_dir='{name}/dumps', ring_dir='{name}/rings')"
            (box.folder / "torchrun" / "restart.log").write_text(restart := box.run(start).stderr)
        else:
            assert all_have_told(), log()
            (box.folder / name / "over").touch()
            wait_for(lambda: len(list(box.folder.glob(f"{name}/gone-*"))) == 4)
            files = list(box.folder.glob("torchrun/**/stderr.log"))
            written = sum(len(digests_in(path.read_text())) for path in files)
            wait_for(lambda: len(digests_in(job.so_far().stderr)) >= written)
        text = log()
        (box.folder / name / "job.log").write_text(text + restart)
        (box.folder / name / "next").touch()
        return logged + len(text)

    logged = 0
    try:
        for name in SCENARIOS:
            logged = follow(name, logged)
    finally:
        job.popen.terminate()  # its workers are in sessions of their own
        job.wait(status=None)
    return box.folder


@pytest.mark.parametrize("source", ["dumps", "job.log"])
@pytest.mark.parametrize("scenario", SCENARIOS[1:])
def test_the_rank_and_its_line(box, folder, scenario, source):
    result = box.fr_dump(folder / scenario / source, "--explain", "--json")
    (finding,) = json.loads(result.stdout)["findings"]
    assert (finding["verdict"], finding["rank"]) == (VERDICTS.get(scenario, scenario), 2), finding
    where = finding["where"]
    assert where["file"].endswith(SCRIPT.name)
    assert SCRIPT.read_text().split("\n")[where["line"] - 1].endswith(f"# at: {scenario}"), finding
    assert ("holding the GIL" in finding["summary"]) == (scenario == "gil")
    if scenario in ("sleep", "gil"):
        # Ranks 0 and 1 wait in DDP for rank 3 too, which only waits for its partner.
        assert "rank 3 has waited" in finding["evidence"]
        assert "ranks 0 and 1 have waited" in finding["evidence"]


@pytest.mark.parametrize("source", ["dumps", "job.log"])
def test_a_healthy_job_triggers_nothing_and_blames_nobody(box, folder, source):
    kinds = sorted(box.read(path).trigger["kind"] for path in folder.glob("healthy/dumps/*"))
    assert kinds == ["call", "peer", "peer", "peer"]
    explanation = json.loads(box.fr_dump(folder / "healthy" / source, "--explain", "--json").stdout)
    assert (explanation["verdict"], len(explanation["used"])) == ("healthy", 4), explanation


def test_each_rank_logs_one_short_line_with_the_incident_the_call_and_the_line(box, folder):
    log = (folder / "sleep" / "job.log").read_text()
    assert all(len(line.encode()) < 4096 for line in log.split("\n") if "contprof_digest" in line)
    digests = sorted(digests_in(log), key=lambda digest: digest["rank"])
    incidents = {box.read(path).trigger["incident"] for path in folder.glob("sleep/dumps/*")}
    assert [{digest["incident"]} for digest in digests] == [incidents] * 4
    states = [digest["last_collective"]["state"] for digest in digests]
    assert states == ["open", "open", "done", "open"]
    assert digests[2]["stuck"]["function"] == "load_batch"
    manual = (SCRIPT.parents[2] / "docs" / "json.md").read_text()
    assert [key for digest in digests for key in digest if f"`{key}`" not in manual] == []


def test_torchruns_log_folder_is_read_too(box, folder):
    explanation = json.loads(box.fr_dump(folder / "torchrun", "--explain", "--json").stdout)
    assert (explanation["verdict"], explanation["findings"][0]["rank"]) == ("dead", 2)
