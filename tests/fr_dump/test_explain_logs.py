"""Digests in logs, as collectors leave them. Real ones are in test_torchrun_verdicts.py."""

import csv
import gzip
import io
import json
import random
import resource
import signal
import subprocess

import pytest

from support.child import wait_for
from support.sandbox import FR_DUMP

WHERE = {"function": "load_batch", "file": '/srv/"a" {b}\\ <é>/data.py', "line": 88}
STAMP = "2026-03-04T03:12:30.123456789Z"
NOISE = ["epoch 3 {'loss': 0.25}", "grep contprof_digest job.log", "", '{"rank": 3, "log": "x"}']


def digest(rank, incident="a1", end_ns=1_780_000_000 * 10**9):
    calls = [[417, "all_reduce", 4096, "float32", 61_020_000, 1000, "done"]]
    calls += [[418, "all_reduce", 4096, "float32", 61_000_000, 61_000_000, "open"]] * (rank != 2)
    line = {"contprof_digest": 1, "incident": incident, "rank": rank, "world_size": 4}
    line |= {"stuck": WHERE | {"ms": 61000, "thread": "MainThread"}, "life": "alive"}
    line |= {"trigger": "peer", "host": "node", "pid": 100 + rank, "end_ns": end_ns}
    line |= {"clock_offset_ns": 0, "clock_error_ns": 1000}
    return line | {"channels": [{"group": "0", "members": [[0, 4, 1]], "calls": calls}]}


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


LINES = [f"contprof: {compact(digest(rank))}" for rank in range(4)]


def docker(text, stream="stderr"):
    return compact({"log": text, "stream": stream, "time": STAMP}).replace("<", "\\u003c")


def as_csv(line):
    csv.writer(out := io.StringIO()).writerow([STAMP, line, "pod-7"])
    return out.getvalue()


def split_docker(line):
    parts = [docker("#" * 16000 + line[:90]), docker("hi\n", "stdout"), docker(line[90:] + "\n")]
    return "\n".join(parts)


WRAPPINGS = {
    "plain": lambda line: line,
    "torchrun": lambda line: f"[default2]:[rank2]: {line}",
    "slurm and a time": lambda line: f" 2: [2026-03-04 03:12:30,123] {{job}} {line} (x)",
    "after a progress bar": lambda line: f"\r 10%|#  |\r 20%|## |{line}",
    "colours": lambda line: "\x1b[36m(Worker)\x1b[0m " + line.replace("rank", "\x1b[1mrank\x1b[m"),
    "docker": lambda line: docker(line + "\n"),
    "docker with colours": lambda line: docker(f"\x1b[31m{line}\x1b[0m\r\n"),
    "docker in parts": split_docker,
    "cri": lambda line: f"{STAMP} stderr F {line}",
    "cri in parts": lambda line: (
        f"{STAMP} stderr P {line[:18]}\n{STAMP} stdout F hi\n{STAMP} stderr F {line[18:]}"
    ),
    "json in json": lambda line: json.dumps({"kubernetes": {}, "log": json.dumps({"msg": line})}),
    "logfmt": lambda line: f"level=warn msg={json.dumps(line)} pod=a",
    "csv": as_csv,
    "parsed and sorted": lambda line: (
        json.dumps(json.loads(line[10:]), sort_keys=True) if line in LINES else line
    ),
}
ENCODINGS = {
    "crlf and a mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "binary junk": lambda text: b"\0\xff\xfe" * 999 + text.encode() * 2 + b"\x1b[",
    "one line": lambda text: text.replace("\n", " " * 1_000_000).encode(),
}


def log_of(wrap):
    return "\n".join(wrap(text) for pair in zip(NOISE, LINES, strict=True) for text in pair)


def explain(box, content, status=0):
    path = box.folder / "job.log"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return box.fr_dump(path, "--explain", "--json", status=status)


def assert_blames_rank_2(stdout):
    explanation = json.loads(stdout)
    (finding,) = explanation["findings"]
    assert (finding["verdict"], finding["rank"], finding["where"]) == ("late", 2, WHERE)
    assert explanation["missing_ranks"] == []


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_any_wrapping(box, wrapping):
    result = explain(box, log_of(WRAPPINGS[wrapping]))
    assert_blames_rank_2(result.stdout)
    assert result.stderr == ""


@pytest.mark.parametrize("wrapping", ["plain", "cri in parts"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_any_encoding(box, encoding, wrapping):
    wrap = WRAPPINGS["plain" if encoding == "one line" else wrapping]
    assert_blames_rank_2(explain(box, ENCODINGS[encoding](log_of(wrap))).stdout)


def test_a_cut_line_is_told_and_its_rank_is_not_dead(box):
    result = explain(box, "\n".join([*LINES[:2], LINES[2][:200] + LINES[3]]))
    explanation = json.loads(result.stdout)
    assert (explanation["verdict"], explanation["missing_ranks"]) == ("no_dump", [2])
    assert "left out 1 digest that the log has cut" in result.stderr


def test_a_log_without_digests_and_one_from_the_future(box):
    assert "the ranks' stderr" in explain(box, "\n".join(NOISE), status=1).stderr
    assert "upgrade contprof" in explain(box, '{"contprof_digest":2}', status=1).stderr


def test_nonsense_in_a_digest_never_crashes_it(box):
    rng = random.Random(1)
    odd = [None, -1, 0, 2**20 - 1, 2**63, 1e300, "", "open", [], {}, [[]], [[0, 2**20, 0]]]

    def spoiled(value):
        if rng.random() < 0.02:
            return rng.choice(odd)
        if isinstance(value, dict):
            return {key: spoiled(item) for key, item in value.items()}
        return [spoiled(item) for item in value] if isinstance(value, list) else value

    for _ in range(40):
        lines = [compact(spoiled(digest(rank))) for rank in range(1, 4)]
        lines += [LINES[0], '{"contprof_digest":' + "[" * 100_000]
        assert "verdict" in json.loads(explain(box, "\n".join(lines)).stdout)


def test_a_huge_log_on_stdin_in_bounded_memory():
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (96 << 20, 96 << 20))

    command = [FR_DUMP, "-", "--explain", "--json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, preexec_fn=limit, **pipes) as process:
        for number in range(3000):
            old = digest(number % 4, f"old{number // 4}", (1_770_000_000 + number * 999) * 10**9)
            process.stdin.write(compact(old).encode() + b"\n" + b"step 1\n" * 5000)
        process.stdin.write(b"=" * (120 << 20))
        stdout, _ = process.communicate("\n".join(LINES).encode())
    assert_blames_rank_2(stdout)
    assert json.loads(stdout)["incident"] == "a1"


def test_a_rank_that_cannot_write_its_dump_still_logs_its_line(box):
    box.dump_dir.write_text("not a folder")
    code = """
        def load_batch():
            time.sleep(0.5), contprof.dump()

        contprof.start()
        try:
            load_batch()
        except OSError:
            pass
    """
    stderr = box.run(code, env={"RANK": 1, "WORLD_SIZE": 2}).stderr
    (line,) = [line for line in stderr.split("\n") if "contprof_digest" in line]
    logged = json.loads(line.removeprefix("contprof: "))
    assert (logged["rank"], logged["stuck"]["function"]) == (1, "load_batch")
    assert "contprof_digest" not in box.run(code).stderr


def test_a_peer_logs_for_a_rank_that_is_stopped_and_for_one_that_is_killed(box):
    code = """
        def load_batch():
            time.sleep(0.5), report(up=True), time.sleep(600)

        contprof.start(job="one")
        load_batch()
    """
    ranks = [box.spawn(code, env={"RANK": rank, "WORLD_SIZE": 3}) for rank in range(3)]
    for rank in ranks:
        rank.value("up")
    ranks[1].popen.send_signal(signal.SIGSTOP)
    ranks[2].kill()
    ranks[0].popen.send_signal(signal.SIGUSR2)
    # The death may be noticed first, and be an incident of its own.
    wait_for(lambda: ranks[0].so_far().stderr.count("wrote a dump") >= 3)
    lines = [json.loads(line[10:]) for line in ranks[0].so_far().said if "_digest" in line]
    lives = {line["rank"]: (line["life"], line["stuck"]["function"]) for line in lines}
    assert lives == {
        n: (life, "load_batch") for n, life in enumerate(["alive", "stopped", "killed"])
    }
